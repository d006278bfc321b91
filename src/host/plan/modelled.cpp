#include <algorithm>

#include "host/estimate/estimate.h"
#include "host/plan/plan.h"

namespace hexloom {

double modelled_seconds(const Plan& plan, const Costs& costs) {
    double seconds = 0;
    double idle = 0; // since the last matmul
    double roof = 0;
    // Ops of one stage run side by side, if their tasks leave issue slots free.
    struct {
        uint32_t number = UINT32_MAX;
        double longest = 0;
        double issuing = 0;
        [[nodiscard]] double seconds() const { return std::max(longest, issuing); }
    } stage;
    for (const PlannedOp& planned : plan.ops) {
        const OpEstimate op = estimate(planned.op, planned.solution, plan.machine, costs);
        if (planned.stage != stage.number) {
            stage = {planned.stage};
        }
        const double earlier = stage.seconds();
        const auto tasks = static_cast<double>(planned.solution.phases.back());
        stage.longest = std::max(stage.longest, op.seconds);
        stage.issuing +=
            op.seconds * std::min(1.0, tasks * costs.core_cycles / costs.thread_cycles);
        const double hidden = op.seconds - (stage.seconds() - earlier);
        seconds += op.seconds - hidden - std::min(idle, op.head_start_seconds);
        idle = std::max(0.0, op.idle_bus_seconds - hidden) + (planned.op.is<MatMulOp>() ? 0 : idle);
        roof += op.roof_seconds;
    }
    // For each batch the caller wakes each worker, the last of them wakes the caller, and that
    // flushes the cache.
    const double batch = (2 * costs.wake_microseconds + costs.flush_microseconds) / 1e6 +
                         costs.seconds((plan.machine.workers + 4) * costs.system_call_cycles);
    const double call =
        (costs.call_microseconds + costs.host_microseconds + costs.flush_microseconds) / 1e6 +
        real(plan.batches.size()) * batch;
    return plan.ops.empty() ? 0 : std::max(seconds, roof) + call;
}

} // namespace hexloom
