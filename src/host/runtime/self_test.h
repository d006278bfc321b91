#pragma once

// Runs each kernel's known answer through the planner and a device.

#include <functional>

#include "host/kernels/kernel.h"
#include "host/plan/plan.h"
#include "host/runtime/device.h"

namespace hexloom {

class Buffer;

/// Writes a trial's values to a buffer, runs its plan, and compares the results.
Result<> run_trial(const Trial& trial, const Plan& plan, Device& device, Buffer& buffer);

struct SelfTest {
    std::optional<Unit> only; ///< else every kernel that the device may use
    KernelSet skipped;
    std::function<void(const Plan&)> observe; ///< sees each plan before it runs
};

struct KernelFault {
    const Kernel* kernel;
    std::string symptom;

    /// Such as "in the kernel rows, a norm gave ...".
    [[nodiscard]] Error described() const;
};

struct Findings {
    KernelSet tried;
    std::vector<KernelFault> faults;
    bool device_is_lost = false; ///< to the last of those; the kernels after it were not tried
};

Result<Findings> try_kernels(Device& device, const SelfTest& test = {});

/// Names the first kernel that gives a wrong answer.
Result<> check_known_answers(Device& device, const SelfTest& test = {});

} // namespace hexloom
