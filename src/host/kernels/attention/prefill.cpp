#include <algorithm>

#include "batch/plans/kernels.h"
#include "host/kernels/attention/attention.h"

namespace hexloom {
namespace {

// With fewer, too many lanes of a panel stay empty, or too few tokens share the expanded cache.
constexpr uint64_t least_prefill_tokens = 4;
constexpr uint64_t least_prefill_queries = 12;

bool has_many_queries(const AttentionShape& in, const Machine& machine) {
    return in.query.shape[1] >= least_prefill_tokens &&
           in.query.shape[1] * in.group >= least_prefill_queries && !machine.keeps_to_one_kernel();
}

/// `matrix_keys` is the key block on the matrix unit, or zero.
Solved<PrefillPlan> in_panels(const AttentionShape& in, const Machine& machine,
                              uint32_t matrix_keys) {
    Solved<PrefillPlan> solution{{}, {in.blocks(machine)}};
    PrefillPlan& plan = solution.plan;
    const uint64_t queries = in.query.shape[1] * in.group;
    // Segments keep a sum over many keys from drifting. The matrix unit's blocks are summed apart.
    if (matrix_keys != 0) {
        plan.segment_keys = one_segment;
        plan.key_block = matrix_keys;
    }
    return shrink_to_fit(max_query_block, query_granule, 4, machine, [&](uint32_t query_block) {
        plan.query_block = query_block;
        ScratchLayout& scratch = solution.scratch = {};
        const uint64_t row =
            std::min<uint64_t>(plan.query_block, align_up(queries, query_granule)) * 4;
        plan.queries = scratch.take("queries", in.key.shape[0] * row);
        plan.outputs = scratch.take("outputs", in.value.shape[0] * row);
        const bool merges = in.most_segments(plan) > 1;
        plan.merged = scratch.take("merged", merges ? in.value.shape[0] * row : 0);
        plan.statistics = scratch.take("statistics", 6 * row);
        plan.scores = scratch.take("scores", plan.key_block * row);
        plan.bias = scratch.take("mask", uint64_t{plan.key_block} * query_granule * 4);
        in.take_cache_regions(machine, true, plan, scratch);
        if (matrix_keys != 0) {
            plan.matrix =
                take_matrix_region(scratch, std::max<uint64_t>(matrix_keys, in.value.shape[0]),
                                   std::max<uint64_t>(matrix_keys, in.key.shape[0]));
        }
        const uint64_t blocks = ceil_div(queries, plan.query_block);
        solution.phases = {blocks * in.key.shape[2] * in.query.shape[3]};
        solution.bytes_moved = (blocks - 1) * (in.key.bytes() + in.value.bytes());
        in.finish(machine, plan.key_block, solution);
        return solution;
    });
}

/// The largest block of keys with which panels fit the matrix unit, or zero.
uint32_t matrix_keys_for(const AttentionShape& in, const Machine& machine) {
    if (!has_many_queries(in, machine) || machine.attention < Ceiling::Matrix ||
        in.query.shape[1] * in.group < matrix_side ||
        std::max(in.key.shape[0], in.value.shape[0]) > max_matrix_depth || !keeps_digits(in.key) ||
        !keeps_digits(in.value)) {
        return 0;
    }
    const Machine tightest = with_most_workers(machine);
    for (uint32_t keys = 4 * matrix_side; keys >= matrix_side; keys /= 2) {
        if (in_panels(in, tightest, keys).scratch.fits(tightest)) {
            return keys;
        }
    }
    return 0;
}

template <bool OnHmx>
Result<Solved<PrefillPlan>> solve_panels(const Op& op, const AttentionOp& params,
                                         const Machine& machine) {
    const AttentionShape in(op, params);
    const uint32_t matrix_keys = OnHmx ? matrix_keys_for(in, machine) : 0;
    if (rotates(params) || (OnHmx ? matrix_keys == 0 : !has_many_queries(in, machine))) {
        return declined();
    }
    return in_panels(in, machine, matrix_keys);
}

PrefillTiles lay_out_tiles(const AttentionShape& in, bool int8, uint64_t queries, uint64_t keys,
                           ScratchLayout& scratch) {
    queries = align_up(queries, left_rows(int8 ? TileFormat::Bytes : TileFormat::Halves));
    const auto tiles = [](uint64_t width) {
        return static_cast<uint32_t>(2 * ceil_div(width, key_granule));
    };
    PrefillTiles plan{.rows = static_cast<uint32_t>(queries / matrix_side),
                      .block = tiles(keys),
                      .key_width = tiles(in.key.shape[0]),
                      .value_width = tiles(in.value.shape[0]),
                      .int8 = int8 ? 1U : 0U};
    const auto cache_rows = [&](Type type, uint64_t width) {
        return keys * align_up(row_bytes(type, width), region_alignment);
    };
    const uint64_t widest = std::max(in.key.shape[0], in.value.shape[0]);
    const uint64_t statistic = queries / 2 * region_alignment;
    plan.tiles = scratch.take_tiles(plan.all_tiles());
    plan.floats = scratch.take("rows", queries * plan.pitch() * region_alignment);
    plan.highest = scratch.take("highest", statistic);
    plan.kept = scratch.take("kept", statistic);
    plan.mask = scratch.take("mask", std::min(queries, queries / in.group + 2) * keys * 2);
    plan.keys = scratch.take("keys", cache_rows(in.key.type, in.key.shape[0]));
    plan.values = scratch.take("values", cache_rows(in.value.type, in.value.shape[0]));
    const bool converts = in.key.type != Type::F16 || in.value.type != Type::F16;
    plan.halves = scratch.take("halves", converts ? cache_rows(Type::F16, widest) : 0);
    return plan;
}

/// Its blocks of queries and keys show in the results, so they are those of the most workers.
template <bool Int8>
Result<Solved<HmxPrefillPlan>> solve_tiles(const Op& op, const AttentionOp& params,
                                           const Machine& machine) {
    const AttentionShape in(op, params);
    const bool asked = machine.attention >= Ceiling::SomeIntegers && in.key.type == Type::Q8_0 &&
                       in.value.type == Type::Q8_0;
    const bool wanted = !Int8 || asked ||
                        replaces(code_of<PrefillHmxInt8Kernel>, code_of<PrefillHmxKernel>, machine);
    const std::optional<Solved<PrefillPlan>> behind =
        wanted && !rotates(params) ? panels_behind_tiles(params, in, machine) : std::nullopt;
    if (!behind) {
        return declined();
    }
    const Machine tightest = with_most_workers(machine);
    const Solved<PrefillPlan>& panels = *behind;
    const uint64_t queries = std::min<uint64_t>(
        panels.plan.query_block, align_up(in.query.shape[1] * in.group, query_granule));
    for (uint64_t most = max_tiled_key_block; most >= key_granule; most /= 2) {
        const uint64_t keys = std::min(most, align_up(in.key.shape[1], key_granule));
        ScratchLayout own;
        Solved<HmxPrefillPlan> solution{panels,
                                        {panels.plan, lay_out_tiles(in, Int8, queries, keys, own)}};
        solution.scratch.take("tiled kernel",
                              own.bytes() - std::min(own.bytes(), solution.scratch.bytes()));
        solution.task.keys = static_cast<uint32_t>(keys);
        if (own.fits(tightest)) {
            return solution;
        }
    }
    return declined();
}

/// Panels expand each vector of the cache to floats, and HMX then packs those again.
template <bool OnHmx> void price_panels(const PrefillParams& params, Terms& terms) {
    price_attention(params, params.query_block, {OnHmx ? 400.0 : 64},
                    OnHmx ? Executed{.packets = 300, .half_products = 1} : Executed{tile_elements},
                    terms);
}

void price_tiles(const HmxPrefillParams& params, Terms& terms) {
    price_attention(params, params.query_block, {100}, {.packets = 30, .half_products = 2}, terms);
    // The first block of a task is multiplied twice.
    const AttentionShape in(terms.op, params);
    const double first = real(in.query.rows()) * terms.work.task.keys / vector_floats *
                         (in.key.shape[1] > terms.work.task.keys ? 1 : terms.visible_share);
    terms.add("first", "score", first, {1});
    terms.add("first", "product", first * real(in.key.shape[0]) / tile_elements, {1});
}

void try_prefill(Trial& trial) {
    try_attention(trial, 16, 64, Type::F16, true, 1e-4);
    try_attention(trial, 8, 64, Type::Q8_0, false, 1e-4);
}

void try_prefill_in_panels(Trial& trial) {
    try_attention(trial, 16, 160, Type::F16, true, hmx_tolerance);
}

void try_prefill_in_halves(Trial& trial) {
    try_attention(trial, 24, 600, Type::F16, false, hmx_tolerance);
    try_attention(trial, 16, 64, Type::Q8_0, false, hmx_tolerance);
}

void try_prefill_in_bytes(Trial& trial) {
    try_attention(trial, 24, 600, Type::Q8_0, false, hmx_tolerance);
    try_attention(trial, 16, 64, Type::F16, false, hmx_tolerance);
}

} // namespace

std::optional<Solved<PrefillPlan>>
panels_behind_tiles(const AttentionOp& params, const AttentionShape& in, const Machine& machine) {
    const bool suits_tiles =
        params.softcap == 0 && params.max_bias == 0 && packs_into_tiles(in.key) &&
        packs_into_tiles(in.value) &&
        (in.mask == nullptr || (in.mask->shape[2] == 1 && in.mask->shape[1] >= in.query.shape[1]));
    const uint32_t matrix_keys = suits_tiles ? matrix_keys_for(in, machine) : 0;
    if (matrix_keys == 0) {
        return std::nullopt;
    }
    const bool on_hmx =
        machine.hmx_halves && !machine.is_switched_off(code_of<PrefillHmxPanelsKernel>);
    return in_panels(in, with_most_workers(machine), on_hmx ? matrix_keys : 0);
}

template <> Definition<PrefillKernel> define() {
    return {"prefill", "Attention for many tokens: a lane is a query.", solve_panels<false>,
            price_panels<false>, try_prefill};
}

template <> Definition<PrefillHmxPanelsKernel> define() {
    return {"prefill-hmx-panels", "Its two products on HMX, for any mask, cap or bias.",
            solve_panels<true>, price_panels<true>, try_prefill_in_panels};
}

template <> Definition<PrefillHmxKernel> define() {
    return {"prefill-hmx", "Attention whose scores stay in HMX's tiles.", solve_tiles<false>,
            price_tiles, try_prefill_in_halves};
}

template <> Definition<PrefillHmxInt8Kernel> define() {
    return {"prefill-hmx-int8", "The same in pairs of bytes, for an HMX that has no F16.",
            solve_tiles<true>, price_tiles, try_prefill_in_bytes};
}

} // namespace hexloom
