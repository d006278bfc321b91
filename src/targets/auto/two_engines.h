#pragma once

#include "host/options/options.h"
#include "host/profile/device_profile.h"
#include "host/runtime/device.h"

namespace hexloom {

/// One device over an NPU and the host's cores, which plans by a profile that has both. If the NPU
/// would get no graph it is closed, and the host works in memory of its own.
std::unique_ptr<Device> join_engines(std::unique_ptr<Device> npu, std::unique_ptr<Device> host,
                                     const DeviceProfile& profile, const Options& options);

/// The same device with the host alone. It keeps the NPU's name, on which scripts rely.
std::unique_ptr<Device> leave_idle(std::unique_ptr<Device> npu, std::unique_ptr<Device> host);

/// The options for the second engine: all but those that size the NPU.
Options for_host_engine(Options options);

} // namespace hexloom
