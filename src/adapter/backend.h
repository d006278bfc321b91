#pragma once

#include <unordered_map>

#include "adapter/import.h"
#include "adapter/sizing.h"

namespace hexloom::ggml {

struct NodeApart {
    int position;
    bool is_refused; ///< then ggml's CPU backend computes it; else only the NPU cannot
};

/// A ggml backend is a Stream.
struct Backend {
    ggml_status compute(const ggml_cgraph& graph);

    ggml_backend handle{};
    Slack slack{};
    SharedDevice& device;
    Stream stream{device};
    /// By a graph's key: its nodes that are computed apart from the rest.
    std::unordered_map<Hash, std::vector<NodeApart>, KeyHasher> apart;
    ggml_backend_ptr cpu;
    uint64_t imports = 0;
    bool has_warned = false; ///< of nodes that are left to the CPU backend
    DryRun dry_run;
    Stopwatch computing;
    EarlierNode last;   ///< of the last graph
    EarlierNode summed; ///< by the last all-reduce
};

ggml_backend_t make_backend(SharedDevice& device, ggml_backend_dev_t handle);
void add_events(ggml_backend_device_i& interface);

/// Null if the backend is not one of ours.
Backend* own_backend(ggml_backend_t backend);
Stream* stream_of(ggml_backend_t backend);

inline void set_cpu_threads(ggml_backend_t cpu, int threads) {
    if (const auto set_threads =
            reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
                cpu->device->reg, HEXLOOM_GGML_PREFIX "ggml_backend_set_n_threads"))) {
        set_threads(cpu, threads);
    }
}

} // namespace hexloom::ggml
