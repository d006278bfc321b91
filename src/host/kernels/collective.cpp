#include "host/solve/solvers.h"

namespace hexloom {
namespace {

constexpr uint64_t exchange_task_elements = 8192;
/// Below this, a second fence costs more than the reads that sharding saves.
constexpr uint64_t least_sharded_elements = 16384;

} // namespace

// Every rank must come to the same fences and shards, so they depend on the tensor alone.
Result<Solved<AllReduceTiling>> solve_op(const Op& op, const AllReduceOp& params,
                                         const Machine& machine) {
    Solved<AllReduceTiling> solution;
    AllReduceTiling& tiling = solution.tiling;
    const View& output = op.operands[params.output];
    if ((output.type != Type::F32 && output.type != Type::F16) || !output.contiguous()) {
        return error("its tensor is not contiguous f32 or f16");
    }
    const uint64_t pieces = output.rows() * ceil_div(output.shape[0], reduce_chunk);
    if (output.bytes() > op.operands[params.mailbox].shape[0] || pieces > max_extent) {
        return error("its tensor does not fit the mailbox");
    }
    const uint64_t chunk = std::min<uint64_t>(output.shape[0], reduce_chunk);
    const uint64_t ranks = params.fence.ranks;
    tiling.pieces = static_cast<uint32_t>(pieces);
    tiling.pieces_per_task = static_cast<uint32_t>(ceil_div(exchange_task_elements, chunk));
    tiling.stream = solution.scratch.take_stream(machine, 1, row_bytes(output.type, chunk));
    tiling.sum = solution.scratch.take("sum", chunk * sizeof(float));
    tiling.operand = solution.scratch.take("operand", chunk * sizeof(float));
    // Two ranks read as much either way. Shards meet between rows, and may not share a cache line.
    const bool sharded = params.may_shard && ranks > 2 &&
                         output.elements() >= least_sharded_elements &&
                         row_bytes(output.type, output.shape[0]) % region_alignment == 0;
    tiling.sharded = sharded ? 1 : 0;
    solution.kernel = sharded ? "sharded" : "whole";
    solution.bytes_moved = (sharded ? 3 : ranks + 1) * output.bytes();

    const uint64_t tasks = ceil_div(pieces, tiling.pieces_per_task);
    const auto add = [&](ReducePhase phase, uint64_t count) {
        if (count > 0) {
            tiling.phases[solution.phases.size()] = phase;
            solution.phases.push_back(count);
        }
    };
    add(ReducePhase::Post, params.partial != no_operand ? tasks : 0);
    add(ReducePhase::Fence, 1);
    if (sharded) {
        tiling.first_shard_task = static_cast<uint32_t>(tasks * params.fence.rank / ranks);
        add(ReducePhase::Shard, tasks * (params.fence.rank + 1) / ranks - tiling.first_shard_task);
        add(ReducePhase::Fence, 1);
    }
    add(ReducePhase::Finish, tasks);
    return solution;
}

Result<Solved<SingleTask>> solve_op(const Op& /*op*/, const FenceOp& /*params*/,
                                    const Machine& /*machine*/) {
    return Solved<SingleTask>{{.kernel = "fence", .phases = {1}}};
}

} // namespace hexloom
