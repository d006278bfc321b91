#pragma once

#include <functional>

#include "host/plan/plan.h"
#include "host/runtime/device.h"

namespace hexloom::npu {

/// Runs small graphs through the planner and the real kernels, and compares their results with sums
/// in double precision. `observe` sees each plan before it runs.
Result<> check_known_answers(Device& device, const std::function<void(const Plan&)>& observe = {});

/// The same for a host's instruction set: for AMX if the device has it on, else for the vector
/// kernels. It is brief enough for the start of every program.
Result<> check_host_answers(Device& device);

} // namespace hexloom::npu
