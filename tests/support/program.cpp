#include "support/program.h"

#include <algorithm>
#include <stdexcept>

#include "adapter/backend.h"
#include "support/backend.h"

namespace hexloom::test {
namespace {

constexpr size_t max_nodes = 512;

ggml_status compute_slice(ggml_backend_t backend, ggml_cgraph* graph, int first, int end) {
    ggml_cgraph slice = *graph;
    slice.nodes += first;
    slice.n_nodes = end - first;
    return ggml_backend_graph_compute(backend, &slice);
}

} // namespace

Builder::Builder(uint64_t seed)
    : random(seed), context_(ggml_init({2 * max_nodes * ggml_tensor_overhead() +
                                            ggml_graph_overhead_custom(max_nodes, false),
                                        nullptr, true})),
      graph_(ggml_new_graph_custom(*this, max_nodes, false)) {}

ggml_tensor* Builder::leaf(Home home, ggml_type type, const Dims& dims, const Fill& fill) {
    ggml_tensor* tensor = ggml_new_tensor(*this, type, static_cast<int>(dims.size()), dims.data());
    constexpr const char* names[] = {"input", "weight", "state"};
    ggml_format_name(tensor, "%s%zu", names[static_cast<size_t>(home)], leaves_.size());
    leaves_.push_back({tensor, home, make_bytes(*tensor, fill, random)});
    return tensor;
}

ggml_tensor* Builder::input(const Dims& dims, const Fill& fill, ggml_type type) {
    ggml_tensor* tensor = leaf(Home::Graph, type, dims, fill);
    ggml_set_input(tensor);
    return tensor;
}

ggml_tensor* Builder::weight(ggml_type type, const Dims& dims, const Fill& fill) {
    return leaf(Home::Weights, type, dims, fill);
}

ggml_tensor* Builder::state(ggml_type type, const Dims& dims, const Fill& fill) {
    return results_.emplace_back(leaf(Home::State, type, dims, fill));
}

Bytes& Builder::contents(const ggml_tensor* tensor) {
    return std::ranges::find(leaves_, tensor, &Leaf::tensor)->bytes;
}

ggml_tensor* Builder::expand(ggml_tensor* node) {
    ggml_build_forward_expand(graph_, node);
    return node;
}

ggml_tensor* Builder::output(ggml_tensor* node) {
    ggml_set_output(node);
    if (node->view_src != nullptr) { // the allocator looks only at the tensor that owns the bytes
        ggml_set_output(node->view_src);
    }
    return results_.emplace_back(expand(node));
}

Program::Program(ggml_backend_t backend, const Build& build, uint64_t seed)
    : backend_(backend), builder_(seed) {
    build(builder_);
    ggml_backend_buffer_type_t type = ggml_backend_get_default_buffer_type(backend);
    for (const Builder::Leaf& leaf : builder_.leaves_) {
        if (leaf.home == Builder::Home::Graph) {
            continue;
        }
        auto* buffer = ggml_backend_buft_alloc_buffer(type, ggml_nbytes(leaf.tensor));
        if (buffers_.emplace_back(buffer) == nullptr) {
            throw std::runtime_error("a buffer could not be allocated");
        }
        if (leaf.home == Builder::Home::Weights) {
            ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
        ggml_backend_tensor_alloc(buffer, leaf.tensor, ggml_backend_buffer_get_base(buffer));
    }
    allocator_.reset(ggml_gallocr_new(type));
    if (!ggml_gallocr_alloc_graph(allocator_.get(), graph())) {
        throw std::runtime_error("the graph could not be allocated");
    }
    set_leaves(false);
}

void Program::set_leaves(bool inputs) {
    for (const auto& [tensor, home, bytes] : builder_.leaves_) {
        if ((home == Builder::Home::Graph) == inputs && tensor->data != nullptr) {
            ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
        }
    }
}

const ggml_tensor* Program::refused() const {
    const std::span nodes(graph()->nodes, graph()->n_nodes);
    // Asked through ggml, our backend accepts every node that has been placed.
    const ggml::Backend* own = ggml::own_backend(backend_);
    const auto found = std::ranges::find_if(nodes, [&](const ggml_tensor* node) {
        return own != nullptr ? !ggml::check_support(*node, own->device)
                              : !ggml_backend_supports_op(backend_, node);
    });
    return found == nodes.end() ? nullptr : *found;
}

ggml_status Program::compute(std::span<const int> cuts, const std::function<void()>& after_slice) {
    set_leaves(true);
    for (size_t i = 0; i <= cuts.size(); ++i) {
        const ggml_status status = compute_slice(backend_, graph(), i > 0 ? cuts[i - 1] : 0,
                                                 i < cuts.size() ? cuts[i] : graph()->n_nodes);
        if (status != GGML_STATUS_SUCCESS) {
            return status;
        }
        after_slice();
    }
    return GGML_STATUS_SUCCESS;
}

std::vector<Values> Program::results() const {
    std::vector<Values> all;
    all.reserve(builder_.results_.size());
    for (const ggml_tensor* tensor : builder_.results_) {
        all.push_back(values_of(*tensor));
    }
    return all;
}

std::string Program::describe() const {
    const std::span nodes(graph()->nodes, graph()->n_nodes);
    const auto name = [&](const ggml_tensor* tensor) {
        const auto found = std::ranges::find(nodes, tensor);
        return found == nodes.end() ? std::string(tensor->name)
                                    : text("%{}", found - nodes.begin());
    };
    const auto line = [&](const ggml_tensor* tensor) {
        std::string sources;
        for (const ggml_tensor* source : tensor->src) {
            sources += source != nullptr ? ' ' + name(source) : "";
        }
        const auto* base = static_cast<char*>(ggml_backend_buffer_get_base(tensor->buffer));
        return text("  {} = {}{}  {} {} at {}{}{}", name(tensor), ggml_op_desc(tensor), sources,
                    ggml_type_name(tensor->type), to_string(ggml::view_of(*tensor, 0).shape),
                    static_cast<char*>(tensor->data) - base,
                    tensor->view_src != nullptr ? " in " + name(tensor->view_src) : "",
                    (tensor->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 ? ", output\n" : "\n");
    };
    std::string lines;
    for (const auto list : {std::span(graph()->leafs, graph()->n_leafs), nodes}) {
        for (const ggml_tensor* tensor : list) {
            lines += tensor->data != nullptr ? line(tensor) : "";
        }
    }
    return lines;
}

std::vector<Estimate> Program::reference(const Build& build, uint64_t seed) {
    Program program(reference_backend(), build, seed);
    program.set_leaves(true);
    std::map<const ggml_tensor*, float> errors;
    const auto estimate = [&](const ggml_tensor& tensor) {
        return Estimate{values_of(tensor), errors[&ggml::root_of(tensor)]};
    };
    for (int i = 0; i < program.graph()->n_nodes; ++i) {
        const ggml_tensor& node = *program.graph()->nodes[i];
        if (ggml::costs_nothing(node)) {
            continue;
        }
        std::vector<Estimate> sources;
        for (size_t source = 0; source < GGML_MAX_SRC; ++source) {
            if (node.src[source] != nullptr) {
                sources.resize(source);
                sources.push_back(estimate(*node.src[source]));
            }
        }
        if (compute_slice(program.backend_, program.graph(), i, i + 1) != GGML_STATUS_SUCCESS) {
            throw std::runtime_error("ggml's CPU backend failed");
        }
        float& error = errors[&ggml::root_of(node)];
        error = std::max(error, error_bound(node, sources, values_of(node)));
    }
    std::vector<Estimate> all;
    all.reserve(program.builder_.results_.size());
    for (const ggml_tensor* tensor : program.builder_.results_) {
        all.push_back(estimate(*tensor));
    }
    return all;
}

std::string difference(const std::vector<Values>& actual, const std::vector<Estimate>& expected) {
    if (actual.empty() || actual.size() != expected.size()) {
        return text("there are {} results, and {} expected", actual.size(), expected.size());
    }
    for (size_t i = 0; i < actual.size(); ++i) {
        if (const std::string found = difference(actual[i], expected[i]); !found.empty()) {
            return text("result {}: {}", i, found);
        }
    }
    return {};
}

} // namespace hexloom::test
