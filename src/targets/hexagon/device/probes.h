#pragma once

// The loops that `hexloom bench` times.

#include "device/exec/run.h"
#include "targets/hexagon/device/resources.h"

namespace hexloom::npu {

/// What the workers run, or null. The request must outlive it.
WorkFunction* probe_for(const ProbeRequest& request);

/// Runs a probe that calls the system, on this thread.
Problem probe_system(ProbeRequest& request, const Resources& resources);

} // namespace hexloom::npu
