#include "adapter/backend.h"

#include "adapter/guard.h"
#include "adapter/habits.h"
#include "adapter/ordering.h"
#include "adapter/results.h"
#include "diagnostics/log.h"
#include "host/runtime/verify.h"

namespace hexloom::ggml {
namespace {

ggml_guid guid = {0x48, 0x65, 0x78, 0x6C, 0x6F, 0x6F, 0x6D, 0x4B,
                  0x91, 0x3D, 0x5A, 0xC7, 0x0E, 0x82, 0xB4, 0x1F};

Backend& backend_of(ggml_backend_t handle) { return *static_cast<Backend*>(handle->context); }

ggml_status report(const SharedDevice& device, const Result<Status>& status) {
    if (status && (*status == Status::Ok || *status == Status::Aborted)) {
        return *status == Status::Ok ? GGML_STATUS_SUCCESS : GGML_STATUS_ABORTED;
    }
    log(LogLevel::Error, "{}: {}", device.name, reason_of(status));
    return GGML_STATUS_FAILED;
}

Result<Status> compute_graph(Backend& backend, ggml_cgraph& graph) {
    const auto ours = [&](const ggml_cgraph& part, const Hash& key) {
        const auto import = [&] {
            if (backend.cpu_nodes.consider(part, backend.device)) {
                backend.stream.set_alternates_with_cpu();
            }
            Result<BoundGraph> bound = import_graph(part, backend.device, backend.summed);
            if (bound && backend.device.queue) {
                bound->results = results_of(part, backend.device);
                bound->may_share_head = may_end_in_tied_head(*bound);
            }
            return bound;
        };
        return backend.device.options.verify ? verify(import, backend.device, decode_row)
                                             : backend.stream.compute(key, import);
    };
    const Hash key = graph_key(graph);
    if (!backend.fallback.knows(key)) {
        Result<Status> status = ours(graph, key);
        if (status || !backend.fallback.learn(key, graph)) {
            return status;
        }
    }
    return backend.fallback.compute(
        key, graph, [&](const ggml_cgraph& part) { return ours(part, graph_key(part)); });
}

ggml_status compute(ggml_backend_t handle, ggml_cgraph* graph) {
    const ggml_status outcome = guarded(GGML_STATUS_ALLOC_FAILED, [&] {
        Backend& backend = backend_of(handle);
        const Stopwatch::Lap lap(backend.computing);
        if (static_cast<size_t>(graph->n_nodes) > max_ops) {
            return report(backend.device, error("a graph may have at most {} nodes", max_ops));
        }
        const Result<Status> status = compute_graph(backend, *graph);
        backend.last = last_node(*graph);
        return report(backend.device, status);
    });
    if (outcome != GGML_STATUS_SUCCESS && outcome != GGML_STATUS_ABORTED) {
        guarded(false, [&] {
            SharedDevice& device = backend_of(handle).device;
            const std::unique_lock lock = device.lock_idle();
            results_of(*graph, device).invalidate();
            return true;
        });
    }
    return outcome;
}

void free_backend(ggml_backend_t handle) {
    const std::unique_ptr<Backend> backend(&backend_of(handle));
    --backend->device.backends;
    guarded(false, [&] {
        const StreamCounts& counts = backend->stream.counts();
        const int64_t planning = counts.planning.microseconds();
        const int64_t running = counts.running.microseconds();
        log(LogLevel::Debug,
            "{} ran {} nodes in {} graphs from {} plans; planning took {} us, other host work {} "
            "us and the device {} us",
            backend->device.name, counts.nodes, counts.graphs, counts.plans, planning,
            backend->computing.microseconds() - planning - running, running);
        return true;
    });
}

} // namespace

bool decode_row(Type type, const uint8_t* row, std::span<float> to) {
    const ggml_type_traits* traits = traits_of(type);
    if (traits == nullptr || traits->to_float == nullptr) {
        return false;
    }
    traits->to_float(row, to.data(), std::ssize(to));
    return true;
}

Backend::Backend(SharedDevice& of, ggml_backend_dev_t device_handle)
    : device(of), stream(of), fallback(stream) {
    handle.guid = &guid;
    handle.device = device_handle;
    handle.context = this;
}

ggml_backend_t make_backend(SharedDevice& device, ggml_backend_dev_t handle) {
    ggml_backend& backend = (new Backend(device, handle))->handle;
    backend.iface.get_name = [](ggml_backend_t self) {
        return backend_of(self).device.name.c_str();
    };
    backend.iface.free = free_backend;
    backend.iface.graph_compute = compute;
    backend.iface.graph_optimize = [](ggml_backend_t self, ggml_cgraph* slice, auto... /*later*/) {
        guarded(false, [&] {
            backend_of(self).dry_run.consider(*slice, backend_of(self).device);
            return true;
        });
    };
    add_ordering(backend.iface);
    ++device.backends;
    return &backend;
}

Backend* own_backend(ggml_backend_t backend) {
    return backend != nullptr && backend->guid == &guid ? &backend_of(backend) : nullptr;
}

Stream* stream_of(ggml_backend_t backend) {
    Backend* own = own_backend(backend);
    return own != nullptr ? &own->stream : nullptr;
}

} // namespace hexloom::ggml
