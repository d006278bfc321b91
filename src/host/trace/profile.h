#pragma once

// The log lines of the options VERBOSE and PROFILE.

#include "host/plan/plan.h"
#include "host/trace/batch_details.h"

namespace hexloom {

struct BatchTimes {
    std::vector<uint64_t> busy; ///< Submission::times
    BatchDetails details;
};

/// For each batch of a plan.
using PlanTimes = std::vector<BatchTimes>;

/// A worker's time on one phase of an op, in nanoseconds.
struct Busy {
    OpId op;
    uint32_t worker;
    uint64_t start;
    uint64_t end;
};

std::vector<Busy> busy_times(const Plan& plan, const PlanTimes& times);

void log_plan(const std::string& device, const Plan& plan);
void log_profile(const std::string& device, const Plan& plan, const PlanTimes& times);

} // namespace hexloom
