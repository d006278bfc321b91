#pragma once

#include <map>

#include "host/options/options.h"
#include "host/runtime/device.h"

namespace hexloom::tools {

/// Follows one graph's batches through the address window, as the device would.
class SwapCounter {
public:
    void add(const Submission& submission);
    /// For each run of the graph, once the window has settled: the mean of several, rounded up.
    [[nodiscard]] uint64_t swaps(uint64_t window_bytes) const;

private:
    struct Used {
        int32_t descriptor;
        uint64_t bytes;
        uint32_t address;
    };

    std::map<const Memory*, int32_t> descriptors_;
    std::vector<std::vector<Used>> batches_;
};

/// A device that only plans: it has the Machine of a Hexagon version, such as "v73", or
/// of "host", and memory that costs nothing until it is touched. It runs no batch, but
/// shows each to `swaps`.
Result<std::unique_ptr<Device>> open_planning_device(const std::string& machine,
                                                     const Options& options, SwapCounter& swaps);

/// The same for the target auto on the device of a profile, which is given as JSON.
Result<std::unique_ptr<Device>> open_profiled_device(std::string_view json, const Options& options,
                                                     SwapCounter& swaps);

} // namespace hexloom::tools
