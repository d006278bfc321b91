#include "host/ggml/backend.h"

#include "host/ggml/guard.h"
#include "host/ggml/import.h"
#include "host/ggml/leftovers.h"
#include "host/ggml/verify.h"
#include "host/support/log.h"

namespace hexloom::ggml {
namespace {

ggml_guid guid = {0x48, 0x65, 0x78, 0x6C, 0x6F, 0x6F, 0x6D, 0x4B,
                  0x91, 0x3D, 0x5A, 0xC7, 0x0E, 0x82, 0xB4, 0x1F};

struct Backend {
    Backend(SharedDevice& of, ggml_backend_dev_t device_handle) : device(of), stream(of) {
        handle.guid = &guid;
        handle.device = device_handle;
        handle.context = this;
    }

    ggml_backend handle{};
    SharedDevice& device;
    Stream stream;
    LeftoverNotice notice;
};

Backend& backend_of(ggml_backend_t handle) { return *static_cast<Backend*>(handle->context); }

ggml_status report(const SharedDevice& device, const Result<Status>& status) {
    if (status && (*status == Status::Ok || *status == Status::Aborted)) {
        return *status == Status::Ok ? GGML_STATUS_SUCCESS : GGML_STATUS_ABORTED;
    }
    if (!status) {
        log(LogLevel::Error, device.name, ": ", status.error().message);
    } else if (*status == Status::BadIndex) {
        log(LogLevel::Error, device.name,
            ": a row or expert index in the graph's data is out of range");
    } else {
        log(LogLevel::Error, device.name,
            ": the device refused a batch: it was damaged, or a view reaches outside its buffer");
    }
    return GGML_STATUS_FAILED;
}

ggml_status compute(ggml_backend_t handle, ggml_cgraph* graph) {
    return guarded(GGML_STATUS_ALLOC_FAILED, [&] {
        Backend& backend = backend_of(handle);
        if (static_cast<size_t>(graph->n_nodes) > max_ops) {
            return report(backend.device, error("a graph may have at most ", max_ops, " nodes"));
        }
        const auto import = [&] {
            backend.notice.consider(*graph, backend.device);
            return import_graph(*graph, backend.device);
        };
        if (backend.device.options.verify) {
            return report(backend.device, verify(import, backend.device));
        }
        return report(backend.device, backend.stream.compute(graph_key(*graph), import));
    });
}

void free_backend(ggml_backend_t handle) {
    const std::unique_ptr<Backend> backend(&backend_of(handle));
    guarded(false, [&] {
        const StreamCounts& counts = backend->stream.counts();
        log(LogLevel::Debug, backend->device.name, " ran ", counts.nodes, " nodes in ",
            counts.graphs, " graphs from ", counts.plans, " plans");
        return true;
    });
}

} // namespace

ggml_backend_t make_backend(SharedDevice& device, ggml_backend_dev_t handle) {
    ggml_backend& backend = (new Backend(device, handle))->handle;
    backend.iface.get_name = [](ggml_backend_t self) {
        return backend_of(self).device.name.c_str();
    };
    backend.iface.free = free_backend;
    backend.iface.graph_compute = compute;
    return &backend;
}

Stream* stream_of(ggml_backend_t backend) {
    return backend != nullptr && backend->guid == &guid ? &backend_of(backend).stream : nullptr;
}

} // namespace hexloom::ggml
