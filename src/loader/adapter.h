#pragma once

// What the loader knows of an adapter: src/adapter, compiled against one ggml's headers.
//
//     program's ggml -> loader (finds that ggml, and chooses) -> adapter -> engine

#include <span>
#include <string>

#include "diagnostics/result.h"

namespace hexloom::loader {

struct Opened {
    void* registry;      ///< a ggml_backend_reg_t, never freed
    std::string devices; ///< in words; empty if there is none
};

struct Adapter {
    const char* ggml_version; ///< one that has the layout of its headers
    /// Whether the running ggml lays out its structs as those headers do. Safe with any ggml.
    Result<> (*check_layout)();
    Opened (*open)();
};

/// A library's adapters. The build writes each library's list.
struct Module {
    const char* name;
    std::span<const Adapter* const> adapters;
};

extern const Module this_module;

} // namespace hexloom::loader
