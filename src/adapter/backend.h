#pragma once

#include "adapter/cpu_nodes.h"
#include "adapter/fallback.h"
#include "adapter/import.h"
#include "adapter/sizing.h"

namespace hexloom::ggml {

/// A ggml backend is a Stream.
struct Backend {
    Backend(SharedDevice& of, ggml_backend_dev_t device_handle);

    ggml_backend handle{};
    Slack slack{};
    SharedDevice& device;
    Stream stream;
    Fallback fallback;
    CpuNodeWatch cpu_nodes;
    DryRun dry_run;
    Stopwatch computing;
    EarlierNode last;   ///< of the last graph
    EarlierNode summed; ///< by the last all-reduce
};

ggml_backend_t make_backend(SharedDevice& device, ggml_backend_dev_t handle);

/// Null if the backend is not one of ours.
Backend* own_backend(ggml_backend_t backend);
Stream* stream_of(ggml_backend_t backend);

} // namespace hexloom::ggml
