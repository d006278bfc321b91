#pragma once

// The target auto: one device over the NPU and the host's cores.

#include "host/options/options.h"
#include "host/profile/device_profile.h"
#include "host/runtime/device.h"

namespace hexloom {

/// Measures the device first, unless a stored profile still fits it. An Error says why there is no
/// NPU.
Result<std::unique_ptr<Device>> open_auto(const Options& options);

/// Forgets the stored verdicts, measures the device, and stores that profile. One of the host alone
/// is not stored, since nothing is chosen by it.
Result<DeviceProfile> refresh_profile(const Options& options, bool with_npu);

/// All of a profile but its key and its verdicts. `npu` is one idle session, or null. Where there
/// is one, the host is timed in its memory.
Result<DeviceProfile> measure_profile(Device* npu, Device& host);

} // namespace hexloom
