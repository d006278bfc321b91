#pragma once

#include "host/options/options.h"
#include "host/profile/device_profile.h"
#include "host/runtime/device.h"

namespace hexloom {

/// The NPU, through FastRPC, with those of its paths that pass the self-test. Session 0 is the one
/// that each program has; any other number reserves a new one. See paths.h for `verdicts`.
Result<std::unique_ptr<Device>> open_hexagon(const Options& options, uint32_t core = 0,
                                             uint32_t session = 0, Verdicts* verdicts = nullptr);

/// A hash of what a profile of the NPU depends on: its version, the system's release, FastRPC's
/// library and ours.
Result<std::string> identify_firmware(const Options& options);

/// The Hexagon build under qemu-hexagon. Each device is a child process.
Result<std::unique_ptr<Device>> open_emulator(const Options& options);

} // namespace hexloom
