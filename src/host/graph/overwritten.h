#pragma once

// A graph that stops halfway has written some of its results. It can be run again from the start if
// it then reads what it read the first time, so all that needs saving is what it reads and then
// writes: a recurrent state, or an input whose memory ggml reuses. New rows of a KV cache are
// written before they are read, and are simply written again.

#include "host/graph/graph.h"

namespace hexloom {

struct BufferRange {
    uint32_t buffer; ///< a position in Graph::buffer_bytes
    uint64_t offset;
    uint64_t bytes;
};

/// All bytes outside the arena that an op reads, and that it or a later op may write. The graph
/// must not have been fused; fusion adds no such byte.
std::vector<BufferRange> overwritten_inputs(const Graph& graph);

} // namespace hexloom
