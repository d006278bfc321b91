#include <algorithm>

#include "batch/plans/hmx_decode.h"
#include "host/kernels/attention/attention.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

constexpr uint32_t least_segment_keys = 256;
constexpr uint32_t most_segments = 64;

/// Of a task's KV heads as halves, in one row of the cache. Three blocks of such rows leave the
/// GEMV's ring alone, even with eight workers.
constexpr uint64_t widest_row_bytes = 2048;
constexpr uint64_t block_bytes = 128 << 10;
/// A quantised cache is bound by packets, of which longer blocks save a tenth. With this much
/// scratch for each vector unit, they too leave the ring alone.
constexpr uint64_t scratch_for_long_blocks = 1280 << 10;

Result<Solved<DecodePlan>> solve_decode(const Op& op, const AttentionOp& params,
                                        const Machine& machine) {
    if (rotates(params)) {
        return declined();
    }
    const AttentionShape in(op, params);
    Solved<DecodePlan> solution{{}, {in.blocks(machine)}};
    DecodePlan& plan = solution.plan;
    const uint64_t keys = in.key.shape[1];
    const uint64_t tokens = in.query.shape[1] * in.query.shape[3];
    if (machine.keeps_to_one_kernel()) { // in qfloat, even merging an empty segment rounds
        plan.segment_keys = one_segment;
    } else if (!machine.same_sums) {
        plan.segment_keys =
            static_cast<uint32_t>(align_up(ceil_div(keys, most_segments), least_segment_keys));
    }
    const uint64_t segments = ceil_div(keys, plan.segment_keys);
    const uint64_t saved = in.most_segments(plan);
    const auto expands = [&](const View& cache) {
        return cache.type != Type::F16 || cache.shape[0] % (machine.vector_bytes / 4) != 0;
    };
    const bool expanded = expands(in.key) || expands(in.value);
    plan.all_heads = machine.dma || expanded ? 0 : 1;
    plan.key_block = machine.same_sums ? plan.key_block : matrix_side;
    solution.workspace_bytes = saved > 1 ? in.query.rows() * saved * plan.pitch * 4 : 0;
    // The more heads a task has, the longer the runs of memory that it reads.
    return shrink_to_fit(in.key.shape[2], 1, 2, machine, [&](uint32_t heads) {
        ScratchLayout& scratch = solution.scratch = {};
        const uint64_t queries = heads * in.group;
        plan.heads_per_task = heads;
        plan.queries = scratch.take("queries", queries * plan.pitch * 4);
        plan.outputs = scratch.take("outputs", queries * plan.pitch * 4);
        plan.scores = scratch.take("scores", queries * align_up(plan.key_block, 32) * 4);
        plan.bias = scratch.take("mask", uint64_t{plan.key_block} * 4);
        in.take_cache_regions(machine, expanded, plan, scratch);
        const uint64_t teams = tokens * ceil_div(in.key.shape[2], heads);
        solution.phases = {teams * segments};
        solution.counters = saved > 1 ? teams : 0;
        in.finish(machine, plan.key_block, solution);
        return solution;
    });
}

