#pragma once

// Choosing and opening an adapter, for the plug-in and for a program that links Hexloom.

#include <optional>
#include <string_view>

#include "diagnostics/log.h"
#include "loader/adapter.h"

namespace hexloom::loader {

/// How starting went.
struct Outcome {
    void* registry = nullptr; ///< a ggml_backend_reg_t; it may be there and have no device
    bool has_devices = false;
    std::string summary; ///< the devices, or why there is none
};

/// This library's adapter for the running ggml, of this version. The error is a line for the user.
///
/// A version must be 0.9.5 or later, and of a major version that some adapter was built for or
/// after. Within those bounds only the measured layout counts. Ollama's ggml states no version, and
/// llama.rn's says "unknown".
Result<const Adapter*> choose_adapter(std::string_view version, bool is_ollama);

/// Opens an adapter's devices, and from then on sends the log to ggml's. Lines of the start that
/// are at least as grave as `shown` go to standard error instead. One thread at a time.
Outcome start(const Adapter& adapter, std::optional<LogLevel> shown);

} // namespace hexloom::loader
