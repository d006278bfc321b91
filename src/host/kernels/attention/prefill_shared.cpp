#include <algorithm>
#include <bit>
#include <cmath>

#include "batch/plans/hmx_shared.h"
#include "host/kernels/attention/attention.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

/// With fewer, most of a row of tiles stays empty.
constexpr uint32_t least_shared_tokens = 16;
/// Each block ends with a drain, which a shorter one does not pay for.
constexpr uint32_t least_block_pages = 4;
/// A round ends with a barrier, so it takes KV heads until it has so many products of tiles.
constexpr uint64_t round_products = 1 << 15;

uint32_t tiles_of(uint64_t count) { return static_cast<uint32_t>(ceil_div(count, matrix_side)); }

/// The unit rounds to 11 bits around a rotation, which only a quantised cache hides.
bool can_rotate(uint32_t run, const View& cache) {
    return run == 0 || (run >= key_granule && std::has_single_bit(run) &&
                        cache.shape[0] % run == 0 && info(cache.type).quantised());
}

/// Lays out a worker's scratch, with as many pages as fit.
ScratchLayout lay_out(const AttentionShape& in, const Machine& machine, SharedTiles& plan) {
    const auto rows_of = [](Type type, uint64_t width) {
        return page_keys * align_up(row_bytes(type, width), region_alignment);
    };
    const bool converts = in.key.type != Type::F16 || in.value.type != Type::F16;
    const uint64_t arriving =
        rows_of(in.key.type, in.key.shape[0]) + rows_of(in.value.type, in.value.shape[0]) +
        (converts ? rows_of(Type::F16, std::max(in.key.shape[0], in.value.shape[0])) : 0);
    plan.score_tiles = std::max<uint32_t>(
        plan.rows * std::max(plan.block_pages * page_columns, 2 * plan.key_pitch),
        static_cast<uint32_t>(align_up(arriving / matrix_tile_bytes, page_columns)));
    ScratchLayout scratch;
    plan.sums = scratch.take("sums", uint64_t{matrix_side} * plan.rows * plan.value_width *
                                         region_alignment);
    plan.mask = scratch.take("mask", uint64_t{matrix_side} * page_keys * 2);
    plan.own_pages = 0;
    const uint64_t taken = scratch.bytes() + uint64_t{plan.all_tiles() + 1} * matrix_tile_bytes;
    const uint64_t spare = machine.worker_scratch() - std::min(taken, machine.worker_scratch());
    plan.own_pages = static_cast<uint32_t>(
        std::min<uint64_t>(spare / matrix_tile_bytes / plan.page_tiles(), max_shared_pages));
    plan.tiles = scratch.take_tiles(plan.all_tiles());
    return scratch;
}

/// The pages that the scratchpad holds with any number of workers.
uint32_t room_for_pages(const AttentionShape& in, Machine machine, SharedTiles plan) {
    uint32_t room = max_shared_pages;
    for (uint32_t workers = 1; workers <= machine.most_workers; ++workers) {
        machine.workers = workers * machine.cores;
        lay_out(in, machine, plan);
        room = std::min(room, workers * plan.own_pages);
    }
    return room;
}

/// The fewest segments, and then the fewest blocks. Both show in the results.
bool cut_cache(const AttentionShape& in, const Machine& machine, SharedTiles& plan) {
    const auto shorter = [](uint32_t all, uint32_t part) {
        return part == 1 ? 0 : ceil_div(all, ceil_div(all, part - 1));
    };
    for (plan.segment_pages = shorter(plan.pages, max_segment_pages + 1); plan.segment_pages > 0;
         plan.segment_pages = shorter(plan.pages, plan.segment_pages)) {
        for (plan.block_pages = plan.segment_pages;
             plan.block_pages >= std::min(least_block_pages, plan.segment_pages);
             plan.block_pages = shorter(plan.segment_pages, plan.block_pages)) {
            if (const uint32_t heads = room_for_pages(in, machine, plan) / 2 / plan.segment_pages) {
                const uint64_t products = in.group * plan.token_blocks * plan.pages * page_columns *
                                          (plan.key_width + plan.value_width);
                const auto wanted = static_cast<uint32_t>(ceil_div(round_products, products));
                plan.round_heads = plan.segments() > 1 ? 1 : std::min({heads, wanted, plan.heads});
                return true;
            }
        }
    }
    return false;
}

/// A product has to wait for the unit, so over a short cache each is for several rows.
void join_rows(const AttentionShape& in, const Machine& machine, SharedTiles& plan) {
    const auto most = static_cast<uint32_t>(std::min<uint64_t>(
        {in.group, max_shared_rows, std::max(1U, max_segment_pages / plan.pages)}));
    for (plan.rows = plan.segments() > 1 ? 1 : most; plan.rows > 1; --plan.rows) {
        if (room_for_pages(in, machine, plan) >= plan.places()) {
            break;
        }
    }
    plan.rows = static_cast<uint32_t>(ceil_div(in.group, ceil_div(in.group, plan.rows)));
}

