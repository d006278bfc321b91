#pragma once

// The file in which the module libhexloom-logits.so leaves a program's logits: for each evaluation,
// a count in 32 bits and then that many floats.

namespace hexloom::tools {

inline constexpr const char* logits_variable = "HEXLOOM_BENCH_LOGITS";

/// Windows has no LD_PRELOAD, so ggml loads that module as if it were the plug-in. The module then
/// has ggml load the file that this variable names, if any.
inline constexpr const char* next_backend_variable = "HEXLOOM_BENCH_BACKEND";

} // namespace hexloom::tools
