// Loaded into llama-bench to record its logits.

#include "os/environment.h"
#include "os/library.h"
#include "os/windows/modules.h"
#include "preload/record_logits.h"

namespace hexloom::tools {
namespace {

void* real_synchronize;

void* function_of_llama(const char* name) {
    return os::LoadedLibrary::that_holds(real_synchronize)->find<void>(name);
}

void synchronize_and_record(void* context) {
    reinterpret_cast<void (*)(void*)>(real_synchronize)(context);
    record_logits(context, function_of_llama, [] {
        const char* path = os::environment(logits_variable);
        return path != nullptr ? _wfopen(os::win32::system_path(path).c_str(), L"ab") : nullptr;
    });
}

} // namespace
} // namespace hexloom::tools

extern "C" void* ggml_backend_init() {
    using namespace hexloom;
    auto* const replacement = reinterpret_cast<void*>(tools::synchronize_and_record);
    static_cast<void>(os::LoadedLibrary::that_holds(replacement)); // or ggml would unload us
    if (void* real = os::win32::redirect_imports("llama_synchronize", replacement)) {
        tools::real_synchronize = real;
    }
    const auto ggml = os::LoadedLibrary::that_holds(__builtin_return_address(0));
    auto* const load = ggml ? ggml->find<void*(const char*)>("ggml_backend_load") : nullptr;
    // In the code page, as ggml reads its own variable.
    if (const char* next = std::getenv(tools::next_backend_variable);
        next != nullptr && load != nullptr) {
        load(next);
    }
    return nullptr;
}
