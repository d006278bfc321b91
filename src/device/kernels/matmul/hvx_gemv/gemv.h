#pragma once

// The parts of the GEMV that batch/plans/hvx_gemv.h describes. They exist only on targets with DMA.

#include "batch/plans/hvx_gemv.h"
#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// Quantises `count` values, whole blocks, to `column` onwards of a row of activations. `column` is
/// a multiple of `gemv_quantiser_columns`. Blocks of 256 repeat their scale eight times.
void quantise_for_gemv(const GemvPlan& plan, const float* values, uint32_t column, uint32_t count,
                       uint8_t* row);

/// The same for float weights.
void copy_for_gemv(const GemvPlan& plan, const float* values, uint32_t column, uint32_t count,
                   uint8_t* row);

/// Adds to `sums` the products of up to 32 rows of float weights, which lie in the scratchpad.
void add_float_dots(Type type, const Piece& rows, const float* values, float* sums);

/// Some strips in the scratchpad, against the same columns of one row of activations.
struct GemvOperands {
    const uint8_t* tiles; ///< each on a whole vector, strip after strip
    uint32_t strips;
    uint32_t blocks; ///< of each strip
    const int8_t* values;
    const float* scales;
    const int32_t* sums;
    const int16_t* half_sums;
    float* results; ///< 32 for each strip; the products are added to them
    // For the types that are expanded.
    const CodebookEntry* codebook;
    uint8_t* panel; ///< room for its tables
};

using GemvMicroKernel = void(const GemvOperands& operands);
GemvMicroKernel* gemv_micro_kernel_for(Type weights);
/// The part of that which has the types with a codebook. Null for the others.
GemvMicroKernel* codebook_micro_kernel_for(Type weights);

} // namespace hexloom::HEXLOOM_ISA
