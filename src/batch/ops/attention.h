#pragma once

#include "batch/format.h"

namespace hexloom {

struct AttentionOp {
    Operand query = no_operand; ///< [key width, tokens, heads, sequences]
    Operand key = no_operand;   ///< [key width, keys, KV heads, sequences]
    Operand value = no_operand;
    Operand mask = no_operand; ///< F16 [keys, tokens, 1 or heads, 1 or sequences]
    Operand sinks = no_operand;
    Operand output = no_operand; ///< [value width, heads, tokens, sequences]
    /// The results of a RankKeysOp on the mask. Without them, keys are summed by their cells.
    Operand ranks = no_operand;
    Operand order = no_operand;
    float scale = 1;
    float max_bias = 0;
    float softcap = 0;
    /// If not zero, each run of so many columns goes through the orthonormal Hadamard transform: of
    /// the queries before anything else, and of the results last.
    uint32_t query_rotation = 0;
    uint32_t output_rotation = 0;
};

} // namespace hexloom
