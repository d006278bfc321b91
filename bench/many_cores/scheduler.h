#pragma once

// Runs the shipped scheduler on a simulated socket. Recorded times stand in for the kernels.

#include "device/exec/run.h"
#include "socket.h"

namespace hexloom::many_cores {

/// What one core took for a command, in nanoseconds.
struct Timing {
    double setup = 0; ///< that a worker's first task takes longer
    std::vector<double> tasks;
};

struct CommandCosts {
    Timing timing;
    double task_bytes = 0;     ///< through memory
    double gathered_bytes = 0; ///< that other workers have just written, and a task reads
    uint32_t gathering = 1;    ///< so many neighbouring tasks read the same of those
};

struct Timeline {
    std::vector<double> starts; ///< of each command's first task
    double end = 0;
};

/// Throws unless each task was done once, and within its stage. Commands that are `period` apart
/// may name the same weights, which then count as different ones.
Timeline simulate(const BatchView& batch, const std::vector<CommandCosts>& commands,
                  uint32_t period, SocketCosts costs);

} // namespace hexloom::many_cores
