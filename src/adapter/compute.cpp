// Computing a graph.
//
// Some nodes that we refuse reach us anyway. ggml's scheduler aborts unless we take those whose
// results already lie in our buffers; an RPC client never asks, and its server aborts if a graph
// fails; and a tensor split asks about other shapes than it then sends. So
// ggml's CPU backend computes a refused node where it lies: all our memory is the host's too.
//
// On a device with two engines, a node that only the host can compute is a graph of its own, so
// that it does not keep the others from the NPU.

#include <bit>

#include "adapter/backend.h"
#include "adapter/buffers.h"
#include "adapter/cpu_nodes.h"
#include "adapter/guard.h"
#include "adapter/slice.h"
#include "diagnostics/log.h"
#include "host/runtime/engines.h"
#include "host/runtime/verify.h"

namespace hexloom::ggml {
namespace {

ggml_cgraph slice(ggml_cgraph graph, int first, int end) {
    graph.nodes += first;
    graph.n_nodes = end - first;
    graph.n_leafs = 0;
    return graph;
}

/// Warns once if Hexloom's refusals leave work to the CPU backend, and tells the stream of matmuls
/// or attention there, which start that backend's threads.
void watch_cpu_nodes(Backend& backend, const ggml_cgraph& part) {
    std::vector<CpuNode> nodes = left_to_cpu(part, backend.device);
    for (const CpuNode& entry : nodes) {
        if (op_of(*entry.node).starts_with("MUL_MAT") || op_of(*entry.node) == "FLASH_ATTN_EXT") {
            backend.stream.set_alternates_with_cpu();
        }
    }
    std::erase_if(nodes, [](const CpuNode& entry) { return !entry.refused; });
    if (!nodes.empty() && !std::exchange(backend.has_warned, true)) {
        log(LogLevel::Warning,
            "{} leaves {} of this graph's ops to the CPU backend. The largest is '{}', {}. "
            "`hexloom explain` lists them all.",
            backend.device.name, nodes.size(), nodes[0].node->name, nodes[0].reason);
    }
}

Result<Status> compute_on_device(Backend& backend, const ggml_cgraph& part, const Hash& key) {
    const auto import = [&] {
        // A graph may have as many slices as nodes, so look ever more rarely.
        if (std::has_single_bit(++backend.imports)) {
            watch_cpu_nodes(backend, part);
        }
        return import_graph(part, backend.device, backend.summed);
    };
    return backend.device.options.verify ? verify(import, backend.device, decode_row)
                                         : backend.stream.compute(key, import);
}

std::vector<NodeApart> nodes_apart(const Backend& backend, const ggml_cgraph& graph) {
    const SharedDevice& device = backend.device;
    const Engines* engines = device.device->engines();
    const Machine machine = device.device->machine(backend.stream.threads());
    std::vector<NodeApart> apart;
    bool has_logged = backend.cpu != nullptr;
    for (int i = 0; i < graph.n_nodes; ++i) {
        const ggml_tensor& node = *graph.nodes[i];
        const Result<> support = runs(node) ? check_support(node, machine, device.options) : Done{};
        if (support) {
            continue;
        }
        apart.push_back({i, engines == nullptr || !check_support(node, device)});
        if (apart.back().is_refused &&
            (!std::exchange(has_logged, true) || device.options.verbose)) {
            log(LogLevel::Info,
                "{} was given a node that it refuses, and leaves such to ggml's CPU backend: {}",
                device.name, support.error().message);
        }
    }
    return apart;
}

Result<Status> compute_on_cpu(Backend& backend, ggml_cgraph node) {
    SharedDevice& device = backend.device;
    const ggml_tensor& tensor = *node.nodes[0];
    if (!backend.cpu) {
        backend.cpu.reset(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    }
    if (!backend.cpu || !ggml_backend_supports_op(backend.cpu.get(), &tensor)) {
        return error("{}: neither Hexloom nor a CPU backend computes it", ggml_op_desc(&tensor));
    }
    if (backend.stream.threads() > 0) {
        set_cpu_threads(backend.cpu.get(), static_cast<int>(backend.stream.threads()));
    }
    std::unique_lock lock = device.lock_idle();
    std::vector<Buffer*> buffers;
    for (int i = -1; i < GGML_MAX_SRC; ++i) {
        const ggml_tensor* operand = i < 0 ? &tensor : tensor.src[i];
        if (operand == nullptr || ggml_is_empty(operand)) {
            continue;
        }
        const BufferState* state = state_on(device, *operand);
        if (state == nullptr) {
            return error("the tensor '{}' is not in a buffer of {}", operand->name, device.name);
        }
        Buffer& buffer = *buffers.emplace_back(state->buffer.get());
        const uint64_t offset = offset_of(*operand, *state);
        if (buffer.has_tiles(offset, ggml_nbytes(operand)) &&
            !device.running.wait_for(&buffer, lock)) {
            return error("'{}' is tiled, and in use by another graph", operand->name);
        }
        buffer.keep_plain(offset, ggml_nbytes(operand));
    }
    const auto compute = [&] { return ggml_backend_graph_compute(backend.cpu.get(), &node); };
    const auto compute_unlocked = [&] {
        const auto running = device.running.enter(buffers, lock);
        return compute();
    };
    if ((device.queue ? compute() : compute_unlocked()) != GGML_STATUS_SUCCESS) {
        return error("{}: it failed on ggml's CPU backend", ggml_op_desc(&tensor));
    }
    return Status::Ok;
}

Result<Status> compute_graph(Backend& backend, const ggml_cgraph& graph) {
    const Hash key = graph_key(graph);
    if (!backend.apart.contains(key)) {
        // One engine is simply tried. With two, the host would take the whole graph.
        const bool is_tried = backend.device.device->engines() == nullptr;
        Result<Status> status = is_tried ? compute_on_device(backend, graph, key) : Error{};
        std::vector<NodeApart> apart =
            status ? std::vector<NodeApart>() : nodes_apart(backend, graph);
        if (is_tried && apart.empty()) {
            return status;
        }
        if (backend.apart.size() == PlanCache::max_plans) {
            backend.apart.clear();
        }
        backend.apart.emplace(key, std::move(apart));
    }
    const auto on_device = [&](int first, int end) {
        const ggml_cgraph part = slice(graph, first, end);
        return first < end ? compute_on_device(backend, part, graph_key(part)) : Status::Ok;
    };
    int next = 0;
    for (const auto [position, is_refused] : backend.apart.at(key)) {
        Result<Status> status = on_device(next, position);
        next = position + 1;
        if (succeeded(status)) {
            status = is_refused ? compute_on_cpu(backend, slice(graph, position, next))
                                : on_device(position, next);
        }
        if (!succeeded(status)) {
            return status;
        }
    }
    return next == 0 ? compute_on_device(backend, graph, key) : on_device(next, graph.n_nodes);
}

ggml_status report(const SharedDevice& device, const Result<Status>& status) {
    if (status && (*status == Status::Ok || *status == Status::Aborted)) {
        return *status == Status::Ok ? GGML_STATUS_SUCCESS : GGML_STATUS_ABORTED;
    }
    log(LogLevel::Error, "{}: {}", device.name, reason_of(status));
    return GGML_STATUS_FAILED;
}

} // namespace

ggml_status Backend::compute(const ggml_cgraph& graph) {
    const ggml_status outcome = guarded(GGML_STATUS_ALLOC_FAILED, [&] {
        const auto lap = computing.lap();
        if (static_cast<size_t>(graph.n_nodes) > max_ops) {
            return report(device, error("a graph may have at most {} nodes", max_ops));
        }
        const Result<Status> status = compute_graph(*this, graph);
        last.tensor = graph.n_nodes > 0 ? nodes_of(graph).back() : nullptr;
        last.uses = last.tensor != nullptr ? use_count(graph, last.tensor) : 0;
        return report(device, status);
    });
    if (outcome != GGML_STATUS_SUCCESS && outcome != GGML_STATUS_ABORTED) {
        guarded([&] {
            const std::unique_lock lock = device.lock_idle();
            results_of(graph, device).invalidate();
        });
    }
    return outcome;
}

} // namespace hexloom::ggml
