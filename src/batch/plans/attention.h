#pragma once

// Attention goes through the keys in blocks with a running softmax, and all query heads that share
// a KV head go through it in one pass. There are two ways to fill a vector:
//
//   prefill  many queries: a lane is a query. Both products are outer products, and the softmax
//            needs no horizontal step. A task is a block of queries of one KV head.
//   decode   a token or a few: a lane is a column of the head. A task is a segment of the cache for
//            some KV heads of one token. Segments start at fixed slots, so that the result does not
//            depend on the workers, and whoever finishes the last one merges them.
//
// On a host both have the same blocks, segments and orders of summation, and so the same bits.

#include "batch/ops/attention.h"
#include "batch/ops/indexer.h"
#include "batch/ops/key_ranks.h"
#include "batch/plans/hmx.h"

namespace hexloom {

/// The start of every attention kernel's plan.
struct KeyBlocks {
    uint32_t key_block = 0;
    uint32_t segment_keys = 0;
    uint32_t pitch = 0; ///< floats from row to row of queries, keys or values in scratch
    Region scores, bias, expanded, stream;
};

using AttentionParams = Params<AttentionOp, KeyBlocks>;

/// A prefill task's queries come in multiples of this.
inline constexpr uint32_t query_granule = 32;
inline constexpr uint32_t max_query_block = 128;

struct PrefillPlan : KeyBlocks {
    uint32_t query_block = 0;
    Region queries, outputs, merged, statistics;
    MatrixPlan matrix;
};

using PrefillParams = Params<AttentionOp, PrefillPlan>;
struct PrefillKernel : Row<AttentionOp, PrefillPlan> {};
struct PrefillHmxPanelsKernel : Row<AttentionOp, PrefillPlan, Unit::HmxHalves> {};

struct DecodePlan : KeyBlocks {
    uint32_t heads_per_task = 0; ///< KV heads
    uint32_t all_heads = 0;      ///< they are visited together, key by key
    Region queries, outputs;
};

struct DecodeKernel : Row<AttentionOp, DecodePlan> {};

/// One task. Its workspace has this many arrays, each with a word for every key.
inline constexpr uint32_t ranking_arrays = 4;

struct RankKeysKernel : Row<RankKeysOp, NoPlan> {};

/// A task's keys come in multiples of this.
inline constexpr uint32_t indexer_keys = 32;

/// A task packs a block of keys into panels once, and takes a block of tokens through them.
struct IndexerPlan {
    uint32_t key_block = 0;
    uint32_t token_block = 0;
    Region panels, expanded, dots;
    MatrixPlan matrix;
};

using IndexerParams = Params<IndexerOp, IndexerPlan>;
struct IndexerKernel : Row<IndexerOp, IndexerPlan> {};
struct IndexerHmxKernel : Row<IndexerOp, IndexerPlan, Unit::HmxHalves> {};

} // namespace hexloom
