// Lays out attention for a token or a few on the matrix unit:
// device/kernels/attention/hmx/decode.cpp.

#include "host/solve/decode.h"

#include <algorithm>

#include "host/kernels/hmx.h"

namespace hexloom {
namespace {

/// Of a task's KV heads as halves, in one row of the cache. Three blocks of such rows leave the
/// GEMV's ring alone, even with eight workers.
constexpr uint64_t widest_row_bytes = 2048;
constexpr uint64_t block_bytes = 128 << 10;

bool suits(const Op& op, const AttentionOp& params, const Machine& machine) {
    const auto fits = [](const View& cache) {
        return packs_into_tiles(cache) && cache.shape[0] % matrix_side == 0 &&
               cache.shape[0] * 2 <= widest_row_bytes;
    };
    const View& key = op.operands[params.key];
    return offers_matrix_unit(machine, machine.attention) && fits(key) &&
           fits(op.operands[params.value]) &&
           op.operands[params.query].shape[2] / key.shape[2] <= matrix_side &&
           (params.mask == no_operand || op.operands[params.mask].shape[2] == 1);
}

} // namespace

std::optional<Solved<AttentionTiling>> solve_decode(const Op& op, const AttentionOp& params,
                                                    const Machine& machine) {
    if (!suits(op, params, machine)) {
        return std::nullopt;
    }
    const View& query = op.operands[params.query];
    const View& key = op.operands[params.key];
    const View& value = op.operands[params.value];
    const uint64_t group = query.shape[2] / key.shape[2];
    const uint64_t head_bytes = std::max(key.shape[0], value.shape[0]) * 2;
    // KV heads go together only if they are neighbours in a row.
    const bool neighbours = key.stride[2] == row_bytes(key.type, key.shape[0]) &&
                            value.stride[2] == row_bytes(value.type, value.shape[0]);
    const uint64_t most_heads =
        neighbours ? std::min(matrix_side / group, widest_row_bytes / head_bytes) : 1;
    const uint64_t teams_per_token = ceil_div(key.shape[2], most_heads);
    const uint64_t heads = ceil_div(key.shape[2], teams_per_token);
    const uint64_t packed_row_bytes = align_up(heads * head_bytes, region_alignment);
    const uint64_t block = std::min<uint64_t>(max_decode_keys, block_bytes / packed_row_bytes /
                                                                   matrix_side * matrix_side);

    Solved<AttentionTiling> solution;
    AttentionTiling& tiling = solution.tiling;
    DecodePlan& plan = tiling.decode;
    tiling.key_block = static_cast<uint32_t>(block);
    tiling.heads_per_task = static_cast<uint32_t>(heads);
    tiling.segment_keys =
        static_cast<uint32_t>(align_up(ceil_div(key.shape[1], max_decode_segments), block));
    plan.segments = static_cast<uint32_t>(ceil_div(key.shape[1], tiling.segment_keys));
    plan.teams_per_token = static_cast<uint32_t>(ceil_div(key.shape[2], heads));
    plan.partial_bytes =
        static_cast<uint32_t>(2 * region_alignment + heads * group * value.shape[0] * 4);

    const auto row_tiles = static_cast<uint32_t>(packed_row_bytes / 2 / matrix_side);
    const auto key_tiles = static_cast<uint32_t>(block / matrix_side);
    plan.packed_at = DecodePlan::queries_at + row_tiles;
    plan.weights_at = plan.packed_at + key_tiles * row_tiles;
    plan.sums_at = plan.weights_at + key_tiles;
    plan.tiles = solution.scratch.take_tiles(plan.sums_at + std::max(2 * key_tiles, row_tiles));
    tiling.scores =
        solution.scratch.take("scores", std::max(block, key.shape[0]) * region_alignment);
    tiling.stream = solution.scratch.take_stream(machine, block, packed_row_bytes);
    if (!solution.scratch.fits(with_most_workers(machine)) || !solution.scratch.fits(machine)) {
        return std::nullopt;
    }
    solution.kernel = "narrow-matrix";
    solution.counters = query.shape[1] * query.shape[3] * plan.teams_per_token;
    solution.phases = {solution.counters * plan.segments};
    solution.workspace_bytes = solution.phases[0] * plan.partial_bytes;
    return solution;
}

} // namespace hexloom
