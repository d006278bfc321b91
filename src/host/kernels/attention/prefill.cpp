#include <algorithm>

#include "batch/plans/kernels.h"
#include "host/kernels/attention/attention.h"

namespace hexloom {
namespace {

// With fewer, too many lanes of a panel stay empty, or too few tokens share the expanded cache.
constexpr uint64_t least_prefill_tokens = 4;
constexpr uint64_t least_prefill_queries = 12;
/// Half as many still even out over eight workers.
constexpr uint64_t least_tasks_to_join = 64;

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
    if (OnHmx ? matrix_keys == 0 : !has_many_queries(in, machine)) {
        return declined();
    }
    return in_panels(in, machine, matrix_keys);
}

/// Whether the kernels that stay in tiles know all that the op asks for.
bool suits_tiles(const AttentionOp& params, const AttentionShape& in) {
    return params.softcap == 0 && params.max_bias == 0 && packs_into_tiles(in.key) &&
           packs_into_tiles(in.value) &&
           (in.mask == nullptr ||
            (in.mask->shape[2] == 1 && in.mask->shape[1] >= in.query.shape[1]));
}

/// It packs `packed_keys` of a block's `keys` at a time.
PrefillTiles lay_out_tiles(const AttentionShape& in, bool int8, uint64_t queries, uint64_t keys,
                           uint64_t packed_keys, ScratchLayout& scratch) {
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
        return packed_keys * align_up(row_bytes(type, width), region_alignment);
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

/// Packing a key for all tasks costs about as much as for two of them, each by itself. Keys that do
/// not fit the workspace's limit are packed so.
void pack_once(const AttentionShape& in, Solved<HmxPrefillPlan>& solution) {
    constexpr uint64_t least_readers = 4;
    constexpr uint64_t most_bytes = 64 << 20;
    PrefillTiles& tiles = solution.plan.tiled;
    const uint64_t heads = in.key.shape[2] * in.query.shape[3];
    const uint64_t block_bytes =
        heads * tiles.block * (tiles.key_width + tiles.value_width) * matrix_tile_bytes;
    if (solution.phases[0] < least_readers * heads || block_bytes > most_bytes) {
        return;
    }
    tiles.packed_granules = static_cast<uint32_t>(std::min(
        ceil_div(in.key.shape[1], key_granule), most_bytes / block_bytes * tiles.block / 2));
    solution.counters = 1;
    solution.phases[0] /= tiles.joined_tasks;
    tiles.mask_summaries = static_cast<uint32_t>(solution.phases[0] / in.key.shape[2] *
                                                 ceil_div(in.key.shape[1], solution.task.keys));
    solution.workspace_bytes =
        heads * tiles.packed_tiles() * matrix_tile_bytes + tiles.mask_summaries * sizeof(uint32_t);
    solution.phases.insert(solution.phases.begin(), heads * tiles.packed_granules);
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
    const uint32_t matrix_keys =
        wanted && suits_tiles(params, in) ? matrix_keys_for(in, machine) : 0;
    if (matrix_keys == 0) {
        return declined();
    }
    const Machine tightest = with_most_workers(machine);
    const bool panels_on_hmx =
        machine.hmx_halves && !machine.is_switched_off(code_of<PrefillHmxPanelsKernel>);
    const Solved<PrefillPlan> panels = in_panels(in, tightest, panels_on_hmx ? matrix_keys : 0);
    const uint64_t queries = std::min<uint64_t>(
        panels.plan.query_block, align_up(in.query.shape[1] * in.group, query_granule));
    const bool shares =
        !Int8 && machine.hmx_store_factor; // else the mask decides how a key is packed
    const auto fitting = [&](uint32_t joined,
                             uint64_t most) -> std::optional<Solved<HmxPrefillPlan>> {
        const uint64_t keys = std::min(most, align_up(in.key.shape[1], key_granule));
        ScratchLayout own;
        Solved<HmxPrefillPlan> solution{
            panels,
            {panels.plan, lay_out_tiles(in, Int8, joined * queries, keys,
                                        joined > 1 ? key_granule : keys, own)}};
        solution.plan.tiled.joined_tasks = joined;
        solution.scratch.take("tiled kernel",
                              own.bytes() - std::min(own.bytes(), solution.scratch.bytes()));
        solution.task.keys = static_cast<uint32_t>(keys);
        if (shares) {
            pack_once(in, solution);
        }
        const bool all_shared =
            solution.plan.tiled.packed_granules * key_granule >= in.key.shape[1];
        return own.fits(tightest) && (joined == 1 || all_shared) ? std::optional(solution)
                                                                 : std::nullopt;
    };
    // Over a long cache DMA is the limit, unless each block that is fetched serves two tasks.
    const uint64_t blocks = ceil_div(in.query.shape[1] * in.group, panels.plan.query_block);
    const bool joins = shares && blocks % 2 == 0 && in.key.shape[1] >= 2 * in.query.shape[1] &&
                       panels.phases[0] >= least_tasks_to_join;
    for (uint64_t most = max_tiled_key_block; joins && most > max_tiled_key_block / 2;
         most -= key_granule) {
        if (auto solution = fitting(2, most)) {
            return std::move(*solution);
        }
    }
    for (uint64_t most = max_tiled_key_block; most >= key_granule; most /= 2) {
        if (auto solution = fitting(1, most)) {
            return std::move(*solution);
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
    price_attention(params, params.query_block * params.tiled.joined_tasks, {100},
                    {.packets = 30, .half_products = 2}, terms,
                    real(params.tiled.packed_granules) * key_granule);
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
    try_attention(trial, 32, 70, Type::F16, false, hmx_tolerance, 4); // packed once
}

void try_prefill_in_bytes(Trial& trial) {
    try_attention(trial, 24, 600, Type::Q8_0, false, hmx_tolerance);
    try_attention(trial, 16, 64, Type::F16, false, hmx_tolerance);
}

} // namespace

template <> Definition<PrefillKernel> define() {
    return {"prefill", "Attention for many tokens: a lane is a query.", solve_panels<false>,
            price_panels<false>, try_prefill};
}

template <> Definition<PrefillHmxPanelsKernel> define() {
    return {"prefill-hmx-panels", "Its two products on HMX, for any mask, cap or bias.",
            solve_panels<true>, price_panels<true>, try_prefill_in_panels};
}

template <> Definition<PrefillHmxKernel> define() {
    return {
        "prefill-hmx",
        "Attention whose scores stay in HMX's tiles.",
        solve_tiles<false>,
        price_tiles,
        try_prefill_in_halves,
        [](const auto& /*params*/, uint32_t phase) { return WrittenBack{.workspace = phase > 0}; }};
}

template <> Definition<PrefillHmxInt8Kernel> define() {
    return {"prefill-hmx-int8", "The same in pairs of bytes, for an HMX that has no F16.",
            solve_tiles<true>, price_tiles, try_prefill_in_bytes};
}

} // namespace hexloom
