#pragma once

#include "host/options/options.h"
#include "host/runtime/device.h"

namespace hexloom {

/// Opens the devices that the options ask for. One that cannot be opened is left out, with a log
/// line that says why.
std::vector<std::unique_ptr<Device>> open_devices(const Options& options);

/// One device made of several cores of a target. They map the same buffers, each runs its share of
/// every command's tasks, and a fence ends each stage.
Result<std::unique_ptr<Device>> make_group(std::vector<std::unique_ptr<Device>> cores,
                                           uint32_t timeout_ms);

} // namespace hexloom
