#pragma once

#include "batch/plans/rows.h"
#include "device/exec/kernel.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {

/// The whole of a kernel whose plan is a PiecesPlan. compute(a position in the result, its
/// values) fills in F32 values, which are then stored in the result's type.
template <class Params, class Compute>
HEXLOOM_INLINE void for_each_piece(Call& call, const Params& params, const Compute& compute) {
    const Tensor output = call.tensor(params.output);
    const RowPieces& pieces = params.pieces;
    float* values = call.scratch(pieces.scratch.value);
    for (uint32_t task = 0; call.next(task);) {
        const auto [first, count] = block_of(task, pieces.per_task, pieces.count);
        PieceCursor cursor(output.desc->shape, pieces.chunk, first);
        for (uint32_t i = 0; i < count; ++i) {
            const Position at = cursor.at;
            compute(at, values);
            from_floats(output.type(), values, at.count, address_of(output, at), output.stride(0));
            cursor.advance(output.desc->shape, pieces.chunk);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
