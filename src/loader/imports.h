#pragma once

// A plug-in has no undefined symbol of ggml's and names no library of ggml's. The system's loader
// could bind neither to a ggml that was opened locally or renamed, and might load a second one.
// Instead each function is a stub here, which jumps through a pointer.

#include "diagnostics/result.h"
#include "os/library.h"

namespace hexloom::loader {

/// Points the stubs at a library's functions. After an error, none may be called.
Result<> bind_imports(const os::LoadedLibrary& ggml);

} // namespace hexloom::loader
