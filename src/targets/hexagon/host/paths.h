#pragma once

// No optional path has run on a chip of ours. So each has a switch, and must give known answers on
// the user's chip before it is used.
//
// To add one: a member of Paths, a row in paths.cpp, an option, and a self-test case that takes it.
// The device reads its session's paths from `setup` (device/setup.h); the planner learns of them in
// Session::start.

#include "host/options/options.h"
#include "host/profile/device_profile.h"
#include "host/runtime/self_test.h"
#include "targets/hexagon/protocol/paths.h"

namespace hexloom::npu {

/// Those that no option switches off, within `available`.
Paths wanted_paths(const Options& options, Paths available);

/// Such as ", qfloat, DMA".
std::string list_of(Paths paths);

inline constexpr Paths all_paths{true, true, true, true, true};

/// Also takes the kernels that are to be switched off.
using Opener = std::function<Result<std::unique_ptr<Device>>(Paths, const KernelSet&)>;

struct TestedDevice {
    std::unique_ptr<Device> device; ///< null if one was lost
    Findings found;
};

/// A kernel that fails the self-test is switched off alone, if the fault is its own. A fault of
/// something that kernels share may strike others at other sizes, so there the path must go: this
/// then fails, as it does if the device cannot be opened.
Result<TestedDevice> open_with_working_kernels(const Opener& open, Paths paths);

/// Opens a device with those of the wanted paths, and those kernels, that pass the self-test. Each
/// that does not gets a log line. What `verdicts` lists is not tried, and what fails is added.
Result<std::unique_ptr<Device>> open_with_working_paths(const Opener& open, Paths wanted,
                                                        Verdicts* verdicts = nullptr);

} // namespace hexloom::npu