Result<Solved<HmxSharedPlan>> solve_shared(const Op& op, const AttentionOp& params,
                                           const Machine& machine) {
    const AttentionShape in(op, params);
    const std::optional<Solved<PrefillPlan>> panels = panels_behind_tiles(params, in, machine);
    if (!panels || !machine.hmx_store_factor || in.query.shape[1] < least_shared_tokens ||
        std::max(in.key.shape[0], in.value.shape[0]) > page_keys ||
        !can_rotate(params.query_rotation, in.key) ||
        (params.query_rotation != 0 && !std::has_single_bit(in.key.shape[0])) ||
        !can_rotate(params.output_rotation, in.value)) {
        return declined();
    }
    Solved<HmxSharedPlan> solution{*panels, {panels->plan}};
    SharedTiles& plan = solution.plan.shared;
    plan.key_width = tiles_of(in.key.shape[0]);
    plan.key_pitch = std::bit_ceil(align_up(plan.key_width, 2));
    plan.value_width = tiles_of(in.value.shape[0]);
    plan.value_pitch = align_up(plan.value_width, 2);
    plan.hadamard_width = tiles_of(std::max(params.query_rotation, params.output_rotation));
    plan.heads = static_cast<uint32_t>(in.key.shape[2] * in.query.shape[3]);
    plan.pages = static_cast<uint32_t>(ceil_div(in.key.shape[1], page_keys));
    plan.token_blocks = tiles_of(in.query.shape[1]);
    plan.rows = 1;
    // A command counts its phases in a byte.
    if (!cut_cache(in, machine, plan) ||
        uint64_t{ceil_div(plan.heads, plan.round_heads)} * plan.segments() + 2 > UINT8_MAX) {
        return declined();
    }
    join_rows(in, machine, plan);
    const double read = real(in.query.bytes() + in.key.bytes() + in.value.bytes());
    plan.flushes = machine.costs->gains_by_flushing(read) ? 1 : 0;

    solution.scratch = lay_out(in, machine, plan);
    const uint64_t own = solution.scratch.bytes();
    solution.scratch.take("kernel in panels",
                          panels->scratch.bytes() - std::min(panels->scratch.bytes(), own));
    if (machine.workers / machine.cores * plan.own_pages < plan.places()) {
        return declined(); // there are more workers than a chip has
    }

    const uint64_t head_tasks = ceil_div(in.group, plan.rows) * plan.token_blocks;
    solution.phases.assign(plan.rounds() + 1, 0);
    for (uint32_t number = 0; number < plan.rounds(); ++number) {
        const SharedRound round = plan.round(number);
        solution.phases[number] += uint64_t{round.heads} * round.pages;
        solution.phases[number + 1] += round.heads * head_tasks;
    }
    solution.phases.push_back(panels->phases.back());

    const uint64_t flags = 1 + uint64_t{plan.heads} * plan.token_blocks;
    const uint64_t summaries = in.query.shape[3] * plan.token_blocks * plan.pages;
    const uint64_t sums_at = align_up(flags + summaries + max_shared_pages, region_alignment);
    plan.summaries_at = static_cast<uint32_t>(flags);
    plan.page_flags_at = static_cast<uint32_t>(flags + summaries);
    plan.sums_at = static_cast<uint32_t>(sums_at);
    solution.workspace_bytes =
        sums_at + (plan.segments() > 1 ? head_tasks * plan.carried_bytes() : 0);
    solution.bytes_moved = 0;
    solution.counters = plan.flushes; // says when that is done
    solution.shares_scratch = true;
    solution.split.reset();
    solution.task.keys = plan.block_pages * page_keys;
    return solution;
}

void price_shared(const HmxSharedParams& params, Terms& terms) {
    const AttentionShape in(terms.op, params);
    const SharedTiles& plan = params.shared;
    const double keys = real(in.key.shape[1]);
    const double rows = real(plan.heads * in.group * plan.token_blocks);
    const double widths = plan.key_width + plan.value_width;
    // A row goes on to the end of its last token's granule.
    const double columns = std::min(keys, in.visible_keys() + matrix_side) / matrix_side;
    const double tasks = rows * plan.segments();
    const double blocks = tasks * ceil_div(plan.segment_pages, plan.block_pages);
    terms.visible_share = in.visible_keys() / keys;
    // A worker waits for its copies and its products, and the others hide all but about half of
    // their share of that. The last phase's tasks, which `runs` goes by, have no part in it.
    terms.drains_in_turn = true;
    terms.runs = 2 * terms.workers * std::min(1.0, terms.workers / real(terms.work.phases.back()));
    const char* cache = info(in.key.type).quantised() ? "quantised" : "float";
    terms.add(cache, "tile", plan.heads * keys / matrix_side * widths, {80});
    terms.add(cache, "score", rows * columns, {.packets = 55, .half_products = 2, .drains = 1});
    terms.add("product", rows * columns * widths, {.packets = 0.5, .half_products = 1});
    terms.add("task", tasks / plan.rows, {600});
    terms.add("row", tasks, {600});
    terms.add("query", tasks * widths, {50});
    terms.add("block", (blocks - rows) * widths, {60});
    terms.add("rotation", rotates(params) ? tasks * widths : 0,
              {.packets = 10, .half_products = 2});
    if (in.mask != nullptr) {
        terms.add("mask", real(in.query.shape[3]) * plan.token_blocks * plan.pages, {400});
    }
}

void try_shared(Trial& trial) {
    try_attention(trial, 40, 330, Type::F16, false, hmx_tolerance, 1);
    try_attention(trial, 16, 64, Type::Q8_0, false, hmx_tolerance);
}

} // namespace

template <> Definition<PrefillHmxSharedKernel> define() {
    return {"prefill-hmx-shared",
            "The same in F16, over keys and values that all workers share in VTCM.",
            solve_shared,
            price_shared,
            try_shared,
            [](const HmxSharedParams& params, uint32_t /*phase*/) {
                WrittenBack clean;
                if (params.shared.flushes != 0) {
                    clean.operands = {params.query, params.key, params.value, params.mask};
                    std::erase(clean.operands, no_operand);
                }
                return clean;
            }};
}

} // namespace hexloom
