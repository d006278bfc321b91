#pragma once

#include <exception>

#include "adapter/version.h"

namespace hexloom::ggml {

/// Runs the body of a function that ggml calls. No exception may cross into the host program: one
/// becomes a log line, and the result `failure`.
template <class T, class Body> T guarded(T failure, const Body& body) noexcept {
    try {
        return body();
    } catch (const std::bad_alloc&) {
        ggml_log_internal(GGML_LOG_LEVEL_ERROR, "hexloom: out of memory\n");
    } catch (const std::exception& problem) {
        ggml_log_internal(GGML_LOG_LEVEL_ERROR, "hexloom: %s\n", problem.what());
    }
    return failure;
}

/// The same for a function that has no result.
template <class Body> void guarded(const Body& body) noexcept {
    guarded(false, [&] {
        body();
        return true;
    });
}

} // namespace hexloom::ggml
