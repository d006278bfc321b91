#include "host/plan/choose.h"

#include <algorithm>
#include <cmath>

#include "host/estimate/estimate.h"

namespace hexloom {
namespace {

bool has_quantised_weights(const Op& op) {
    const auto* matmul = std::get_if<MatMulOp>(&op.meaning);
    return matmul != nullptr && info(op.operands[matmul->parts[0].weight].type).quantised();
}

/// Each op takes as long as reading its operands or as its multiply-adds, whichever is longer.
double seconds_on_host(const Plan& plan, const HostCosts& costs) {
    double nanoseconds = plan.stages * costs.stage_microseconds * 1e3;
    for (const PlannedOp& planned : plan.ops) {
        const Terms terms = terms_of(planned.op, planned.solution, plan.machine);
        const double workers =
            std::min({terms.workers, real(costs.workers), real(planned.solution.phases.back())});
        const double reading = std::min(costs.gemv_rate, workers * costs.core_gemv_rate);
        const double multiplying =
            (has_quantised_weights(planned.op) ? costs.gemm_rate : costs.float_gemm_rate) *
            workers / costs.workers;
        nanoseconds +=
            std::max(terms.least_bytes() / reading,
                     real(planned.solution.multiply_adds) * terms.visible_share / multiplying);
    }
    return nanoseconds / 1e9;
}

/// The buffers that find no place in the address window, if those before them keep theirs.
uint64_t buffers_beyond_window(const Plan& plan) {
    uint64_t bytes = plan.arena_bytes;
    return std::ranges::count_if(plan.graph.buffer_bytes, [&](uint64_t more) {
        return (bytes += more) > plan.machine.address_window;
    });
}

/// The model's time, corrected by how far off it was for the matmuls that were timed.
double seconds_on_npu(const Plan& plan, const EngineCosts& costs) {
    Costs chip = *plan.machine.costs;
    chip.host_microseconds.value = 0; // the program takes as long with either engine
    double correction = 0;
    for (const PlannedOp& planned : plan.ops) {
        const OpEstimate op = estimate(planned.op, planned.solution, plan.machine, chip);
        const double factor =
            op.bound == Bound::Memory ? costs.npu.gemv_factor : costs.npu.gemm_factor;
        correction += op.seconds * (factor - 1);
    }
    const double modelled = modelled_seconds(plan, chip);
    // Ops overlap, so their corrections together may take away more than the plan has.
    double seconds =
        std::max(modelled + correction,
                 modelled * std::min({costs.npu.gemv_factor, costs.npu.gemm_factor, 1.0}));
    for (const BufferRange& range : plan.overwritten) { // one core reads and writes them
        seconds += 2 * real(range.bytes) / costs.host.core_gemv_rate / 1e9;
    }
    return seconds + real(buffers_beyond_window(plan)) * chip.swap_microseconds / 1e6;
}

} // namespace

Result<Plan> choose_plan(Graph graph, const Machine& npu, const Machine& host,
                         const EngineCosts& costs, const PlanOptions& options) {
    Result<Plan> on_npu = make_plan(graph, npu, options);
    Forecast forecast;
    if (on_npu) {
        on_npu->overwritten = overwritten_inputs(graph);
        forecast.npu_seconds = seconds_on_npu(*on_npu, costs);
    }
    Result<Plan> on_host = make_plan(std::move(graph), host, options);
    if (on_host) {
        forecast.host_seconds = seconds_on_host(*on_host, costs.host);
    }
    forecast.takes_npu =
        on_npu && (std::isinf(costs.npu_allowance) ||
                   forecast.npu_seconds < costs.npu_allowance * forecast.host_seconds);
    Result<Plan> chosen = std::move(forecast.takes_npu ? on_npu : on_host);
    if (chosen) {
        chosen->forecast = forecast;
    }
    return chosen;
}

bool is_npu_outpaced(const EngineCosts& costs) {
    return costs.npu.gemv_rate * costs.npu_allowance < costs.host.core_gemv_rate &&
           costs.npu.gemm_rate * costs.npu_allowance < costs.host.gemm_rate / costs.host.workers;
}

bool is_npu_best_alone(const EngineCosts& costs) {
    const auto time_of_a_weight = [](const MatmulRates& rates) {
        const TypeInfo& type = info(Type::Q4_0);
        return 4 / rates.gemm_rate + real(type.bytes) / type.block / rates.gemv_rate;
    };
    return time_of_a_weight(costs.npu) < costs.npu_allowance * time_of_a_weight(costs.host);
}

} // namespace hexloom
