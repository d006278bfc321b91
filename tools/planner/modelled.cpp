#include "modelled.h"

#include "host/estimate/estimate.h"

namespace hexloom::tools {
namespace {

/// One comment is the source of the 40 cycles, so results are given for this latency too.
constexpr double quick_load_cycles = 10;

} // namespace

Json ModelledTime::of_op(const PlannedOp& planned, const Machine& machine) const {
    const OpEstimate op = estimate(planned.op, planned.solution, machine, costs_);
    Json terms = Json::object();
    Json assumed = Json::object();
    for (const Term& term : terms_of(planned.op, planned.solution, machine).list) {
        const std::string name =
            text("{}/{}/{}", planned.solution.kernel->name, term.of, term.unit);
        terms[name] = terms.value(name, 0.0) + term.amount;
        assumed[name] = term.assumed.packets;
    }
    return {{"seconds", op.seconds},
            {"bound", name_of(op.bound)},
            {"share_of_roof", op.roof_seconds / op.seconds},
            {"packets", op.packets},
            {"fitted", op.fitted},
            {"terms", terms},
            {"assumed_packets", assumed}};
}

void ModelledTime::add(const Plan& plan) {
    Costs quick = costs_;
    quick.vtcm_scalar_cycles.value = quick_load_cycles;
    seconds_ += modelled_seconds(plan, costs_);
    seconds_with_quick_loads_ += modelled_seconds(plan, quick);
    for (const PlannedOp& planned : plan.ops) {
        roof_seconds_ += estimate(planned.op, planned.solution, plan.machine, costs_).roof_seconds;
    }
}

Json ModelledTime::summary(uint64_t swaps) const {
    const double swapping = real(swaps) * costs_.swap_microseconds / 1e6;
    Json table = Json::object();
    for (const auto& [name, member] : named_costs) {
        const Cost& cost = costs_.*member;
        table[name] = {{"value", cost.value},
                       {"assumed", cost.assumed()},
                       {"source", cost_sources[static_cast<size_t>(cost.source)]}};
    }
    return {{"seconds", seconds_ + swapping},
            {"seconds_at_10_cycles", seconds_with_quick_loads_ + swapping},
            {"roof_seconds", roof_seconds_},
            {"costs", table}};
}

} // namespace hexloom::tools
