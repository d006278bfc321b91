#include "adapter/registry.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "adapter/backend.h"
#include "adapter/guard.h"
#include "adapter/habits.h"
#include "adapter/import.h"
#include "diagnostics/log.h"

namespace hexloom::ggml {
namespace {

/// ggml aborts if a scheduler is given more, with the CPU backend.
constexpr ptrdiff_t max_scheduled_devices = 15;

/// Ollama takes its devices' totals for video memory, and from 23 GiB on multiplies its default
/// context by 8 or 64. It places a model by the free memory, so a larger one still fits.
constexpr uint64_t ollamas_total_memory = uint64_t{22} << 30;

DeviceEntry& entry(ggml_backend_dev_t handle) {
    return *static_cast<DeviceEntry*>(handle->context);
}
Registry& registry(ggml_backend_reg_t handle) { return *static_cast<Registry*>(handle->context); }

bool takes_only_experts(const SharedDevice& device) {
    return device.options.host_experts && !device.device->is_npu();
}

// llama.cpp uses an integrated GPU only where it finds no other, so our host kernels take no layers
// from a real one. An accelerator gets no layers, but the first pick of the weights left on the
// host.
enum ggml_backend_dev_type device_type(ggml_backend_dev_t handle) {
    if (takes_only_experts(entry(handle).shared)) {
        return GGML_BACKEND_DEVICE_TYPE_ACCEL;
    }
    return entry(handle).shared.device->is_npu() ? GGML_BACKEND_DEVICE_TYPE_GPU
                                                 : GGML_BACKEND_DEVICE_TYPE_IGPU;
}

void get_memory(ggml_backend_dev_t handle, size_t* free, size_t* total) {
    const SharedDevice& device = entry(handle).shared;
    const MemoryReport report = guarded(MemoryReport{}, [&] { return device.device->memory(); });
    // A program adds up its devices' memory, and all of ours have the system's, unless MBUF says.
    const bool is_stated = device.device->is_npu() && device.options.total_buffer_bytes != 0;
    *free = report.free / (is_stated ? 1 : device.sharers());
    *total = report.total / (is_stated ? 1 : device.sharers());
    if (dialect().is_ollama) {
        *total = std::min<uint64_t>(*total, ollamas_total_memory / device.sharers());
    }
}

void get_props(ggml_backend_dev_t handle, ggml_backend_dev_props* props) {
    const DeviceEntry& device = entry(handle);
    *props = {};
    props->name = device.shared.name.c_str();
    props->description = device.description.c_str();
    props->type = device_type(handle);
    props->caps.host_buffer = device.shared.options.host_buffers;
    props->caps.async = device.shared.queue != nullptr;
    props->caps.events = true;
    complete(*props);
    get_memory(handle, &props->memory_free, &props->memory_total);
}

/// Whether a node's result already has a place that the CPU backend cannot write. ggml's scheduler
/// then asks only the backends that can, and aborts if they all refuse.
bool is_placed_on_a_device(const ggml_tensor& node) {
    ggml_backend_buffer_t buffer = root_of(node).buffer;
    return buffer != nullptr && !ggml_backend_buffer_is_host(buffer);
}

/// llama.cpp chooses where a weight goes by asking about an op on it in an empty buffer of each
/// type.
bool is_trial_of_weight(const ggml_tensor& node, const BufferType& type) {
    return std::ranges::any_of(node.src, [&](const ggml_tensor* source) {
        return source != nullptr && source->buffer != nullptr &&
               source->buffer->buft == &type.handle && source->buffer->size == 0;
    });
}

bool is_part_of_experts(const ggml_tensor& node) {
    const std::string_view op = op_of(node);
    return op == "MUL_MAT_ID" || op == "ADD_ID" || costs_nothing(node) ||
           (op == "GLU" &&
            (op_of(root_of(*node.src[0])) == "MUL_MAT_ID" || op_of(*node.src[0]) == "ADD_ID"));
}

bool supports_op(ggml_backend_dev_t handle, const ggml_tensor* node) {
    return guarded(false, [&] {
        const SharedDevice& device = entry(handle).shared;
        if (op_of(*node) == "MUL_MAT_ID" &&
            std::string_view(node->src[0]->name).starts_with("moe_cache.")) {
            entry(handle).has_expert_cache = true;
        }
        if (is_trial_of_weight(*node, entry(handle).buffers)) {
            registry(handle->reg).is_split_by_layer = true;
        }
        if (is_placed_on_a_device(*node) || entry(handle).has_been_split) {
            return true; // the CPU backend computes it, if need be
        }
        // Our host type is tried before the CPU backend's repacked one, so a weight that stays on
        // the host would lose its fast layout.
        if (is_trial_of_weight(*node, entry(handle).host_buffers) ||
            (takes_only_experts(device) && !is_part_of_experts(*node))) {
            return false;
        }
        const Result<> supported = check_support(*node, device);
        if (!supported && device.options.verbose) {
            log(LogLevel::Info, "{} refuses {}", device.name, supported.error().message);
        }
        return static_cast<bool>(supported);
    });
}

ggml_backend_t init_backend(ggml_backend_dev_t handle, const char* /*parameters*/) {
    return guarded<ggml_backend_t>(nullptr, [&]() -> ggml_backend_t {
        const Registry& all = registry(handle->reg);
        const ptrdiff_t others = std::ranges::count_if(all.devices, [&](const DeviceEntry& each) {
            return &each.handle != handle && each.shared.backends > 0;
        });
        if (all.is_split_by_layer && others >= max_scheduled_devices) {
            log(LogLevel::Error,
                "a split by layer can use at most {} devices, since ggml's scheduler holds {} "
                "backends and the CPU is one; choose some with -dev, or lower HEXLOOM_DEVICES",
                max_scheduled_devices, max_scheduled_devices + 1);
            return nullptr;
        }
        return make_backend(entry(handle).shared, handle);
    });
}

ggml_backend_device_i device_interface() {
    ggml_backend_device_i interface{};
    interface.get_name = [](ggml_backend_dev_t self) { return entry(self).shared.name.c_str(); };
    interface.get_description = [](ggml_backend_dev_t self) {
        return entry(self).description.c_str();
    };
    interface.get_memory = get_memory;
    interface.get_type = device_type;
    interface.get_props = get_props;
    interface.init_backend = init_backend;
    interface.get_buffer_type = [](ggml_backend_dev_t self) { return &entry(self).buffers.handle; };
    interface.get_host_buffer_type = [](ggml_backend_dev_t self) {
        return entry(self).shared.options.host_buffers ? &entry(self).host_buffers.handle : nullptr;
    };
    interface.supports_op = supports_op;
    interface.supports_buft = [](ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
        return type == &entry(self).buffers.handle ||
               (type == &entry(self).host_buffers.handle && !entry(self).has_expert_cache);
    };
    add_events(interface);
    return interface;
}

void set_threads(ggml_backend_t backend, int threads) {
    if (Stream* stream = stream_of(backend)) {
        stream->set_threads(std::max(threads, 0));
    }
}

void set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void* context) {
    if (Stream* stream = stream_of(backend)) {
        stream->set_abort({callback, context});
    }
}

void* entry_point(ggml_backend_reg_t /*registry*/, const char* name) {
    const std::pair<std::string_view, void*> table[] = {
        {"ggml_backend_set_n_threads", reinterpret_cast<void*>(set_threads)},
        {"ggml_backend_set_abort_callback", reinterpret_cast<void*>(set_abort_callback)},
        {"ggml_backend_comm_init", reinterpret_cast<void*>(comm_init)},
        {"ggml_backend_comm_allreduce_tensor", reinterpret_cast<void*>(comm_all_reduce)},
        {"ggml_backend_comm_free", reinterpret_cast<void*>(comm_free)},
    };
    for (const auto& [known, function] : table) {
        if (std::string_view(name).ends_with(known)) { // after HEXLOOM_GGML_PREFIX
            return function;
        }
    }
    return nullptr;
}

} // namespace

