#pragma once

#include "host/profile/device_profile.h"
#include "host/runtime/device.h"

namespace hexloom {

/// All of a profile but its key and its verdicts. `npu` is one idle session, or null. Where there
/// is one, the host is timed in its memory.
Result<DeviceProfile> measure_profile(Device* npu, Device& host);

} // namespace hexloom
