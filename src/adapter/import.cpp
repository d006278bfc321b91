#include "adapter/import.h"

#include <algorithm>
#include <unordered_map>

#include "adapter/buffers.h"
#include "adapter/slice.h"

namespace hexloom::ggml {
namespace {

bool is_filtered(const ggml_tensor& node, const Options& options) {
    return options.op_filter && options.op_filter(ggml_op_desc(&node));
}

class GraphImporter {
public:
    GraphImporter(const ggml_cgraph& graph, const SharedDevice& device, EarlierNode summed)
        : graph_(graph), device_(device), summed_(summed) {}

    Result<BoundGraph> run() {
        const ValueSource source{
            .behind = [this](const ggml_tensor& tensor) { return value(root_of(tensor)); },
            .temporary =
                [this](uint64_t bytes) {
                    roots_.push_back(nullptr);
                    bound_.graph.values.push_back(
                        {.name = "temporary", .bytes = bytes, .is_private = true});
                    return static_cast<ValueId>(roots_.size() - 1);
                }};
        bound_.graph.ops.reserve(nodes_of(graph_).size());
        for (const ggml_tensor* node : nodes_of(graph_)) {
            if (!runs(*node)) {
                continue;
            }
            if (is_filtered(*node, device_.options)) {
                return error("{}: it matches OPFILTER", ggml_op_desc(node));
            }
            Result<std::vector<Op>> ops = import_node(*node, source);
            if (!ops) {
                return ops.error();
            }
            std::ranges::move(*ops, std::back_inserter(bound_.graph.ops));
            if (node->view_src == nullptr) {
                bound_.graph.values[value(*node)].is_private = true;
            }
        }
        find_escapes();
        find_homes();
        for (size_t id = 0; id < roots_.size(); ++id) {
            const Result<> bound =
                roots_[id] != nullptr ? bind(*roots_[id], bound_.graph.values[id]) : Done{};
            if (!bound) {
                return bound.error();
            }
        }
        if (const Result<> ranked = rank_keys_with_histories(bound_, *device_.device); !ranked) {
            return ranked.error();
        }
        return std::move(bound_);
    }

private:
    ValueId value(const ggml_tensor& root) {
        const auto [found, is_new] = values_.try_emplace(&root, roots_.size());
        if (is_new) {
            roots_.push_back(&root);
            bound_.graph.values.push_back({.name = root.name, .bytes = ggml_nbytes(&root)});
        }
        return found->second;
    }

    void escapes(const ggml_tensor& tensor) {
        if (const auto found = values_.find(&root_of(tensor)); found != values_.end()) {
            bound_.graph.values[found->second].is_private = false;
        }
    }

    /// A value stays private only if it, and each view of it, has readers, and all of them are
    /// here.
    void find_escapes() {
        std::unordered_map<const ggml_tensor*, int32_t> readers;
        readers.reserve(nodes_of(graph_).size() * 2);
        for (const ggml_tensor* node : nodes_of(graph_)) {
            for (const ggml_tensor* source : node->src) {
                // A copy names its destination as a source, and a cast is its own destination.
                readers[source] += source != nullptr ? 1 : 0;
            }
        }
        for (const ggml_tensor* node : nodes_of(graph_)) {
            const int32_t outside = node->src[1] == node ? 1 : 0;
            const int32_t uses = use_count(graph_, node);
            if ((node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 || uses <= outside ||
                uses != readers[node]) {
                escapes(*node);
            }
        }
        const auto views_sum = [&](const ggml_tensor* node) {
            return node->view_src == summed_.tensor;
        };
        if (summed_.uses > 0 && readers[summed_.tensor] == summed_.uses &&
            values_.contains(summed_.tensor) && !is_callback_slice(graph_) &&
            std::ranges::none_of(nodes_of(graph_), views_sum)) {
            bound_.consumed_sum = values_[summed_.tensor];
        }
        if (is_callback_slice(graph_) && graph_.n_nodes > 0) {
            const ggml_tensor& last = *nodes_of(graph_).back();
            escapes(last);
            for (const ggml_tensor* source : last.src) {
                if (source != nullptr) {
                    escapes(*source);
                }
            }
        }
    }

    /// A program that places a graph itself gives each tensor bytes of its own, and may look at
    /// them afterwards without having flagged them. Such a value gains nothing from the arena.
    void find_homes() {
        const auto start = [](const ggml_tensor* root) {
            return reinterpret_cast<uintptr_t>(root->data);
        };
        std::vector<const ggml_tensor*> placed = roots_;
        std::erase_if(placed, [&](const ggml_tensor* root) {
            return root == nullptr || state_of(root->buffer) == nullptr || root->data == nullptr ||
                   root->buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE;
        });
        std::ranges::sort(placed, {}, start);
        uintptr_t reach = 0;
        for (size_t i = 0; i < placed.size(); ++i) {
            Value& value = bound_.graph.values[values_[placed[i]]];
            const uintptr_t end = start(placed[i]) + value.bytes;
            value.has_home = reach <= start(placed[i]) &&
                             (i + 1 == placed.size() || end <= start(placed[i + 1]));
            reach = std::max(reach, end);
        }
    }

    Result<> bind(const ggml_tensor& root, Value& value) {
        const BufferState* state = state_of(root.buffer);
        if (value.in_arena()) {
            return Done{};
        }
        if (state == nullptr || &state->device != &device_ || root.data == nullptr) {
            return error("the tensor '{}' is not in a buffer of {}", root.name, device_.name);
        }
        value.persists =
            op_of(root) == "NONE" && root.buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
        value.may_be_tiled =
            value.persists && !state->is_host && (root.flags & GGML_TENSOR_FLAG_INPUT) == 0;
        value.buffer = bound_.slot_of(*state->buffer);
        value.offset = offset_of(root, *state);
        return Done{};
    }

    const ggml_cgraph& graph_;
    const SharedDevice& device_;
    EarlierNode summed_;
    BoundGraph bound_;
    std::vector<const ggml_tensor*> roots_; ///< of each value; null for a temporary
    std::unordered_map<const ggml_tensor*, ValueId> values_;
};

} // namespace

Result<> check_support(const ggml_tensor& node, const Machine& machine, const Options& options) {
    if (costs_nothing(node)) {
        return Done{};
    }
    if (is_filtered(node, options)) {
        return error("{}: it matches OPFILTER", ggml_op_desc(&node));
    }
    // The user has asked for the CPU backend there, and we could not tile them.
    if (ggml_backend_buffer* experts = op_of(node) == "MUL_MAT_ID" ? node.src[0]->buffer : nullptr;
        experts != nullptr && experts->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
        ggml_backend_buffer_is_host(experts)) {
        return Error{"MUL_MAT_ID: its experts are kept in host memory"};
    }
    const Result<std::vector<Op>> ops = import_node(node);
    if (!ops) {
        return ops.error();
    }
    for (const Op& op : *ops) {
        if (const Result<Solution> solution = solve(op, machine); !solution) {
            return solution.error();
        }
    }
    return Done{};
}

EarlierNode last_node(const ggml_cgraph& graph) {
    const ggml_tensor* last = graph.n_nodes > 0 ? nodes_of(graph).back() : nullptr;
    return {last, last != nullptr ? use_count(graph, last) : 0};
}

Result<BoundGraph> import_graph(const ggml_cgraph& graph, const SharedDevice& device,
                                EarlierNode summed) {
    return GraphImporter(graph, device, summed).run();
}

} // namespace hexloom::ggml
