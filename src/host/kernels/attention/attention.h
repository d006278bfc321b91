#pragma once

// What the host halves of the attention kernels share. Whatever shapes the order of a sum depends
// on the op alone, never on the workers or the budget.

#include "batch/plans/attention.h"
#include "host/kernels/hmx.h"

namespace hexloom {

inline constexpr uint32_t one_segment = 1U << 31;

struct AttentionShape {
    AttentionShape(const Op& op, const AttentionOp& params)
        : query(op.operands[params.query]), key(op.operands[params.key]),
          value(op.operands[params.value]),
          mask(params.mask != no_operand ? &op.operands[params.mask] : nullptr),
          ranked(params.ranks != no_operand) {}

    /// The blocks and segments of a host, which are the same for both of its kernels.
    [[nodiscard]] KeyBlocks blocks(const Machine& machine) const;
    /// Of one query. A window's slots may start anywhere in the first.
    [[nodiscard]] uint64_t most_segments(const KeyBlocks& plan) const;
    void take_cache_regions(const Machine& machine, bool expands, KeyBlocks& plan,
                            ScratchLayout& scratch) const;
    /// The keys that a query sees on average. The mask is data, so it is taken to be causal.
    [[nodiscard]] double visible_keys() const;
    /// Fills in what is the same for every kernel.
    void finish(const Machine& machine, uint32_t key_block, Work& work) const;

    const View& query;
    const View& key;
    const View& value;
    const View* mask;
    bool ranked;
    uint64_t group = query.shape[2] / key.shape[2];
};

/// Only prefill-hmx-shared takes such an op.
inline bool rotates(const AttentionOp& params) {
    return params.query_rotation != 0 || params.output_rotation != 0;
}

/// The plan by which a kernel that stays in HMX's tiles has those tasks done that it gives up.
/// Nothing if the op asks for more than such kernels know.
std::optional<Solved<PrefillPlan>>
panels_behind_tiles(const AttentionOp& params, const AttentionShape& in, const Machine& machine);

/// A kernel takes `queries` at a time through the cache. The others are assumed for a tile of that,
/// and for its product with 32 queries.
void price_attention(const AttentionOp& params, double queries, const Executed& tile,
                     const Executed& product, Terms& terms);

/// Two heads on one KV head. With `biased`, the mask has more values than 0 and minus infinity.
void try_attention(Trial& trial, uint64_t tokens, uint64_t keys, Type cache, bool biased,
                   double tolerance, uint64_t heads = 2);

} // namespace hexloom
