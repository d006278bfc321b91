#include "batch/plans/collective.h"
#include "host/kernels/define.h"

namespace hexloom {
namespace {

constexpr uint64_t exchange_task_elements = 8192;
/// Below this, a second fence costs more than the reads that sharding saves.
constexpr uint64_t least_sharded_elements = 16384;

// Every rank must come to the same fences and shards, so they depend on the tensor alone.
Result<Solved<AllReducePlan>> solve_all_reduce(const Op& op, const AllReduceOp& params,
                                               const Machine& machine) {
    Solved<AllReducePlan> solution;
    AllReducePlan& plan = solution.plan;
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
    plan.pieces = static_cast<uint32_t>(pieces);
    plan.pieces_per_task = static_cast<uint32_t>(ceil_div(exchange_task_elements, chunk));
    plan.stream = solution.scratch.take_stream(machine, 1, row_bytes(output.type, chunk));
    plan.sum = solution.scratch.take("sum", chunk * sizeof(float));
    plan.operand = solution.scratch.take("operand", chunk * sizeof(float));
    // Two ranks read as much either way. Shards meet between rows, and may not share a cache line.
    const bool sharded = params.may_shard && ranks > 2 &&
                         output.elements() >= least_sharded_elements &&
                         row_bytes(output.type, output.shape[0]) % region_alignment == 0;
    plan.sharded = sharded ? 1 : 0;
    solution.bytes_moved = (sharded ? 3 : ranks + 1) * output.bytes();

    const uint64_t tasks = ceil_div(pieces, plan.pieces_per_task);
    const auto add = [&](ReducePhase phase, uint64_t count) {
        if (count > 0) {
            plan.phases[solution.phases.size()] = phase;
            solution.phases.push_back(count);
        }
    };
    add(ReducePhase::Post, params.partial != no_operand ? tasks : 0);
    add(ReducePhase::Fence, 1);
    if (sharded) {
        plan.first_shard_task = static_cast<uint32_t>(tasks * params.fence.rank / ranks);
        add(ReducePhase::Shard, tasks * (params.fence.rank + 1) / ranks - plan.first_shard_task);
        add(ReducePhase::Fence, 1);
    }
    add(ReducePhase::Finish, tasks);
    return solution;
}

Result<Solved<NoPlan>> solve_fence(const Op& /*op*/, const FenceOp& /*params*/,
                                   const Machine& /*machine*/) {
    return Solved<NoPlan>{{.phases = {1}}};
}

/// A rank that is alone waits for nobody.
void try_all_reduce(Trial& trial) {
    auto& reduce = trial.begin<AllReduceOp>("an all-reduce");
    const Known partial = trial.random({256, 2, 1, 1});
    const Known residual = trial.random(partial.shape);
    reduce = {.fence = {.ranks = 1,
                        .fences = trial.place(Type::I8, {sizeof(Fences), 1, 1, 1}, Use::Write)},
              .partial = partial,
              .mailbox = trial.place(Type::I8, {partial.values.size() * sizeof(float), 3, 1, 1},
                                     Use::Write),
              .output = trial.result(
                  partial.shape,
                  [&](const Shape& at) { return partial(at[0], at[1]) + residual(at[0], at[1]); }),
              .contributors = 1,
              .residual = {.op = StepOp::Add, .operand = residual}};
}

/// A result starts with all bits set, so the count of the first rank's fences goes from -1 to 0.
void try_fence(Trial& trial) {
    auto& fence = trial.begin<FenceOp>("a fence");
    const auto counts = [](const Shape& at) { return at[0] == 0 ? 0.0 : -1.0; };
    fence = {.ranks = 1,
             .fences = trial.result({sizeof(Fences) / 4, 1, 1, 1}, counts, 0, Type::I32)};
}

} // namespace

template <> Definition<AllReduceKernel> define() {
    return {"all-reduce", "Adds up several devices' shares of a tensor.", solve_all_reduce,
            on_vectors, try_all_reduce};
}

template <> Definition<FenceKernel> define() {
    return {"fence", "Waits for the other cores of a group.", solve_fence, on_vectors, try_fence};
}

} // namespace hexloom
