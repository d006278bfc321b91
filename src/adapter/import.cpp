#include "adapter/import.h"
#include "adapter/habits.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "adapter/buffers.h"
#include "adapter/slice.h"
#include "host/runtime/engines.h"

namespace hexloom::ggml {
namespace {

Result<std::vector<Op>> import_unless_filtered(const ggml_tensor& node, const Options& options,
                                               const ValueSource& values) {
    if (options.op_filter && options.op_filter(ggml_op_desc(&node))) {
        return error("{}: it matches OPFILTER", ggml_op_desc(&node));
    }
    return import_node(node, values);
}

/// All but those that have readers, have them all here, and are not flagged as outputs.
std::vector<const ggml_tensor*> escaping_nodes(const ggml_cgraph& graph) {
    std::unordered_map<const ggml_tensor*, int32_t> readers;
    readers.reserve(nodes_of(graph).size() * 2);
    for (const ggml_tensor* node : nodes_of(graph)) {
        for (const ggml_tensor* source : node->src) {
            // A copy names its destination as a source, and a cast is its own destination.
            readers[source] += source != nullptr ? 1 : 0;
        }
    }
    std::vector<const ggml_tensor*> escaping;
    for (const ggml_tensor* node : nodes_of(graph)) {
        const int32_t own = node->src[1] == node ? 1 : 0;
        const int32_t uses = use_count(graph, node);
        if ((node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 || uses <= own || uses != readers[node]) {
            escaping.push_back(node);
        }
    }
    return escaping;
}

/// Whether a tensor that lies in a buffer outlives the graph, as a weight or a cache does.
bool persists(const ggml_tensor& root) {
    return op_of(root) == "NONE" && root.buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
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
            std::vector<Op> ops =
                HEXLOOM_TRY(import_unless_filtered(*node, device_.options, source));
            std::ranges::move(ops, std::back_inserter(bound_.graph.ops));
            if (node->view_src == nullptr) {
                bound_.graph.values[value(*node)].is_private = true;
            }
        }
        find_escapes();
        find_consumed_sum();
        find_homes();
        for (size_t id = 0; id < roots_.size(); ++id) {
            if (roots_[id] != nullptr) {
                HEXLOOM_TRY(bind(*roots_[id], bound_.graph.values[id]));
            }
        }
        HEXLOOM_TRY(rank_keys_with_histories(bound_, *device_.device));
        if (device_.queue) {
            bound_.results = results_of(graph_, device_);
            bound_.may_share_head = may_end_in_tied_head(bound_);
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

    /// A value stays private only if neither it nor a view of it escapes.
    void find_escapes() {
        for (const ggml_tensor* node : escaping_nodes(graph_)) {
            escapes(*node);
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

    void find_consumed_sum() {
        if (summed_.uses <= 0 || !values_.contains(summed_.tensor) || is_callback_slice(graph_)) {
            return;
        }
        ptrdiff_t readers = 0;
        for (const ggml_tensor* node : nodes_of(graph_)) {
            if (node->view_src == summed_.tensor) {
                return;
            }
            readers += std::ranges::count(node->src, summed_.tensor);
        }
        if (readers == summed_.uses) {
            bound_.consumed_sum = values_[summed_.tensor];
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
        const BufferState* state = state_on(device_, root);
        if (value.in_arena()) {
            return Done{};
        }
        if (state == nullptr) {
            return error("the tensor '{}' is not in a buffer of {}", root.name, device_.name);
        }
        value.persists = persists(root);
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
    // The user has asked for the CPU backend there, and we could not tile them.
    if (ggml_backend_buffer* experts = op_of(node) == "MUL_MAT_ID" ? node.src[0]->buffer : nullptr;
        experts != nullptr && experts->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
        ggml_backend_buffer_is_host(experts)) {
        return Error{"MUL_MAT_ID: its experts are kept in host memory"};
    }
    const std::vector<Op> ops = HEXLOOM_TRY(import_unless_filtered(node, options, {}));
    for (const Op& op : ops) {
        HEXLOOM_TRY(solve(op, machine));
    }
    return Done{};
}

Result<> check_support(const ggml_tensor& node, const SharedDevice& device) {
    const Engines* engines = device.device->engines();
    if (engines == nullptr || engines->keeps_to_npu()) {
        return check_support(node, device.device->machine(0), device.options);
    }
    return check_support(node, engines->host->machine(0), device.options);
}

Results results_of(const ggml_cgraph& graph, const SharedDevice& device) {
    std::unordered_set<const ggml_tensor*> written;
    for (const ggml_tensor* node : nodes_of(graph)) {
        const ggml_tensor& root = root_of(*node);
        if (runs(*node) && state_on(device, root) != nullptr && !persists(root)) {
            written.insert(&root);
        }
    }
    Results results;
    for (const ggml_tensor* node : escaping_nodes(graph)) {
        const ggml_tensor& root = root_of(*node);
        results.has_output |= (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 && !ggml_is_empty(node);
        if (written.erase(&root) > 0) {
            const std::optional<Type> type = type_of(root.type);
            const bool is_index = type && !is_real(*type);
            results.tensors.push_back(
                {{static_cast<uint8_t*>(root.data), ggml_nbytes(&root)}, is_index});
        }
    }
    return results;
}

Result<BoundGraph> import_graph(const ggml_cgraph& graph, const SharedDevice& device,
                                EarlierNode summed) {
    return GraphImporter(graph, device, summed).run();
}

} // namespace hexloom::ggml
