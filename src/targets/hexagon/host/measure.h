#pragma once

// The constants of the cost model, measured on the chip at hand.

#include <functional>
#include <vector>

#include "host/machine/costs.h"
#include "host/runtime/device.h"

namespace hexloom::npu {

struct Measurement {
    const char* name; ///< that of its member of Costs
    const char* meaning;
    const char* unit;
    Cost Costs::* member;
    double value;
};

struct Measurements {
    uint32_t version; ///< of Hexagon
    std::vector<Measurement> rows;
};

/// Leaves out what needs a path that is off. Takes about a tenth of a second, and calls `progress`
/// with the meaning of each row before it is measured. The device must be one idle session of the
/// target hexagon or emulator; under emulation the figures say nothing about a chip.
Result<Measurements> measure(Device& device,
                             const std::function<void(const char* meaning)>& progress = {});

} // namespace hexloom::npu