DeviceEntry::DeviceEntry(std::string name, std::unique_ptr<Device> device, const Options& options,
                         ggml_backend_reg_t registry)
    : handle{device_interface(), registry, this},
      shared{std::move(name), std::move(device), options, {}},
      description(shared.device->description()), buffers(shared, &handle, false),
      host_buffers(shared, &handle, true) {}

Registry::Registry(std::vector<std::unique_ptr<Device>> opened, const Options& options) {
    handle.api_version = GGML_BACKEND_API_VERSION;
    handle.context = this;
    handle.iface.get_name = [](ggml_backend_reg_t) { return "Hexloom"; };
    handle.iface.get_device_count = [](ggml_backend_reg_t self) {
        return registry(self).devices.size();
    };
    handle.iface.get_device = [](ggml_backend_reg_t self, size_t index) {
        return index < registry(self).devices.size() ? &registry(self).devices[index].handle
                                                     : nullptr;
    };
    handle.iface.get_proc_address = entry_point;
    std::set<std::string> names;
    for (std::unique_ptr<Device>& device : opened) {
        const char* prefix = device->is_npu() ? "HTP" : "LOOM";
        std::string name = prefix + (device->number.empty() ? "0" : device->number);
        for (int number = 0; !names.insert(name).second; ++number) {
            name = text("{}{}", prefix, number);
        }
        SharedDevice& shared =
            devices.emplace_back(std::move(name), std::move(device), options, &handle).shared;
        shared.options.model_names = model_names;
        shared.team = &team;
        team.devices.push_back(&shared);
        if (opened.size() > 1) {
            shared.queue = std::make_unique<CommandQueue>(*shared.device);
            // The host program writes the next inputs there without waiting for a queue.
            shared.options.host_buffers = false;
        }
    }
}

} // namespace hexloom::ggml
