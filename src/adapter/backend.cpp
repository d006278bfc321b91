// ggml's interface of a backend. On a device without a queue, asynchronous copies and events all
// take effect at once.

#include "adapter/backend.h"

#include "adapter/buffers.h"
#include "adapter/guard.h"
#include "diagnostics/log.h"
#include "host/runtime/transfers.h"

namespace hexloom::ggml {
namespace {

ggml_guid guid = {0x48, 0x65, 0x78, 0x6C, 0x6F, 0x6F, 0x6D, 0x4B,
                  0x91, 0x3D, 0x5A, 0xC7, 0x0E, 0x82, 0xB4, 0x1F};

Backend& backend_of(ggml_backend_t handle) { return *static_cast<Backend*>(handle->context); }

void free_backend(ggml_backend_t handle) {
    const std::unique_ptr<Backend> backend(&backend_of(handle));
    --backend->device.backends;
    guarded([&] {
        const StreamCounts& counts = backend->stream.counts();
        const int64_t planning = counts.planning.microseconds();
        const int64_t running = counts.running.microseconds();
        log(LogLevel::Debug,
            "{} ran {} nodes in {} graphs from {} plans; planning took {} us, other host work {} "
            "us and the device {} us",
            backend->device.name, counts.nodes, counts.graphs, counts.plans, planning,
            backend->computing.microseconds() - planning - running, running);
        if (backend->device.device->engines() != nullptr) {
            log(LogLevel::Debug, "{} gave {} graphs to the NPU and {} to the host",
                backend->device.name, counts.npu_graphs, counts.graphs - counts.npu_graphs);
        }
    });
}

struct Event {
    ggml_backend_event handle;
    SharedDevice* device = nullptr; ///< null until it is recorded
    CommandQueue::Ticket mark = 0;
};

Event& event_of(ggml_backend_event_t handle) { return *static_cast<Event*>(handle->context); }

/// If the backend is ours, and the tensor is on its device.
std::optional<Range> range_of(ggml_backend_t backend, const ggml_tensor& tensor, size_t offset,
                              size_t bytes) {
    Stream* stream = stream_of(backend);
    const BufferState* state = stream != nullptr ? state_on(stream->device(), tensor) : nullptr;
    if (state == nullptr) {
        return std::nullopt;
    }
    return Range{*stream, *state->buffer, offset_of(tensor, *state) + offset, bytes};
}

void synchronize(ggml_backend_t backend) {
    SharedDevice& device = backend_of(backend).device;
    guarded([&] { device.finish(device.mark()); });
}

void set_async(ggml_backend_t backend, ggml_tensor* tensor, const void* data, size_t offset,
               size_t size) {
    // A weight is tiled on its way in, which is not done in a queue.
    const bool is_weight = root_of(*tensor).buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    const std::optional<Range> to = range_of(backend, *tensor, offset, size);
    if (is_weight || !to || !guarded(false, [&] { return queue_write(*to, data); })) {
        synchronize(backend);
        ggml_backend_tensor_set(tensor, data, offset, size);
    }
}

void get_async(ggml_backend_t backend, const ggml_tensor* tensor, void* data, size_t offset,
               size_t size) {
    const std::optional<Range> from = range_of(backend, *tensor, offset, size);
    if (!from || !guarded(false, [&] { return queue_read(*from, data); })) {
        synchronize(backend);
        ggml_backend_tensor_get(tensor, data, offset, size);
    }
}

bool copy_async(ggml_backend_t from_backend, ggml_backend_t to_backend, const ggml_tensor* source,
                ggml_tensor* destination) {
    const size_t bytes = ggml_nbytes(source);
    const std::optional<Range> from = range_of(from_backend, *source, 0, bytes);
    const std::optional<Range> to = range_of(to_backend, *destination, 0, bytes);
    return from && to && guarded(false, [&] { return queue_copy(*from, *to); });
}

void record_event(ggml_backend_t backend, ggml_backend_event_t handle) {
    Event& event = event_of(handle);
    event.device = &backend_of(backend).device;
    event.mark = guarded(CommandQueue::Ticket{0}, [&] { return event.device->mark(); });
}

void finish_event(ggml_backend_dev_t /*device*/, ggml_backend_event_t handle) {
    if (const Event& event = event_of(handle); event.device != nullptr) {
        guarded([&] { event.device->finish(event.mark); });
    }
}

void wait_for_event(ggml_backend_t backend, ggml_backend_event_t handle) {
    if (handle->device->iface.event_synchronize != finish_event) { // another backend's
        ggml_backend_event_synchronize(handle);
        return;
    }
    Backend& own = backend_of(backend);
    const Event& event = event_of(handle);
    if (event.device == nullptr || event.device == &own.device) {
        return;
    }
    const auto finish = [device = event.device, mark = event.mark] { device->finish(mark); };
    const auto queue = [&] {
        const std::unique_lock lock = own.device.lock();
        own.stream.queue_step(finish);
        return true;
    };
    if (!own.device.queue || !guarded(false, queue)) {
        guarded(finish);
    }
}

} // namespace

ggml_backend_t make_backend(SharedDevice& device, ggml_backend_dev_t handle) {
    auto* own = new Backend{.device = device};
    ggml_backend& backend = own->handle;
    backend.guid = &guid;
    backend.device = handle;
    backend.context = own;
    backend.iface.get_name = [](ggml_backend_t self) {
        return backend_of(self).device.name.c_str();
    };
    backend.iface.free = free_backend;
    backend.iface.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
        return backend_of(self).compute(*graph);
    };
    backend.iface.graph_optimize = [](ggml_backend_t self, ggml_cgraph* slice, auto... /*later*/) {
        guarded([&] { backend_of(self).dry_run.consider(*slice, backend_of(self).device); });
    };
    backend.iface.synchronize = synchronize;
    backend.iface.set_tensor_async = set_async;
    backend.iface.get_tensor_async = get_async;
    backend.iface.cpy_tensor_async = copy_async;
    backend.iface.event_record = record_event;
    backend.iface.event_wait = wait_for_event;
    ++device.backends;
    return &backend;
}

void add_events(ggml_backend_device_i& interface) {
    interface.event_new = [](ggml_backend_dev_t device) {
        return guarded<ggml_backend_event_t>(nullptr, [&] {
            auto* event = new Event;
            event->handle = {device, event};
            return &event->handle;
        });
    };
    interface.event_free = [](ggml_backend_dev_t, ggml_backend_event_t handle) {
        delete &event_of(handle);
    };
    interface.event_synchronize = finish_event;
}

Backend* own_backend(ggml_backend_t backend) {
    return backend != nullptr && backend->guid == &guid ? &backend_of(backend) : nullptr;
}

Stream* stream_of(ggml_backend_t backend) {
    Backend* own = own_backend(backend);
    return own != nullptr ? &own->stream : nullptr;
}

} // namespace hexloom::ggml
