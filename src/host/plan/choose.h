#pragma once

// A device with two engines plans each graph for both, and keeps the plan that its profile says is
// faster. No graph is split between them: they read the same memory, and together get hardly more
// of it than one.

#include "host/machine/engine_costs.h"
#include "host/plan/plan.h"

namespace hexloom {

/// The plan has a Forecast. It is the host's if the NPU cannot run the graph.
Result<Plan> choose_plan(Graph graph, const Machine& npu, const Machine& host,
                         const EngineCosts& costs, const PlanOptions& options);

/// Whether even one core of the host is faster, for one token and for many.
bool is_npu_outpaced(const EngineCosts& costs);

/// Whether the NPU is the one to take all graphs, for prompts four times as long as their answers.
bool is_npu_best_alone(const EngineCosts& costs);

} // namespace hexloom
