#include "adapter/version.h"

#include <cmath>
#include <numbers>

namespace hexloom::ggml {
namespace {

template <class Graph, class Properties> Dialect ask_ggml() {
    alignas(64) char memory[8192];
    ggml_context* context = ggml_init({sizeof memory, memory, true});
    ggml_tensor* node = ggml_dup(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1));
    Graph* graph = ggml_new_graph_custom(context, 4, false);
    ggml_build_forward_expand(graph, node);
    // The list of nodes follows the struct, whose last field is the id.
    const auto graph_bytes =
        reinterpret_cast<char*>(ggml_graph_nodes(graph)) - reinterpret_cast<char*>(graph);
    ggml_free(context);
    return {.flags_computed_nodes = node->flags != 0, .has_graph_ids = requires {graph->uid;
}
&&graph_bytes == sizeof(Graph), .is_ollama = requires(Properties properties) { properties.library; }
}; // namespace
} // namespace hexloom::ggml

} // namespace

const Dialect& dialect() {
    static const Dialect found = ask_ggml<ggml_cgraph, ggml_backend_dev_props>();
    return found;
}

} // namespace hexloom::ggml
