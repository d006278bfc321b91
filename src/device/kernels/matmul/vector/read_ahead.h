#pragma once

// Memory would be idle while workers wait at a barrier, and during the small ops between two
// matmuls. So a host's worker that waits prefetches the first weights of its own run of tasks in
// the next two matmuls. It claims nothing, and a prefetch changes no result.

#include "batch/plans/kernels.h"
#include "batch/weight_tiles.h"
#include "device/exec/kernel.h"
#include "device/exec/stream.h"

namespace hexloom::HEXLOOM_ISA {

/// Whether the command multiplies by weights whose place the task's number alone gives.
inline bool has_known_weights(const Call& call) {
    if (!has_plan<StripPlan>(KernelTable{}, call.command().code)) {
        return false;
    }
    const auto& params = call.params<MatMulParams>();
    return params.groups == 1 && params.experts == no_operand &&
           (params.home != ActivationHome::Workspace || call.phase() > 0);
}

/// What a task of such a command reads, as one row. A pair's other weight is pass 1.
inline Piece weights_of_task(const Call& call, uint32_t task, uint32_t pass) {
    const auto& params = call.params<MatMulParams>();
    const auto [part, left] = params.columns_of(task % params.column_tasks);
    const Tensor weight = call.tensor(params.parts[part + pass].weight);
    const uint32_t rows = smaller(params.task_columns, weight.shape(1) - left);
    return {weight.row(left), 1, static_cast<uint32_t>(rows * weight.stride(1))};
}

class ReadAhead {
public:
    ReadAhead(Run& run, Worker& worker) : run_(run), worker_(worker) {}

    /// Prefetches a little, for a worker that has been through command `current`. False if there is
    /// nothing more to prefetch for now.
    bool step(uint32_t current) {
        if (command_ <= current) {
            command_ = current;
            budget_ = 0;
        }
        while (budget_ == 0 || piece_.row_bytes == 0) {
            if (budget_ > 0 && pass_ < end_) {
                const uint32_t task = static_cast<uint32_t>(pass_ / passes_);
                piece_ = weights_of_task(Call(run_, worker_, command_), task, pass_++ % passes_);
            } else if (previous_ > current || !enter_next_matmul()) {
                return false;
            }
        }
        const uint32_t bytes = smaller(step_bytes, smaller(piece_.row_bytes, budget_));
        prefetch(piece_.data, 0, bytes);
        piece_.data += bytes;
        piece_.row_bytes -= bytes;
        budget_ -= bytes;
        return true;
    }

private:
    /// Few enough that the worker soon looks at the barrier again.
    static constexpr uint32_t step_bytes = 1024;
    /// Of each matmul. Two of them fill half of the smallest second-level cache.
    static constexpr uint32_t most_bytes = 128 << 10;

    bool enter_next_matmul() {
        const BatchHeader& header = *run_.batch.header;
        previous_ = command_;
        while (++command_ < header.commands) {
            const Call call(run_, worker_, command_);
            if (has_known_weights(call)) {
                const Command& command = call.command();
                const auto first_pass = [&](uint32_t owner) {
                    return (command.first_task +
                            uint64_t{start_of_run(owner, command.tasks, header.workers)}) *
                           passes_;
                };
                passes_ = call.params<MatMulParams>().paired ? 2 : 1;
                pass_ = first_pass(worker_.index);
                end_ = first_pass(worker_.index + 1);
                piece_ = {};
                budget_ = most_bytes;
                return true;
            }
        }
        previous_ = command_; // there is no other
        return false;
    }

    Run& run_;
    Worker& worker_;
    uint32_t previous_ = 0; ///< the matmul before the one at hand, which may not have run yet
    uint32_t command_ = 0;
    uint32_t passes_ = 1;
    uint64_t pass_ = 0; ///< counts through the passes of all tasks
    uint64_t end_ = 0;
    uint32_t budget_ = 0;
    Piece piece_;
};

} // namespace hexloom::HEXLOOM_ISA
