#pragma once

// The ranks of an all-reduce may all end their graphs in the same matmul, the head. Where a graph
// says so, that runs apart from the rest. If the devices turn out to have the same bytes of weights
// and of activations, each computes some of its rows, and the host copies them to the others.

#include "host/runtime/stream.h"

namespace hexloom {

/// Moves a graph's last op into its `head`, if it `may_share_head` and the rows can be shared.
void detach_head(BoundGraph& bound);

struct DetachedHead {
    Stream* stream;
    Hash key;                                ///< of the graph that it came from
    std::shared_ptr<const BoundGraph> graph; ///< null if that had none
};

class HeadRunner {
public:
    /// Takes one for each rank, once the rest of each graph is queued. It waits for the devices if
    /// they have the same weights. Needs the team's lock; failures are left with the streams.
    void run(std::span<const DetachedHead> heads);

private:
    bool have_same_weights(std::span<const DetachedHead> heads);

    // Tiles change only with their buffer's epoch, so they are compared once.
    Hash compared_;
    bool same_ = false;
};

} // namespace hexloom
