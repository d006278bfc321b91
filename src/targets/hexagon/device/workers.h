#pragma once

// The threads that run kernels. The thread of a FastRPC call runs none: its stack is too small.

#include "device/exec/run.h"

namespace hexloom::npu {

inline constexpr uint32_t worker_stack_bytes = 160 << 10;

bool threads_available();
/// Gives the number that run.
uint32_t start_workers(uint32_t count);
void stop_workers();

struct Scratchpad {
    uint8_t* start;
    uint32_t bytes;
    uint32_t worker_bytes;
};

/// The last worker to finish calls `done`.
void wake_workers(WorkFunction* work, Run& run, uint32_t workers, Scratchpad scratchpad,
                  void (*done)());
/// After that. False if the work did not run, for want of a vector unit.
bool workers_ran();

/// Tells the host that work is being done.
void show_life();

/// The members of a Platform that concern workers.
void relax(uint32_t spins);
CopyTicket start_copy(Worker& worker, const Piece& from, uint8_t* to, size_t pitch);
void finish_copy(Worker& worker, CopyTicket ticket);

} // namespace hexloom::npu
