#pragma once

#include "host/ggml/node.h"
#include "host/runtime/stream.h"

namespace hexloom::ggml {

/// Whether the solver takes a node, and if not, why.
Result<> check_support(const ggml_tensor& node, const Machine& machine, const Options& options);

Result<BoundGraph> import_graph(const ggml_cgraph& graph, const SharedDevice& device);

/// Covers all that import_graph reads.
Hash graph_key(const ggml_cgraph& graph);

} // namespace hexloom::ggml
