#pragma once

#include <atomic>
#include <deque>

#include "adapter/buffers.h"

namespace hexloom::ggml {

/// One device, as ggml sees it.
struct DeviceEntry {
    DeviceEntry(std::string name, std::unique_ptr<Device> device, const Options& options,
                ggml_backend_reg_t registry);

    ggml_backend_device handle{};
    Slack slack{};
    SharedDevice shared;
    const std::string description;
    BufferType buffers;
    BufferType host_buffers;
    /// llama.cpp's expert cache aborts unless the scheduler splits the graph at its lookup, and
    /// that happens only after some input was copied. So from then on, inputs are.
    std::atomic<bool> has_expert_cache = false;
    /// ggml's tensor split aborts on most graphs that have a node on the CPU backend. So once the
    /// device has been in one, it accepts every node.
    std::atomic<bool> has_been_split = false;
};

/// What the plug-in hands to ggml. It must outlive every backend and buffer made from it.
class Registry {
public:
    Registry(std::vector<std::unique_ptr<Device>> devices, const Options& options);

    ggml_backend_reg handle{};
    Slack slack{};
    Team team;
    /// Whether llama.cpp has put weights on one device by itself. A tensor split is one backend to
    /// ggml's scheduler, however many devices it has.
    std::atomic<bool> is_split_by_layer = false;
    std::deque<DeviceEntry> devices;
};

// The entry points of ggml's tensor split. After a null or a false, ggml sums by copies instead.
void* comm_init(ggml_backend_t* backends, size_t count);
bool comm_all_reduce(void* context, ggml_tensor** tensors);
void comm_free(void* context);

} // namespace hexloom::ggml
