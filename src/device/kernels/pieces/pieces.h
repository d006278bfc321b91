#pragma once

#include "batch/plans/rows.h"
#include "device/exec/kernel.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {

/// The whole of a kernel whose tiling is ResultPieces. compute(a position in the result, its
/// values) fills in F32 values, which are then stored in the result's type.
template <class Params, class Compute>
HEXLOOM_INLINE void for_each_piece(Call& call, const Params& params, const Compute& compute) {
    const Tensor output = call.tensor(params.output);
    const RowPieces& pieces = params.pieces;
    const uint32_t width = output.shape(0);
    const uint32_t chunks = ceil_div(width, pieces.chunk);
    float* values = call.scratch(pieces.scratch.value);
    for (uint32_t task = 0; call.next(task);) {
        const uint32_t first = task * pieces.per_task;
        const uint32_t end = first + smaller(pieces.per_task, pieces.count - first);
        for (uint32_t piece = first; piece < end; ++piece) {
            const uint32_t column = piece % chunks * pieces.chunk;
            const Position at = position_of(piece / chunks, output.desc->shape, column,
                                            smaller(pieces.chunk, width - column));
            compute(at, values);
            from_floats(output.type(), values, at.count, address_of(output, at), output.stride(0));
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
