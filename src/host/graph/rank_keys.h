#pragma once

#include <functional>

#include "host/graph/graph.h"

namespace hexloom {

/// Adds the history of a cache, given as rows of cells, to the graph's values. Gives nothing for a
/// value that does not outlive the graph.
using FindHistory = std::function<std::optional<View>(const View& cache)>;

/// Has each attention with a mask sum its keys by their slots, and adds the ops that work those
/// out; see batch/ops/key_ranks.h. The graph must not have been fused.
void rank_keys(Graph& graph, const FindHistory& find_history);

} // namespace hexloom
