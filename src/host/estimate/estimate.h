#pragma once

// The planner's estimate of an op's time on an NPU. It is modelled, not measured: each op's terms
// give counts, and the costs of host/machine/costs.h turn those into time. `scripts/bench --npu`
// holds it against the model fed with real counts; docs/cost-model.md explains both.

#include <algorithm>

#include "host/kernels/kernel.h"
#include "host/kernels/terms.h"
#include "host/machine/costs.h"

namespace hexloom {

/// The cycles for which each resource is needed.
struct Demand {
    double memory;
    double issue;
    double stalls; ///< a worker's own time: its packets, and its loads that wait
    double matrix;

    [[nodiscard]] double cycles() const { return std::max({memory, issue, stalls, matrix}); }
};

Demand demand_of(const Executed& work, uint32_t workers, const Costs& costs);

/// What takes most of an op's time.
enum class Bound : uint8_t { Memory, Issue, Stalls, MatrixUnit, Latency };

const char* name_of(Bound bound);

struct OpEstimate {
    double seconds = 0;
    /// With memory and the unit that multiplies at their peaks, and nothing else to do.
    double roof_seconds = 0;
    double packets = 0;
    double idle_bus_seconds = 0;
    /// What it saves if the ops before it leave the bus idle for so long: its weights come early.
    double head_start_seconds = 0;
    Bound bound{};
    bool fitted = true; ///< if not, some term has no rate of its own, and the estimate is rough
};

Terms terms_of(const Op& op, const Solution& solution, const Machine& machine);

OpEstimate estimate(const Op& op, const Solution& solution, const Machine& machine,
                    const Costs& costs);

/// What the solver compares: that estimate on an NPU, and a plainer one on a host.
double cycles_of(const Op& op, const Solution& solution, const Machine& machine);

} // namespace hexloom
