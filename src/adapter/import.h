#pragma once

#include "adapter/node.h"
#include "host/runtime/stream.h"

namespace hexloom::ggml {

/// Whether the solver takes a node, and if not, why.
Result<> check_support(const ggml_tensor& node, const Machine& machine, const Options& options);
/// The same for a device. Of two engines the host is asked, since it must be able to take over.
Result<> check_support(const ggml_tensor& node, const SharedDevice& device);

/// A node of an earlier graph, which may be gone by now, and its readers in the whole graph.
struct EarlierNode {
    const ggml_tensor* tensor = nullptr;
    int32_t uses = 0;
};

/// `summed` is the tensor of an all-reduce that may go in front of the graph.
Result<BoundGraph> import_graph(const ggml_cgraph& graph, const SharedDevice& device,
                                EarlierNode summed = {});

/// Covers all that import_graph reads.
Hash graph_key(const ggml_cgraph& graph);

/// The tensors on a device that a graph writes and others may read. State that outlives the graph,
/// such as a cache, is not among them: most of it belongs to other requests.
Results results_of(const ggml_cgraph& graph, const SharedDevice& device);

} // namespace hexloom::ggml
