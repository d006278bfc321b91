#pragma once

// The lightning indexer scores each key for each token, so that attention can look at the best
// only:
//
//   output[key, token] = mask[key, token] + sum over heads of weight * relu(dot(query, key))

#include "batch/format.h"

namespace hexloom {

struct IndexerOp {
    Operand query = no_operand;   ///< [width, heads, tokens, sequences]
    Operand key = no_operand;     ///< [width, 1, keys, sequences]
    Operand weights = no_operand; ///< [heads, tokens, 1, sequences]
    Operand mask = no_operand;    ///< [keys, tokens, 1, sequences or fewer]
    Operand output = no_operand;
    uint8_t padding[3]{};
};

} // namespace hexloom
