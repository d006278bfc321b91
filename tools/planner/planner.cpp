// The planner's entry point. It is the plug-in over a planning device, with some of its functions
// wrapped: buffers drop the weights that they are given, and a backend records its plans.
//
// Between placing a graph and running it, llama.cpp fills its inputs, and a mask grows as the
// square of the batch. So the planner answers as soon as its last node has an address, and ends the
// program. Only where earlier graphs must fill the context does it wait for the last one to run.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "adapter/backend.h"
#include "adapter/meanings.h"
#include "adapter/node.h"
#include "adapter/registry.h"
#include "adapter/slice.h"
#include "diagnostics/log.h"
#include "gguf.h"
#include "loader/adapter.h"
#include "os/environment.h"
#include "os/path.h"
#include "planning_device.h"
#include "protocol.h"
#include "recorder.h"

namespace hexloom::tools {
namespace {

struct Planner {
    ggml::DeviceEntry* device;
    ggml_backend_device_i device_functions;
    ggml_backend_buffer_type_i buffer_functions;
    ggml_backend_i backend_functions;
    uint64_t buffer_bytes;
    ggml_tensor** last_slice;
    std::optional<Recorder> recorder;
    SwapCounter swaps;
    std::string last_error;
    ggml_backend_t backend;
    std::vector<ggml_cgraph*> slices; ///< ours, of the graph that ggml has split last
    ggml_cgraph latest_slice;         ///< up to its last node that runs
    const ggml_tensor* last_node;
} planner;

[[noreturn]] void finish(std::string_view mark, const std::string& line) {
    std::cout << mark << line << '\n' << std::flush;
    std::_Exit(0);
}

void keep_layout_only(ggml_backend_buffer_t handle, ggml_tensor* tensor, const void* /*data*/,
                      size_t /*offset*/, size_t /*size*/) {
    const std::optional<Matrices> matrices = Matrices::of(ggml::view_of(*tensor, 0));
    if (matrices && handle->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        Buffer& buffer = *ggml::state_of(handle)->buffer;
        buffer.assume_tiled(static_cast<uint8_t*>(tensor->data) - buffer.memory().data(),
                            *matrices);
    }
}

/// Only the last graph counts: those before it fill the context.
ggml_status compute(ggml_backend_t backend, ggml_cgraph* slice) {
    if (!planner.recorder || !std::less()(planner.last_slice, slice->nodes)) {
        planner.recorder.emplace(*slice, planner.device->shared);
        planner.swaps = {};
    }
    planner.last_slice = slice->nodes;
    if (planner.backend_functions.graph_compute(backend, slice) == GGML_STATUS_SUCCESS) {
        planner.backend_functions.synchronize(backend);
        planner.recorder->add(*ggml::stream_of(backend)->last_plan());
    } else {
        planner.recorder->fail(planner.last_error);
    }
    return GGML_STATUS_SUCCESS;
}

void free_backend(ggml_backend_t backend) {
    if (planner.recorder) {
        finish(answer_mark, planner.recorder->answer(planner.buffer_bytes, planner.swaps)
                                .dump(-1, ' ', false, Json::error_handler_t::replace));
    }
    planner.backend_functions.free(backend);
}

/// ggml shows each slice before it places the graph. Later versions pass a third argument.
template <class... More>
void note_slice(ggml_backend_t backend, ggml_cgraph* slice, More... /*more*/) {
    ggml_cgraph& latest = planner.latest_slice;
    if (slice->visited_hash_set.keys != latest.visited_hash_set.keys ||
        !std::less()(latest.nodes, slice->nodes)) {
        planner.slices.clear();
    }
    planner.backend = backend;
    planner.slices.push_back(slice);
    latest = *slice;
    while (latest.n_nodes > 0 && !ggml::runs(*latest.nodes[latest.n_nodes - 1])) {
        --latest.n_nodes;
    }
    planner.last_node = latest.n_nodes > 0 ? latest.nodes[latest.n_nodes - 1] : nullptr;
}

ggml_status note_address(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor) {
    if (tensor != planner.last_node) {
        return GGML_STATUS_SUCCESS;
    }
    // Nodes are placed in their order, so those that have no buffer yet are the CPU's.
    ggml_backend_buffer_type& host_type = planner.device->host_buffers.handle;
    ggml_backend_buffer_t host = host_type.iface.alloc_buffer(&host_type, 1);
    const ggml_hash_set& all = planner.latest_slice.visited_hash_set;
    for (size_t slot = 0; slot < all.size; ++slot) {
        if (ggml_bitset_get(all.used, slot) && all.keys[slot]->buffer == nullptr) {
            all.keys[slot]->buffer = host;
        }
    }
    planner.slices.back()->n_nodes = planner.latest_slice.n_nodes;
    for (ggml_cgraph* slice : planner.slices) {
        compute(planner.backend, slice);
    }
    free_backend(planner.backend);
    return GGML_STATUS_SUCCESS;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t buffer = planner.buffer_functions.alloc_buffer(type, bytes);
    if (buffer != nullptr) {
        buffer->iface.set_tensor = keep_layout_only;
        buffer->iface.clear = [](ggml_backend_buffer_t, uint8_t) {};
        buffer->iface.init_tensor = note_address;
        planner.buffer_bytes += bytes;
    }
    return buffer;
}

bool fills_context() {
    return std::ranges::any_of(os::program_arguments(), [](const std::string& argument) {
        return argument == "-d" || argument == "--n-depth" || argument == "--n_depth";
    });
}

ggml_backend_t make_backend(ggml_backend_dev_t device, const char* parameters) {
    ggml_backend_t backend = planner.device_functions.init_backend(device, parameters);
    if (backend != nullptr) {
        planner.backend_functions = backend->iface;
        backend->iface.graph_compute = compute;
        backend->iface.free = free_backend;
        if (!fills_context()) {
            backend->iface.graph_optimize = note_slice;
        }
    }
    return backend;
}

Result<> check_magic(const std::string& path) {
    std::ifstream file(os::path_from(path), std::ios::binary);
    if (!file) {
        return error("cannot be opened for reading");
    }
    std::string start(32, '\0');
    start.resize(file.read(start.data(), std::ssize(start)).gcount());
    if (start.starts_with(GGUF_MAGIC)) {
        return Done{};
    }
    if (start.empty()) {
        return error("is empty");
    }
    constexpr std::pair<std::string_view, const char*> look_alikes[] = {
        {"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"},
        {"<", "a web page; download the model itself"},
        {"lmgg", "in ggml's older format, as whisper.cpp's models are"}};
    for (const auto& [magic, what] : look_alikes) {
        if (start.starts_with(magic)) {
            return error("is not a GGUF file: it is {}", what);
        }
    }
    return error("is not a GGUF file: it does not start with the letters GGUF");
}

/// Whether a file is a whole GGUF model, and if not, what it is instead.
Result<> check_model_file(const std::string& path) {
    std::error_code failure;
    const uint64_t bytes = std::filesystem::file_size(os::path_from(path), failure);
    if (failure) {
        return error("cannot be read: {}", failure.message());
    }
    HEXLOOM_TRY(check_magic(path));
    const std::unique_ptr<gguf_context, decltype(&gguf_free)> header(
        gguf_init_from_file(path.c_str(), {.no_alloc = true}), gguf_free);
    if (!header) {
        return error("has a GGUF header that is truncated, damaged or of an unknown version");
    }
    uint64_t needed = 0;
    for (int64_t i = 0; i < gguf_get_n_tensors(header.get()); ++i) {
        needed = std::max<uint64_t>(needed, gguf_get_data_offset(header.get()) +
                                                gguf_get_tensor_offset(header.get(), i) +
                                                gguf_get_tensor_size(header.get(), i));
    }
    if (bytes < needed) {
        return error("is truncated: it has {} of its {} bytes", bytes, needed);
    }
    return Done{};
}

Result<ggml_backend_reg_t> open(const char* model, const char* machine) {
    if (model == nullptr || machine == nullptr) {
        return error("this module is for `hexloom explain`; the plug-in is libggml-hexloom.so");
    }
    HEXLOOM_TRY(check_model_file(model).reworded("'{}' {}", model));
    const Options options = HEXLOOM_TRY(read_options(os::environment));
    const char* profile = os::environment(profile_variable);
    std::unique_ptr<Device> device =
        HEXLOOM_TRY(profile != nullptr && *profile != 0
                        ? open_profiled_device(profile, options, planner.swaps)
                        : open_planning_device(machine, options, planner.swaps));
    log_sink = [](LogLevel level, const char* line) {
        planner.last_error = level == LogLevel::Error ? line : planner.last_error;
    };
    ggml::start_checking_meanings(options);
    std::vector<std::unique_ptr<Device>> devices;
    devices.push_back(std::move(device));
    auto* registry = new ggml::Registry(std::move(devices), options);
    planner.device = &registry->devices.front();
    planner.device_functions = planner.device->handle.iface;
    planner.device->handle.iface.init_backend = make_backend;
    planner.buffer_functions = planner.device->buffers.handle.iface;
    planner.device->buffers.handle.iface.alloc_buffer = allocate;
    return &registry->handle;
}

loader::Opened open_planner() {
    const auto registry = open(os::environment(model_variable), os::environment(machine_variable));
    if (!registry) {
        finish(refusal_mark, registry.error().message);
    }
    return {*registry, planner.device->shared.name};
}

} // namespace

extern "C" const loader::Adapter HEXLOOM_ADAPTER{HEXLOOM_GGML_VERSION, ggml::check_layout,
                                                 open_planner};

} // namespace hexloom::tools
