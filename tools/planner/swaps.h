#pragma once

#include <map>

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

} // namespace hexloom::tools
