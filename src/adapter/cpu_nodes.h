#pragma once

// A backend is only ever given its own slices of a graph. But each slice shares the whole graph's
// set of visited tensors, and there the rest can be seen.

#include "adapter/import.h"

namespace hexloom::ggml {

/// A node that ggml's CPU backend computes.
struct CpuNode {
    const ggml_tensor* node;
    std::string reason;
    bool refused; ///< by Hexloom, rather than put there by the host program
};

/// Of the whole graph behind a slice, the nodes that read the most bytes first.
std::vector<CpuNode> left_to_cpu(const ggml_cgraph& slice, const SharedDevice& device);

} // namespace hexloom::ggml
