#pragma once

// A head is a few vectors, too short to pay for a DMA or a call of its own. So on a target with
// DMA, a prompt's rope takes pieces that are wider than a row: each is all heads of one token.

#include "batch/ops/rows.h"

namespace hexloom {

inline constexpr uint32_t max_head_pairs = 128;

constexpr bool goes_by_tokens(const RowProgram& program, const RowPieces& pieces) {
    return pieces.chunk > program.shape[0];
}

} // namespace hexloom
