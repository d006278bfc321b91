#pragma once

#include <nlohmann/json.hpp>

#include "host/estimate/estimate.h"
#include "host/plan/plan.h"

namespace hexloom::tools {

using Json = nlohmann::ordered_json;

/// Adds up the estimates of one graph's plans.
class ModelledTime {
public:
    explicit ModelledTime(const Costs& costs) : costs_(costs) {}

    [[nodiscard]] Json of_op(const PlannedOp& planned, const Machine& machine) const;
    void add(const Plan& plan);
    [[nodiscard]] Json summary(uint64_t swaps) const;

private:
    Costs costs_;
    double seconds_ = 0;
    double seconds_with_quick_loads_ = 0;
    double roof_seconds_ = 0;
};

} // namespace hexloom::tools
