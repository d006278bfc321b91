#pragma once

// Attention goes through the keys in blocks with a running softmax, and all query heads that share
// a KV head go through it in one pass. There are two ways to fill a vector:
//
//   wide     many queries: a lane is a query. Both products are outer products, and the softmax
//            needs no horizontal step. A task is a block of queries of one KV head.
//   narrow   a token or a few: a lane is a column of the head. A task is a segment of the cache for
//            some KV heads of one token. Segments start at fixed slots, so that the result does not
//            depend on the workers, and whoever finishes the last one merges them.
//
// On a host both have the same blocks, segments and orders of summation, and so the same bits.

#include "batch/ops/key_ranks.h"
#include "batch/plans/hmx_decode.h"
#include "batch/plans/hmx_prefill.h"

namespace hexloom {

/// A wide task's queries come in multiples of this.
inline constexpr uint32_t query_granule = 32;
inline constexpr uint32_t max_query_block = 128;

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
};

struct AttentionTiling {
    uint32_t wide = 0;
    uint32_t key_block = 0;
    uint32_t query_block = 0; ///< wide
    uint32_t segment_keys = 0;
    uint32_t heads_per_task = 0; ///< narrow: KV heads
    uint32_t all_heads = 0;      ///< narrow: they are visited together, key by key
    uint32_t pitch = 0;          ///< floats from row to row of queries, keys or values in scratch
    Region queries, outputs, merged, statistics, scores, bias, expanded, stream;
    MatrixPlan matrix;        ///< wide
    TiledAttentionPlan tiled; ///< wide
    DecodePlan decode;        ///< narrow
    /// As Piece::clean, of the keys and values. The planner sets it, once all is placed.
    uint32_t clean_cache = 0;
};

using AttentionParams = Params<AttentionOp, AttentionTiling>;

} // namespace hexloom
