#pragma once

// llama-bench shows no logits, but calls llama_synchronize after a prompt and after each generated
// token. Only opaque pointers pass through here, so one build serves every version of llama.cpp
// that has these functions.

#include <cstdint>
#include <cstdio>

#include "bench/logits.h"

namespace hexloom::tools {

/// For a stand-in for llama_synchronize. `find` gives a function of llama.cpp's, and `open` the
/// file to add to; either may give null.
inline void record_logits(void* context, void* (*find)(const char* name), std::FILE* (*open)()) {
    auto* const logits_of =
        reinterpret_cast<float* (*)(void*, int32_t)>(find("llama_get_logits_ith"));
    auto* const model_of = reinterpret_cast<void* (*)(void*)>(find("llama_get_model"));
    auto* const vocabulary_of = reinterpret_cast<void* (*)(void*)>(find("llama_model_get_vocab"));
    auto* const size_of = reinterpret_cast<int32_t (*)(void*)>(find("llama_vocab_n_tokens"));
    // Older versions call this function on the way to the logits.
    static thread_local bool inside = false;
    if (inside || logits_of == nullptr || model_of == nullptr || vocabulary_of == nullptr ||
        size_of == nullptr) {
        return;
    }
    inside = true;
    const float* logits = logits_of(context, -1);
    inside = false;
    if (std::FILE* file = logits != nullptr ? open() : nullptr) {
        // The reader finds out if this fails.
        const int32_t count = size_of(vocabulary_of(model_of(context)));
        static_cast<void>(std::fwrite(&count, sizeof count, 1, file));
        static_cast<void>(std::fwrite(logits, sizeof(float), count, file));
        static_cast<void>(std::fclose(file));
    }
}

} // namespace hexloom::tools
