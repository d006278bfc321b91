#pragma once

// Runs each kernel's known answer through the planner and a device.

#include <functional>

#include "host/plan/plan.h"
#include "host/runtime/device.h"

namespace hexloom {

class Buffer;

/// Writes a trial's values to a buffer.
void load_trial(const Trial& trial, Buffer& buffer);

/// Does that, runs its plan, and compares the results.
Result<> run_trial(const Trial& trial, const Plan& plan, Device& device, Buffer& buffer);

struct SelfTest {
    std::optional<Unit> only;                 ///< else every kernel that the device may use
    std::function<void(const Plan&)> observe; ///< sees each plan before it runs
};

/// Stops at the first kernel that gives a wrong answer, and names it.
Result<> check_known_answers(Device& device, const SelfTest& test = {});

} // namespace hexloom
