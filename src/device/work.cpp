#include "batch/plans/kernels.h"
#include "device/exec/claims.h"
#include "device/exec/kernel.h"
#include "device/exec/target.h"
#include "device/kernels/matmul/hvx_gemv/weight_queue.h"
#include "device/kernels/matmul/vector/read_ahead.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

bool failed(const Run& run) { return __atomic_load_n(&run.status, __ATOMIC_RELAXED) != 0; }

/// A build has the kernels only of those units that its target can have.
template <class Row> constexpr void (*entry_of())(Call&) {
    if constexpr (Row::needs == Unit::Amx ? has_amx_kernels
                                          : Row::needs == Unit::Vectors || models_npu) {
        return kernel<Row>;
    } else {
        return [](Call& call) { call.fail(Status::BadBatch); };
    }
}

template <class... Rows> void run_kernel(Table<Rows...> /*table*/, KernelCode code, Call& call) {
    static constexpr void (*kernels[])(Call&) = {entry_of<Rows>()...};
    kernels[static_cast<size_t>(code)](call);
}

/// What an NPU's worker keeps from command to command.
struct OnNpu {
    OnNpu(Run& run, Worker& worker) : weights(run, worker) {}

    WeightQueue* begin(uint32_t /*command*/) { return &weights; }
    static bool read_ahead(uint32_t /*command*/) { return false; }

    WeightQueue weights;
};

/// The same on a host.
struct OnHost {
    OnHost(Run& run, Worker& worker) : claims(run, worker.index), weights(run, worker) {}

    Claims* begin(uint32_t command) {
        claims.begin(command);
        return &claims;
    }
    bool read_ahead(uint32_t command) { return weights.step(command); }

    Claims claims;
    ReadAhead weights;
};

/// Returns the number of tasks that this worker did.
template <class State>
uint32_t run_command(Run& run, Worker& worker, uint32_t index, State& state) {
    Call call(run, worker, index, state.begin(index));
    const uint64_t start = run.times != nullptr ? run.platform->nanoseconds() : 0;
    run_kernel(KernelTable{}, run.batch.commands[index].code, call);
    if (run.times != nullptr && call.claimed() > 0) {
        const size_t slot = size_t{index} * run.batch.header->workers + worker.index;
        run.times[slot] = {start, run.platform->nanoseconds()};
    }
    return call.claimed();
}

template <class State> HEXLOOM_INLINE void run_stages(Run& run, Worker& worker) {
    const BatchHeader& header = *run.batch.header;
    uint32_t* finished = run.counters + counter_row(header) * header.workers;
    State state(run, worker);
    uint32_t stage_tasks = 0;
    uint32_t mine = 0;
    for (uint32_t index = 0; index < header.commands; ++index) {
        const Command& command = run.batch.commands[index];
        stage_tasks += command.tasks;
        mine += run_command(run, worker, index, state);
        if (models_npu && command.barrier_after != 0 && mine > 0) { // a host's Claims count them
            __atomic_fetch_add(finished + index, mine, __ATOMIC_RELEASE);
        }
        // Only now, so that the others need not wait for the answer.
        if (worker.index == 0 && run.aborted != nullptr && run.aborted(run.abort_context)) {
            Call(run, worker, index).fail(Status::Aborted);
        }
        if (command.barrier_after == 0) {
            continue;
        }
        for (uint32_t spins = 0;
             __atomic_load_n(finished + index, __ATOMIC_ACQUIRE) != stage_tasks && !failed(run);) {
            if (!state.read_ahead(index)) {
                run.platform->relax(spins++);
            }
        }
        if (failed(run)) {
            return;
        }
        stage_tasks = 0;
        mine = 0;
    }
}

} // namespace

#ifndef HEXLOOM_SCRATCHPAD
bool Call::next_on_host(uint32_t& task) {
    if (run_.platform->between_tasks != nullptr) {
        run_.platform->between_tasks();
    }
    const bool found = claims_->next(task);
    claimed_ += found ? 1 : 0;
    return found;
}
#endif

void work(Run& run, Worker& worker) {
    if constexpr (models_npu) {
        run_stages<OnNpu>(run, worker);
    } else {
        run_stages<OnHost>(run, worker);
    }
}

} // namespace hexloom::HEXLOOM_ISA
