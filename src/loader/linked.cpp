// The entry point of the static library. The linker binds its calls to ggml.

#include <mutex>

#include "hexloom.h"
#include "loader/start.h"

extern "C" void ggml_backend_register(void* registry);
extern "C" const char* ggml_version();

namespace hexloom::loader {
namespace {

Outcome start_linked() {
    const char* version = ggml_version();
    const Result<const Adapter*> adapter = choose_adapter(version != nullptr ? version : "", false);
    if (adapter) {
        return start(**adapter, std::nullopt);
    }
    const std::string& line = adapter.error().message;
    return {.summary =
                line.substr(0, line.find("; build an adapter")) +
                "; add Hexloom with add_subdirectory, which builds it for the program's ggml"};
}

} // namespace
} // namespace hexloom::loader

extern "C" __attribute__((visibility("default"))) const char* hexloom_register() {
    using namespace hexloom::loader;
    try {
        static std::mutex mutex;
        static auto* const outcome = new Outcome;
        const std::scoped_lock lock(mutex);
        if (!outcome->has_devices) {
            *outcome = start_linked();
            if (!outcome->has_devices) {
                return outcome->summary.c_str();
            }
            ggml_backend_register(outcome->registry);
        }
        return nullptr;
    } catch (const std::exception&) {
        return "out of memory";
    }
}
