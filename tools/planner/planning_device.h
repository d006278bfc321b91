#pragma once

#include "host/options/options.h"
#include "host/runtime/device.h"
#include "swaps.h"

namespace hexloom::tools {

/// A device that only plans: it has the Machine of a Hexagon version, such as "v73", or
/// of "host", and memory that costs nothing until it is touched. It runs no batch, but
/// shows each to `swaps`.
Result<std::unique_ptr<Device>> open_planning_device(const std::string& machine,
                                                     const Options& options, SwapCounter& swaps);

/// The same for the target auto on the device of a profile, which is given as JSON.
Result<std::unique_ptr<Device>> open_profiled_device(std::string_view json, const Options& options,
                                                     SwapCounter& swaps);

} // namespace hexloom::tools
