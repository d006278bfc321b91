#include "host/plan/plan.h"

#include <algorithm>

namespace hexloom {
namespace {

/// Within each stage. Weights are fetched in the order of the ops, and those of a shared expert can
/// arrive while the router still runs.
void put_experts_last(std::vector<PlannedOp>& ops) {
    for (size_t i = 1; i < ops.size(); ++i) {
        const auto* earlier = std::get_if<MatMulOp>(&ops[i - 1].op.meaning);
        const auto* later = std::get_if<MatMulOp>(&ops[i].op.meaning);
        if (earlier != nullptr && later != nullptr && earlier->experts != no_operand &&
            later->experts == no_operand && ops[i - 1].stage == ops[i].last_stage()) {
            std::swap(ops[i - 1], ops[i]);
        }
    }
}

} // namespace

void schedule(Plan& plan) {
    auto open = plan.ops.begin(); // the first op that has work in the last stage
    uint32_t stage = 0;
    for (auto next = plan.ops.begin(); next != plan.ops.end(); ++next) {
        const auto in_the_way = [&](const PlannedOp& other) {
            return other.solution.shares_scratch || next->solution.shares_scratch ||
                   plan.graph.conflict(other.op, next->op);
        };
        if (next - open == lookahead || std::any_of(open, next, in_the_way)) {
            ++stage;
            open = next;
        }
        next->stage = stage;
        if (next->last_stage() != stage) {
            stage = next->last_stage();
            open = next;
        }
    }
    plan.stages = plan.ops.empty() ? 0 : stage + 1;
    if (plan.machine.dma) {
        put_experts_last(plan.ops);
    }
}

Result<Plan> make_plan(Graph graph, const Machine& machine, const PlanOptions& options) {
    if (graph.ops.size() > max_ops) {
        return error("a graph may have at most {} ops", max_ops);
    }
    Plan plan{.machine = machine};
    reorder(graph);
    plan.attempts = fuse(graph, machine, options.fusions);
    const bool lays_out = machine.hvx && options.layouts && options.fusions != 0;
    if (lays_out) {
        share_angles(graph, machine);
    }
    plan.ops.reserve(graph.ops.size());
    for (Op& op : graph.ops) {
        Solution solution = HEXLOOM_TRY(solve(op, machine));
        const bool spills = !solution.scratch.fits(machine);
        plan.ops.push_back(
            {.op = std::move(op), .solution = std::move(solution), .spills = spills});
    }
    graph.ops = {};
    plan.graph = std::move(graph);
    if (lays_out) {
        choose_layouts(plan);
    }
    schedule(plan);
    place(plan);
    if (!machine.coherent_caches) {
        mark_clean_caches(plan);
    }
    HEXLOOM_TRY(encode(plan, options.batch_ops));
    return plan;
}

} // namespace hexloom
