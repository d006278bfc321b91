#pragma once

// A kernel that fails the self-test is switched off alone, if the fault is its own. A fault of
// something that kernels share may strike others at other sizes, so there the path must go.

#include "host/runtime/self_test.h"
#include "targets/hexagon/protocol/paths.h"

namespace hexloom::npu {

/// Also takes the kernels that are to be switched off.
using Opener = std::function<Result<std::unique_ptr<Device>>(Paths, const KernelSet&)>;

struct TestedDevice {
    std::unique_ptr<Device> device;
    std::vector<KernelFault> switched_off;
};

/// Fails if the device cannot be opened, or if the faults are not the kernels' own.
Result<TestedDevice> open_with_working_kernels(const Opener& open, Paths paths);

} // namespace hexloom::npu
