#include "host/estimate/estimate.h"

#include <algorithm>
#include <string_view>

#include "host/estimate/demand.h"
#include "host/estimate/terms.h"

namespace hexloom {
namespace {

struct TermRate {
    std::string_view term;
    Executed each;
};

constexpr TermRate term_rates[] = {
#include "host/estimate/rates.inc"
};

/// A term that was not fitted borrows from those with the same unit, and best from those of the
/// same weight type or of the same kernel. Returns false then.
bool add_term(const Term& term, Executed& total) {
    const std::string_view name = term.name;
    const std::string_view kernel = name.substr(0, name.find('/') + 1);
    const auto likeness = [&](const TermRate& rate) {
        if (!rate.term.ends_with(name.substr(name.rfind('/')))) {
            return rate.term == "rows/vector" ? 1 : 0;
        }
        return 2 + (rate.term.starts_with(kernel) ? 2 : 0) +
               (rate.term.substr(rate.term.find('/') + 1) == name.substr(kernel.size()) ? 1 : 0);
    };
    const TermRate& nearest = *std::ranges::max_element(term_rates, {}, likeness);
    total.add(nearest.each, term.amount);
    return nearest.term == name;
}

double roof_cycles(const PlannedOp& planned, const Executed& work, const Costs& costs) {
    constexpr double product = 32 * 32 * 32;
    constexpr double dot_product_instruction = 128;
    const double cycles_each = work.byte_products > 0   ? costs.wide_product_cycles / product
                               : work.half_products > 0 ? costs.half_product_cycles / product
                                                        : costs.thread_cycles / costs.vector_units /
                                                              2 / dot_product_instruction;
    const LeastWork least = least_work(planned);
    return std::max(costs.cycles_to_move(least.bytes, costs.dma_rate),
                    least.multiply_adds * cycles_each);
}

/// The share of an op's bytes that the workers have in hand at once. For that share, moving and
/// computing follow each other, and so do a GEMM's vector work and its products.
double share_in_hand(const PlannedOp& planned, const Executed& work, double workers) {
    const auto* matmul = std::get_if<MatMulTiling>(&planned.solution.tiling);
    const double of_tasks = workers / static_cast<double>(planned.solution.phases.back());
    if (matmul != nullptr && matmul->gemm.used()) {
        const uint32_t runs = matmul->gemm.chunks * (planned.op.as<MatMulOp>().paired ? 2 : 1);
        return std::min(1.0, of_tasks) / runs;
    }
    if (matmul == nullptr || !matmul->gemv.used()) {
        return std::min(1.0, of_tasks);
    }
    return std::min({1.0, of_tasks, matmul->gemv.spare.bytes * workers / (work.direct_bytes + 1)});
}

/// The same for the activations that a GEMM packs.
double packing_in_hand(const PlannedOp& planned, double workers) {
    const auto* matmul = std::get_if<MatMulTiling>(&planned.solution.tiling);
    if (matmul == nullptr || !matmul->gemm.used()) {
        return 0;
    }
    const GemmPlan& plan = matmul->gemm;
    return std::min(1.0, workers * gemm_pack_slots /
                             (1.0 * plan.round_rows * plan.panel_tokens() * plan.chunks));
}

} // namespace

const char* name_of(Bound bound) {
    constexpr const char* names[] = {"memory", "issue slots", "stalls", "the matrix unit",
                                     "latency"};
    return names[static_cast<size_t>(bound)];
}

OpEstimate estimate(const PlannedOp& planned, const Machine& machine, const Costs& costs) {
    OpEstimate result;
    Executed serial{};
    Executed streamed{};
    for (const Term& term : terms_of(planned, machine)) {
        result.fitted &= add_term(term, term.serial ? serial : streamed);
    }
    const std::vector<uint64_t>& phases = planned.solution.phases;
    const Demand before = demand_of(serial, machine.workers, costs);
    const Demand during = demand_of(
        streamed, static_cast<uint32_t>(std::clamp<uint64_t>(phases.back(), 1, machine.workers)),
        costs);
    const double latency =
        static_cast<double>(phases.size()) * costs.dma_start_nanoseconds * costs.gigahertz;
    const double roof = roof_cycles(planned, streamed, costs);
    const double setup =
        latency + before.cycles() +
        packing_in_hand(planned, machine.workers) * std::min(before.memory, before.issue);
    // A GEMV's queue fills during its own prologue, and before that during earlier ops.
    const auto* matmul = std::get_if<MatMulTiling>(&planned.solution.tiling);
    const double queued = matmul != nullptr ? 1.0 * matmul->gemv.queue_bytes * machine.workers : 0;
    const double slack = during.memory - std::max({during.issue, during.stalls, during.matrix});
    const double early = std::clamp(slack, 0.0, costs.cycles_to_move(queued, costs.dma_rate));
    const double vector = std::max(during.issue, during.stalls);
    const double overlapped = matmul != nullptr && matmul->gemm.used()
                                  ? during.memory + vector + during.matrix - during.cycles()
                                  : std::min(during.memory, std::max(vector, during.matrix));
    const double tail = share_in_hand(planned, streamed, machine.workers) * overlapped;
    const double cycles = setup + during.cycles() + tail - std::min(setup, early);
    const double needs[] = {before.memory + during.memory, before.issue + during.issue,
                            before.stalls + during.stalls, during.matrix, latency};
    result.bound =
        cycles < roof ? Bound::Memory : static_cast<Bound>(std::ranges::max_element(needs) - needs);
    result.seconds = costs.seconds(std::max(cycles, roof));
    result.roof_seconds = costs.seconds(roof);
    result.packets = serial.packets + streamed.packets;
    result.idle_bus_seconds = std::max(0.0, result.seconds - costs.seconds(needs[0]));
    const bool weights_are_known =
        matmul != nullptr && planned.op.as<MatMulOp>().experts == no_operand;
    result.head_start_seconds = weights_are_known ? costs.seconds(std::max(0.0, early - setup)) : 0;
    return result;
}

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
        const OpEstimate op = estimate(planned, plan.machine, costs);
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
    // The caller wakes each worker, and the last of them wakes the caller.
    const double call = (costs.call_microseconds + 2 * costs.wake_microseconds) / 1e6 +
                        costs.seconds((plan.machine.workers + 4) * costs.system_call_cycles);
    return plan.ops.empty() ? 0 : std::max(seconds, roof) + call;
}

} // namespace hexloom
