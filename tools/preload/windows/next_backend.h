#pragma once

// Windows has no LD_PRELOAD, so ggml loads a module of this folder as if it were the plug-in. The
// module then has ggml load the file that this variable names, if any.

namespace hexloom::tools {

inline constexpr const char* next_backend_variable = "HEXLOOM_BENCH_BACKEND";

} // namespace hexloom::tools
