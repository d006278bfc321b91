#pragma once

// Some nodes that we refuse reach us anyway. ggml's scheduler aborts unless we take those whose
// results already lie in our buffers; an RPC client never asks, and its server aborts if a graph
// fails; and a tensor split asks about other shapes than it then sends. So
// ggml's CPU backend computes a refused node where it lies: all our memory is the host's too.

#include <unordered_map>

#include "adapter/version.h"
#include "host/runtime/stream.h"

namespace hexloom::ggml {

class Fallback {
public:
    explicit Fallback(Stream& stream) : stream_(stream) {}

    /// Whether the graph with this key is known to have refused nodes.
    [[nodiscard]] bool knows(const Hash& key) const { return refused_.contains(key); }
    /// Finds and remembers them. False if there are none.
    bool learn(const Hash& key, const ggml_cgraph& graph);
    /// Computes a known graph; the runs of nodes between the refused ones go to `ours`.
    Result<Status> compute(const Hash& key, const ggml_cgraph& graph,
                           const std::function<Result<Status>(const ggml_cgraph&)>& ours);

private:
    Result<Status> compute_on_cpu(ggml_cgraph node);

    Stream& stream_;
    std::unordered_map<Hash, std::vector<int>, KeyHasher> refused_;
    ggml_backend_ptr cpu_;
};

} // namespace hexloom::ggml
