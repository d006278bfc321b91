#include "adapter/cpu_nodes.h"

#include <algorithm>
#include <utility>

namespace hexloom::ggml {
namespace {

bool on_host(const ggml_tensor& tensor) {
    ggml_backend_buffer_t buffer = root_of(tensor).buffer;
    return buffer != nullptr && ggml_backend_buffer_is_host(buffer);
}

CpuNode explain(const ggml_tensor& node, const SharedDevice& device) {
    // llama.cpp looks up its embeddings on the host, whatever a backend supports.
    const ggml_tensor* table = op_of(node) == "GET_ROWS" ? node.src[0] : nullptr;
    if (table != nullptr && op_of(*table) == "NONE") {
        return {&node, text("the program keeps '{}' in host memory", table->name), false};
    }
    if (const Result<> supported = check_support(node, device); !supported) {
        return {&node, supported.error().message, true};
    }
    return {&node, "ggml's scheduler put it with its inputs or its readers", false};
}

/// The heaviest first, and otherwise in an order that does not depend on addresses.
auto rank(const CpuNode& entry) {
    int64_t bytes = 0;
    for (const ggml_tensor* source : entry.node->src) {
        bytes += source != nullptr ? static_cast<int64_t>(ggml_nbytes(source)) : 0;
    }
    return std::pair(-bytes, std::string_view(entry.node->name));
}

} // namespace

std::vector<CpuNode> left_to_cpu(const ggml_cgraph& slice, const SharedDevice& device) {
    const ggml_hash_set& visited = slice.visited_hash_set;
    std::vector<CpuNode> nodes;
    for (size_t slot = 0; slot < visited.size; ++slot) {
        if (ggml_bitset_get(visited.used, slot) && runs(*visited.keys[slot]) &&
            on_host(*visited.keys[slot])) {
            nodes.push_back(explain(*visited.keys[slot], device));
        }
    }
    std::ranges::sort(nodes, {}, rank);
    return nodes;
}

} // namespace hexloom::ggml
