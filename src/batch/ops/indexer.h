#pragma once

// The lightning indexer scores each key for each token, so that attention can look at the best
// only:
//
//   output[key, token] = mask[key, token] + sum over heads of weight * relu(dot(query, key))

#include "batch/plans/hmx.h"

namespace hexloom {

struct IndexerOp {
    Operand query = no_operand;   ///< [width, heads, tokens, sequences]
    Operand key = no_operand;     ///< [width, 1, keys, sequences]
    Operand weights = no_operand; ///< [heads, tokens, 1, sequences]
    Operand mask = no_operand;    ///< [keys, tokens, 1, sequences or fewer]
    Operand output = no_operand;
    uint8_t padding[3]{};
};

/// A task's keys come in multiples of this.
inline constexpr uint32_t indexer_keys = 32;

/// A task packs a block of keys into panels once, and takes a block of tokens through them.
struct IndexerTiling {
    uint32_t key_block = 0;
    uint32_t token_block = 0;
    Region panels, expanded, dots;
    MatrixPlan matrix;
};

using IndexerParams = Params<IndexerOp, IndexerTiling>;

} // namespace hexloom
