#include <algorithm>

#include "host/kernels/hmx.h"
#include "host/solve/decode.h"
#include "host/solve/solvers.h"

namespace hexloom {
namespace {

// Whatever shapes the order of a sum depends on the op alone, never on the workers or the budget.
constexpr uint32_t least_segment_keys = 256;
constexpr uint32_t most_segments = 64;
/// On a host it depends only on the width of a head, and is the same for both kernels.
constexpr uint32_t host_segment_keys = slot_period;
uint32_t key_block_for(const AttentionTiling& tiling) {
    return tiling.pitch <= 160 ? max_ranked_block : max_ranked_block / 2;
}
constexpr uint32_t one_segment = 1U << 31;

struct Operands {
    const View& query;
    const View& key;
    const View& value;
    bool ranked;
    uint64_t group = query.shape[2] / key.shape[2];

    /// Of one query. A window's slots may start anywhere in the first.
    [[nodiscard]] uint64_t most_segments(const AttentionTiling& tiling) const {
        const bool straddles = ranked && tiling.segment_keys != one_segment;
        return ceil_div(key.shape[1], tiling.segment_keys) + (straddles ? 1 : 0);
    }
};

Result<> check(const Op& op, const AttentionOp& params, const Operands& in) {
    if (in.query.type != Type::F32 || !in.query.dense_rows() ||
        !op.operands[params.output].dense_rows()) {
        return error("its queries or results are not rows of f32");
    }
    for (const View* cache : {&in.key, &in.value}) {
        if ((!is_float(cache->type) && !info(cache->type).quantised()) || !cache->dense_rows()) {
            return error("its cache is transposed, or not of a float or quantised type");
        }
    }
    if (in.key.shape[2] != in.value.shape[2]) {
        return error("keys and values have different numbers of heads");
    }
    if (params.mask != no_operand &&
        (op.operands[params.mask].type != Type::F16 || !op.operands[params.mask].dense_rows())) {
        return error("its mask is not rows of f16");
    }
    return Done{};
}

void take_cache_regions(const Operands& in, const Machine& machine, bool expands,
                        AttentionTiling& tiling, ScratchLayout& scratch) {
    const uint64_t widest = std::max(row_bytes(in.key.type, in.key.shape[0]),
                                     row_bytes(in.value.type, in.value.shape[0]));
    tiling.stream = scratch.take_stream(machine, tiling.key_block, widest);
    tiling.expanded =
        scratch.take("expanded", expands ? uint64_t{tiling.key_block} * tiling.pitch * 4 : 0);
}

/// `matrix_keys` is the key block on the matrix unit, or zero.
void solve_wide(const Operands& in, const Machine& machine, uint32_t matrix_keys,
                Solved<AttentionTiling>& solution) {
    AttentionTiling& tiling = solution.tiling;
    const uint64_t queries = in.query.shape[1] * in.group;
    solution.kernel = matrix_keys != 0 ? "wide-matrix" : "wide";
    // Segments keep a sum over many keys from drifting. The matrix unit's blocks are summed apart.
    tiling.segment_keys = matrix_keys != 0 ? one_segment : host_segment_keys;
    tiling.key_block = key_block_for(tiling);
    tiling.key_block = matrix_keys != 0 ? matrix_keys : tiling.key_block;
    for (tiling.query_block = max_query_block;; tiling.query_block /= 2) {
        ScratchLayout& scratch = solution.scratch = {};
        const uint64_t row =
            std::min<uint64_t>(tiling.query_block, align_up(queries, query_granule)) * 4;
        tiling.queries = scratch.take("queries", in.key.shape[0] * row);
        tiling.outputs = scratch.take("outputs", in.value.shape[0] * row);
        const bool merges = in.most_segments(tiling) > 1;
        tiling.merged = scratch.take("merged", merges ? in.value.shape[0] * row : 0);
        tiling.statistics = scratch.take("statistics", 6 * row);
        tiling.scores = scratch.take("scores", tiling.key_block * row);
        tiling.bias = scratch.take("mask", uint64_t{tiling.key_block} * query_granule * 4);
        take_cache_regions(in, machine, true, tiling, scratch);
        if (matrix_keys != 0) {
            tiling.matrix =
                take_matrix_region(scratch, std::max<uint64_t>(matrix_keys, in.value.shape[0]),
                                   std::max<uint64_t>(matrix_keys, in.key.shape[0]));
        }
        const uint64_t blocks = ceil_div(queries, tiling.query_block);
        solution.phases = {blocks * in.key.shape[2] * in.query.shape[3]};
        solution.bytes_moved = (blocks - 1) * (in.key.bytes() + in.value.bytes());
        const bool enough_tasks = solution.phases[0] >= uint64_t{4} * machine.workers;
        if ((scratch.fits(machine) && enough_tasks) || tiling.query_block == query_granule) {
            return;
        }
    }
}

uint32_t matrix_keys_for(const Op& op, const Operands& in, const Machine& machine,
                         Solved<AttentionTiling> trial) {
    for (const uint32_t keys : matrix_key_blocks(op, op.as<AttentionOp>(), machine)) {
        solve_wide(in, with_most_workers(machine), keys, trial);
        if (trial.scratch.fits(with_most_workers(machine))) {
            return keys;
        }
    }
    return 0;
}

/// Whether the tiled kernel knows all that the op asks for.
bool suits_tiles(const Op& op, const AttentionOp& params, const Operands& in) {
    const View* mask = params.mask != no_operand ? &op.operands[params.mask] : nullptr;
    return params.softcap == 0 && params.max_bias == 0 && packs_into_tiles(in.key) &&
           packs_into_tiles(in.value) &&
           (mask == nullptr || (mask->shape[2] == 1 && mask->shape[1] >= in.query.shape[1]));
}

bool takes_int8(const Operands& in, const Machine& machine) {
    return machine.attention >= Ceiling::SomeIntegers &&
           machine.matrix_unit_for(Type::I8) != nullptr && in.key.type == Type::Q8_0 &&
           in.value.type == Type::Q8_0;
}

TiledAttentionPlan lay_out_tiles(const Operands& in, bool int8, uint64_t queries, uint64_t keys,
                                 ScratchLayout& scratch) {
    queries = align_up(queries, left_rows(int8 ? TileFormat::Bytes : TileFormat::Halves));
    const auto tiles = [](uint64_t width) {
        return static_cast<uint32_t>(2 * ceil_div(width, key_granule));
    };
    TiledAttentionPlan plan{.rows = static_cast<uint32_t>(queries / matrix_side),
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
bool solve_tiled(const Operands& in, const Machine& machine, uint32_t matrix_keys, bool int8,
                 Solved<AttentionTiling>& solution) {
    const Machine tightest = with_most_workers(machine);
    solve_wide(in, tightest, matrix_keys, solution);
    const uint64_t queries = std::min<uint64_t>(
        solution.tiling.query_block, align_up(in.query.shape[1] * in.group, query_granule));
    for (uint64_t most = max_tiled_key_block; most >= key_granule; most /= 2) {
        ScratchLayout own;
        const TiledAttentionPlan plan = lay_out_tiles(
            in, int8, queries, std::min(most, align_up(in.key.shape[1], key_granule)), own);
        if (own.fits(tightest)) {
            solution.kernel = int8 ? "tiled-int8-matrix" : "tiled-matrix";
            solution.tiling.tiled = plan;
            solution.scratch.take("tiled kernel",
                                  own.bytes() - std::min(own.bytes(), solution.scratch.bytes()));
            return true;
        }
    }
    return false;
}

void solve_narrow(const Operands& in, const Machine& machine, Solved<AttentionTiling>& solution) {
    AttentionTiling& tiling = solution.tiling;
    const uint64_t keys = in.key.shape[1];
    const uint64_t tokens = in.query.shape[1] * in.query.shape[3];
    solution.kernel = "narrow";
    if (!machine.dma) {
        tiling.segment_keys = host_segment_keys;
    } else if (machine.batch_invariant) { // in qfloat, even merging an empty segment rounds
        tiling.segment_keys = one_segment;
    } else {
        tiling.segment_keys =
            static_cast<uint32_t>(align_up(ceil_div(keys, most_segments), least_segment_keys));
    }
    const uint64_t segments = ceil_div(keys, tiling.segment_keys);
    const uint64_t saved = in.most_segments(tiling);
    const auto expands = [&](const View& cache) {
        return cache.type != Type::F16 || cache.shape[0] % (machine.vector_bytes / 4) != 0;
    };
    const bool expanded = expands(in.key) || expands(in.value);
    tiling.all_heads = machine.dma || expanded ? 0 : 1;
    tiling.key_block = machine.dma ? 32 : key_block_for(tiling);
    // The more heads a task has, the longer the runs of memory that it reads.
    for (uint64_t heads = in.key.shape[2];; heads = ceil_div(heads, 2)) {
        ScratchLayout& scratch = solution.scratch = {};
        const uint64_t queries = heads * in.group;
        tiling.heads_per_task = static_cast<uint32_t>(heads);
        tiling.queries = scratch.take("queries", queries * tiling.pitch * 4);
        tiling.outputs = scratch.take("outputs", queries * tiling.pitch * 4);
        tiling.scores = scratch.take("scores", queries * align_up(tiling.key_block, 32) * 4);
        tiling.bias = scratch.take("mask", uint64_t{tiling.key_block} * 4);
        take_cache_regions(in, machine, expanded, tiling, scratch);
        const uint64_t teams = tokens * ceil_div(in.key.shape[2], heads);
        solution.phases = {teams * segments};
        solution.counters = saved > 1 ? teams : 0;
        const bool enough_tasks = solution.phases[0] >= uint64_t{2} * machine.workers;
        if ((scratch.fits(machine) && enough_tasks) || heads == 1) {
            break;
        }
    }
    solution.workspace_bytes = saved > 1 ? in.query.rows() * saved * tiling.pitch * 4 : 0;
}

} // namespace

Result<Solved<AttentionTiling>> solve_op(const Op& op, const AttentionOp& params,
                                         const Machine& machine) {
    Solved<AttentionTiling> solution;
    AttentionTiling& tiling = solution.tiling;
    const Operands in{op.operands[params.query], op.operands[params.key], op.operands[params.value],
                      params.ranks != no_operand};
    if (machine.attention == Ceiling::Refuse) {
        return error("FA_SELECT is 0");
    }
    if (const Result<> fine = check(op, params, in); !fine) {
        return fine.error();
    }
    // One more vector than a head needs: it spreads rows over cache sets, and has room for a
    // query's statistics.
    tiling.pitch =
        static_cast<uint32_t>(align_up(std::max(in.key.shape[0], in.value.shape[0]), 32) +
                              std::max(16U, machine.vector_bytes / 4));
    const bool many = in.query.shape[1] >= 4 && in.query.shape[1] * in.group >= 12;
    tiling.wide = many && !machine.keeps_to_one_kernel() ? 1 : 0;
    if (tiling.wide != 0) {
        const uint32_t matrix_keys = matrix_keys_for(op, in, machine, solution);
        if (matrix_keys == 0 || !suits_tiles(op, params, in) ||
            !solve_tiled(in, machine, matrix_keys, takes_int8(in, machine), solution)) {
            solve_wide(in, machine, matrix_keys, solution);
        }
    } else if (std::optional<Solved<AttentionTiling>> decode = solve_decode(op, params, machine)) {
        solution = std::move(*decode);
    } else {
        solve_narrow(in, machine, solution);
    }
    solution.multiply_adds =
        in.query.rows() * in.key.shape[1] * (in.key.shape[0] + in.value.shape[0]);
    if (machine.split_attention) {
        solution.split = {.team = solution.counters > 0 ? solution.phases.back() / solution.counters
                                                        : 1};
    }
    return solution;
}

Result<Solved<RankKeysTiling>> solve_op(const Op& op, const RankKeysOp& params,
                                        const Machine& /*machine*/) {
    Solved<RankKeysTiling> solution{{.kernel = "rank-keys", .phases = {1}}};
    solution.workspace_bytes =
        op.operands[params.mask].shape[0] * solution.tiling.arrays * sizeof(uint32_t);
    return solution;
}

std::string describe_tasks(const AttentionTiling& tiling) {
    return text(", keys in blocks of {}",
                tiling.tiled.used() ? tiling.tiled.block * matrix_side : tiling.key_block);
}

} // namespace hexloom
