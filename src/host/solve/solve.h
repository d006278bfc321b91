#pragma once

// The solver is a pure function of an op and a Machine. It asks each of the op's kernels for a plan
// and a cost, takes the cheapest, and refuses what none can run.

#include "host/kernels/kernel.h"

namespace hexloom {

/// An Error is a refusal, which names the op and the reason.
Result<Solution> solve(const Op& op, const Machine& machine);

/// How the op is cut into tasks, in words.
std::string describe_tiling(const Solution& solution);

} // namespace hexloom
