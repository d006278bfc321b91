#include "adapter/buffers.h"

#include "adapter/guard.h"
#include "adapter/node.h"
#include "adapter/sizing.h"
#include "diagnostics/log.h"
#include "host/runtime/failure.h"
#include "host/runtime/weight_cache.h"
#include "os/pages.h"

namespace hexloom::ggml {
namespace {

BufferState& state(ggml_backend_buffer_t buffer) {
    return *static_cast<BufferState*>(buffer->context);
}
BufferType& type(ggml_backend_buffer_type_t handle) {
    return *static_cast<BufferType*>(handle->context);
}

std::optional<Matrices> matrices_of(const ggml_tensor& tensor) {
    return Matrices::of(view_of(tensor, 0));
}

/// The one step between allocating a buffer and writing a tensor that can report a failure.
ggml_status init_tensor(ggml_backend_buffer_t handle, ggml_tensor* tensor) {
    return guarded(GGML_STATUS_ALLOC_FAILED, [&] {
        const BufferState& own = state(handle);
        if (handle->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
            if (!own.buffer->is_compute_buffer) {
                const std::unique_lock lock = own.device.lock();
                own.buffer->is_compute_buffer = true;
            }
        } else if (!own.is_host && tensor->view_src == nullptr) {
            if (const std::optional<Matrices> matrices = matrices_of(*tensor)) {
                const std::unique_lock lock = own.device.lock();
                own.buffer->expect(*matrices);
            }
        }
        return GGML_STATUS_SUCCESS;
    });
}

/// Runs access(buffer, where the tensor's byte `offset` is in it) while the device's queue is
/// empty. It may write `written` bytes there. Nothing on the way may fail, since ggml could not be
/// told.
template <class Access>
void with_bytes(ggml_backend_buffer_t handle, const ggml_tensor* tensor, size_t offset,
                size_t written, const Access& access) {
    guarded([&] {
        Buffer& buffer = *state(handle).buffer;
        SharedDevice& device = state(handle).device;
        const uint64_t start = (tensor != nullptr ? offset_of(*tensor, state(handle)) : 0) + offset;
        std::unique_lock lock = device.lock_idle();
        if (written > 0 && buffer.has_tiles(start, written)) { // its layout will change
            device.running.wait_for(&buffer, lock);
        }
        access(buffer, start);
    });
}

void free_buffer(ggml_backend_buffer_t buffer) {
    const std::unique_ptr<BufferState> owned(&state(buffer));
    guarded([&] {
        std::unique_lock lock = owned->device.lock_idle();
        owned->device.running.wait_for(owned->buffer.get(), lock);
        for (Stream* stream : owned->device.streams) {
            stream->forget(*owned->buffer);
        }
        owned->buffer.reset();
    });
}

void set_tensor(ggml_backend_buffer_t handle, ggml_tensor* tensor, const void* data, size_t offset,
                size_t size) {
    const auto* bytes = static_cast<const uint8_t*>(data);
    const bool is_weight =
        handle->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS && !state(handle).is_host;
    with_bytes(handle, tensor, offset, size, [&](Buffer& buffer, uint64_t start) {
        if (!is_weight) {
            buffer.write(start, {bytes, size});
            return;
        }
        std::optional<Matrices> matrices;
        attempt([&] { matrices = matrices_of(*tensor); }); // else it is tiled at its first use
        const bool is_whole = matrices && size == matrices->bytes();
        std::optional<WeightCache>& cache = type(handle->buft).weight_cache;
        load_weight(buffer, start, {{bytes, size}, is_whole ? matrices : std::nullopt},
                    cache ? &*cache : nullptr);
    });
}

ggml_backend_buffer_i buffer_interface() {
    ggml_backend_buffer_i interface{};
    interface.free_buffer = free_buffer;
    interface.get_base = [](ggml_backend_buffer_t buffer) -> void* {
        return state(buffer).buffer->memory().data();
    };
    interface.init_tensor = init_tensor;
    interface.set_tensor = set_tensor;
    interface.get_tensor = [](ggml_backend_buffer_t handle, const ggml_tensor* tensor, void* data,
                              size_t offset, size_t size) {
        with_bytes(handle, tensor, offset, 0, [&](const Buffer& buffer, uint64_t start) {
            buffer.read(start, {static_cast<uint8_t*>(data), size});
        });
    };
    interface.memset_tensor = [](ggml_backend_buffer_t handle, ggml_tensor* tensor, uint8_t value,
                                 size_t offset, size_t size) {
        with_bytes(handle, tensor, offset, size,
                   [&](Buffer& buffer, uint64_t start) { buffer.fill(start, size, value); });
    };
    interface.clear = [](ggml_backend_buffer_t handle, uint8_t value) {
        with_bytes(handle, nullptr, 0, handle->size,
                   [&](Buffer& buffer, uint64_t) { buffer.fill(0, handle->size, value); });
    };
    return interface;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t handle, size_t size) {
    return guarded<ggml_backend_buffer_t>(nullptr, [&]() -> ggml_backend_buffer_t {
        SharedDevice& device = type(handle).device;
        Result<std::unique_ptr<Memory>> memory = device.device->allocate(std::max<size_t>(size, 1));
        if (!memory) {
            log(LogLevel::Error, "{}: {}", device.name, memory.error().message);
            return nullptr;
        }
        auto buffer = std::make_unique<Buffer>(std::move(*memory));
        const uint64_t identity = buffer->epoch();
        auto owned = std::make_unique<BufferState>(
            BufferState{device, std::move(buffer), type(handle).is_host, identity});
        ggml_backend_buffer_t result =
            ggml_backend_buffer_init(handle, buffer_interface(), owned.get(), size);
        result->context = owned.release();
        return result;
    });
}

/// ggml cuts a model into buffers of this size. An op needs several at once: its weights', the
/// cache's, the compute buffer and the arena.
size_t max_size(ggml_backend_buffer_type_t handle) {
    const SharedDevice& device = type(handle).device;
    const uint64_t asked = device.options.max_buffer_bytes;
    const auto window = [&] { return device.device->machine(0).address_window; };
    return asked != 0 ? asked : guarded<uint64_t>(UINT64_MAX, window) / 6;
}

} // namespace

const BufferState* state_of(ggml_backend_buffer_t buffer) {
    return buffer != nullptr && buffer->iface.free_buffer == free_buffer ? &state(buffer) : nullptr;
}

const BufferState* state_on(const SharedDevice& device, const ggml_tensor& tensor) {
    const BufferState* own = state_of(root_of(tensor).buffer);
    return own != nullptr && &own->device == &device && tensor.data != nullptr ? own : nullptr;
}

uint64_t offset_of(const ggml_tensor& tensor, const BufferState& state) {
    return static_cast<const uint8_t*>(tensor.data) - state.buffer->memory().data();
}

BufferType::BufferType(SharedDevice& of, ggml_backend_dev_t device_handle, bool host)
    : device(of), name(of.name + (host ? "_Host" : "")), is_host(host) {
    handle.device = device_handle;
    handle.context = this;
    handle.iface.get_name = [](ggml_backend_buffer_type_t self) { return type(self).name.c_str(); };
    handle.iface.alloc_buffer = allocate;
    handle.iface.get_max_size = max_size;
    if (!host && of.device->target == "cpu" && !of.options.weight_cache.empty()) {
        weight_cache.emplace(of.options);
    }
    handle.iface.get_alignment = [](ggml_backend_buffer_type_t self) -> size_t {
        return type(self).weight_cache ? os::page_bytes() : region_alignment;
    };
    handle.iface.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor* tensor) {
        return charged_bytes(*tensor);
    };
    handle.iface.is_host = [](ggml_backend_buffer_type_t self) { return type(self).is_host; };
}

} // namespace hexloom::ggml
