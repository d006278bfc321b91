#pragma once

#include <string_view>

#include "diagnostics/result.h"
#include "os/library.h"

namespace hexloom::loader {

/// The ggml that the code at an address uses, among the libraries that are loaded already.
Result<os::LoadedLibrary> find_ggml(const void* caller);

/// Empty if it states none.
std::string_view version_of(const os::LoadedLibrary& ggml);

/// Equal for two handles of one ggml. Null for a library that has none.
const void* identity_of(const os::LoadedLibrary& ggml);

/// Ollama patches ggml's structs, and states no version.
bool is_ollamas(const os::LoadedLibrary& ggml);

/// Points the stubs of imports.cpp at a library's functions. After an error, none may be called.
Result<> bind_imports(const os::LoadedLibrary& ggml);

} // namespace hexloom::loader
