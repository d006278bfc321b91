#pragma once

// What the kernels know of their target at compile time, apart from its vectors.

namespace hexloom::HEXLOOM_ISA {

#ifdef HEXLOOM_SCRATCHPAD
inline constexpr bool models_npu = true;
#else
inline constexpr bool models_npu = false;
#endif

/// Bulk data is copied into a scratchpad, where rows start on whole vectors.
inline constexpr bool has_dma = models_npu;
/// Loops are shaped for Hexagon: an in-order core with 32 wide registers, which gains nothing from
/// reading several streams at once.
inline constexpr bool has_hexagon_loops = models_npu;
/// The core prefetches single cache lines, cheaply enough to do so within an inner loop.
inline constexpr bool has_line_prefetch = !models_npu;
/// The kernels for a matrix unit are compiled in. Whether an op uses one is the solver's choice.
inline constexpr bool has_matrix_kernels = models_npu;

/// Every unit that can run this build scales the halves that it stores. Those before v73 do not.
#if defined(__HVX_ARCH__) && __HVX_ARCH__ < 73
inline constexpr bool counts_on_store_factor = false;
#else
inline constexpr bool counts_on_store_factor = true;
#endif

#ifdef HEXLOOM_AMX
inline constexpr bool has_amx_kernels = true;
#else
inline constexpr bool has_amx_kernels = false;
#endif

} // namespace hexloom::HEXLOOM_ISA
