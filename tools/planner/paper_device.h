#pragma once

#include "host/runtime/device.h"
#include "host/support/options.h"

namespace hexloom::tools {

/// A device that exists only on paper: it has the Machine of a Hexagon version, such as "v73", or
/// of "host", and memory that costs nothing until it is touched. It runs no batch.
Result<std::unique_ptr<Device>> open_paper_device(const std::string& machine,
                                                  const Options& options);

} // namespace hexloom::tools