Result<Solved<HmxDecodePlan>> solve_hmx_decode(const Op& op, const AttentionOp& params,
                                               const Machine& machine) {
    const AttentionShape in(op, params);
    const auto fits = [](const View& cache) {
        return packs_into_tiles(cache) && cache.shape[0] % matrix_side == 0 &&
               cache.shape[0] * 2 <= widest_row_bytes;
    };
    if (machine.attention < Ceiling::Matrix || !machine.hmx_store_factor || !fits(in.key) ||
        !fits(in.value) || in.group > matrix_side || rotates(params) ||
        (in.mask != nullptr && in.mask->shape[2] != 1)) {
        return declined();
    }
    const uint64_t head_bytes = std::max(in.key.shape[0], in.value.shape[0]) * 2;
    // KV heads go together only if they are neighbours in a row.
    const bool neighbours = in.key.stride[2] == row_bytes(in.key.type, in.key.shape[0]) &&
                            in.value.stride[2] == row_bytes(in.value.type, in.value.shape[0]);
    const uint64_t most_heads =
        neighbours ? std::min(matrix_side / in.group, widest_row_bytes / head_bytes) : 1;
    // A short cache has one or two segments, and one thread gets only half of the issue slots.
    const bool is_short =
        in.key.shape[1] * in.query.shape[1] * in.query.shape[3] <= 2 * uint64_t{max_decode_keys};
    const uint64_t teams_per_token =
        std::max<uint64_t>(ceil_div(in.key.shape[2], most_heads), is_short ? 2 : 1);
    const uint64_t heads = ceil_div(in.key.shape[2], teams_per_token);
    const uint64_t packed_row_bytes = align_up(heads * head_bytes, region_alignment);
    const bool is_long = info(in.key.type).quantised() && info(in.value.type).quantised() &&
                         machine.scratch_bytes / machine.cores / machine.costs->vector_units >=
                             scratch_for_long_blocks;
    const uint64_t block =
        std::min<uint64_t>(max_decode_keys, (is_long ? 2 : 1) * block_bytes / packed_row_bytes /
                                                matrix_side * matrix_side);
    const auto arriving = [&](const View& cache) {
        return heads * row_bytes(cache.type, cache.shape[0]);
    };

    Solved<HmxDecodePlan> solution;
    HmxDecodePlan& plan = solution.plan;
    plan.key_block = static_cast<uint32_t>(block);
    plan.heads_per_task = static_cast<uint32_t>(heads);
    plan.segment_keys =
        static_cast<uint32_t>(align_up(ceil_div(in.key.shape[1], max_decode_segments), block));
    plan.segments = static_cast<uint32_t>(ceil_div(in.key.shape[1], plan.segment_keys));
    plan.teams_per_token = static_cast<uint32_t>(ceil_div(in.key.shape[2], heads));
    plan.partial_bytes =
        static_cast<uint32_t>(2 * region_alignment + heads * in.group * in.value.shape[0] * 4);

    const auto row_tiles = static_cast<uint32_t>(packed_row_bytes / 2 / matrix_side);
    const auto key_tiles = static_cast<uint32_t>(block / matrix_side);
    plan.packed_at = HmxDecodePlan::queries_at + row_tiles;
    plan.weights_at = plan.packed_at + key_tiles * row_tiles;
    plan.sums_at = plan.weights_at + key_tiles;
    plan.tiles = solution.scratch.take_tiles(plan.sums_at + std::max(2 * key_tiles, row_tiles));
    plan.scores =
        solution.scratch.take("scores", std::max(block, in.key.shape[0]) * region_alignment);
    plan.stream = solution.scratch.take_stream(machine, block,
                                               std::max(arriving(in.key), arriving(in.value)));
    if (!solution.scratch.fits(with_most_workers(machine))) {
        return declined();
    }
    solution.counters = in.query.shape[1] * in.query.shape[3] * plan.teams_per_token;
    solution.phases = {solution.counters * plan.segments};
    solution.workspace_bytes = solution.phases[0] * plan.partial_bytes;
    in.finish(machine, plan.key_block, solution);
    return solution;
}

/// Each multiplication loads and converts its key, or loads and stores its sum.
void price_decode(const Params<AttentionOp, DecodePlan>& params, Terms& terms) {
    price_attention(params, real(AttentionShape(terms.op, params).group), {64}, {3 * tile_elements},
                    terms);
}

void price_hmx_decode(const Params<AttentionOp, HmxDecodePlan>& params, Terms& terms) {
    price_attention(params, real(AttentionShape(terms.op, params).group),
                    {.packets = 50, .half_products = 1}, {}, terms);
}

void try_decode(Trial& trial) {
    try_attention(trial, 1, 300, Type::F16, true, 1e-4);
    try_attention(trial, 1, 40, Type::Q8_0, true, 1e-4);
}

void try_hmx_decode(Trial& trial) {
    try_attention(trial, 1, 300, Type::F16, false, hmx_tolerance);
    try_attention(trial, 1, 64, Type::Q8_0, true, hmx_tolerance);
}

} // namespace

template <> Definition<DecodeKernel> define() {
    return {"decode", "Attention for a token or a few: a lane is a column.", solve_decode,
            price_decode, try_decode};
}

template <> Definition<DecodeHmxKernel> define() {
    return {"decode-hmx", "Attention for a token or a few on HMX: a lane is a head.",
            solve_hmx_decode, price_hmx_decode, try_hmx_decode};
}

} // namespace hexloom
