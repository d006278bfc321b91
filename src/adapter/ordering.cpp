#include "adapter/ordering.h"

#include "adapter/backend.h"
#include "adapter/buffers.h"
#include "adapter/guard.h"
#include "host/runtime/transfers.h"

namespace hexloom::ggml {
namespace {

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
    const BufferState* state = state_of(root_of(tensor).buffer);
    if (stream == nullptr || state == nullptr || &state->device != &stream->device()) {
        return std::nullopt;
    }
    return Range{*stream, *state->buffer, offset_of(tensor, *state) + offset, bytes};
}

void synchronize(ggml_backend_t backend) {
    guarded(false, [&] {
        SharedDevice& device = stream_of(backend)->device();
        device.finish(device.mark());
        return true;
    });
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
    event.device = &stream_of(backend)->device();
    event.mark = guarded(CommandQueue::Ticket{0}, [&] { return event.device->mark(); });
}

void finish_event(ggml_backend_dev_t /*device*/, ggml_backend_event_t handle) {
    guarded(false, [&] {
        if (const Event& event = event_of(handle); event.device != nullptr) {
            event.device->finish(event.mark);
        }
        return true;
    });
}

void wait_for_event(ggml_backend_t backend, ggml_backend_event_t handle) {
    if (handle->device->iface.event_synchronize != finish_event) { // another backend's
        ggml_backend_event_synchronize(handle);
        return;
    }
    guarded(false, [&] {
        Stream& stream = *stream_of(backend);
        const Event& event = event_of(handle);
        if (event.device == nullptr || event.device == &stream.device()) {
            return true;
        }
        const auto finish = [device = event.device, mark = event.mark] { device->finish(mark); };
        const auto queue = [&] {
            const std::unique_lock lock = stream.device().lock();
            stream.queue_step(finish);
            return true;
        };
        if (!stream.device().queue || !guarded(false, queue)) {
            finish();
        }
        return true;
    });
}

} // namespace

void add_ordering(ggml_backend_i& interface) {
    interface.synchronize = synchronize;
    interface.set_tensor_async = set_async;
    interface.get_tensor_async = get_async;
    interface.cpy_tensor_async = copy_async;
    interface.event_record = record_event;
    interface.event_wait = wait_for_event;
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

} // namespace hexloom::ggml
