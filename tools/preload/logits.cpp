// Preloaded into llama-bench to record its logits.

#include <dlfcn.h>

#include <cstdlib>

#include "preload/record_logits.h"

extern "C" __attribute__((visibility("default"))) void llama_synchronize(void* context) {
    const auto next = [](const char* name) { return dlsym(RTLD_NEXT, name); };
    reinterpret_cast<void (*)(void*)>(next("llama_synchronize"))(context);
    hexloom::tools::record_logits(context, next, [] {
        const char* path = std::getenv(hexloom::tools::logits_variable);
        return path != nullptr ? std::fopen(path, "ab") : nullptr;
    });
}
