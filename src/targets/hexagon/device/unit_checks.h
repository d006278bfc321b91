#pragma once

// The part of the self-test that a graph cannot do, since a graph chooses neither the worker of a
// task nor the address of its scratch. Each sets the run's status to a Problem if it fails.

#include "device/exec/run.h"

namespace hexloom::npu {

/// For every worker: each kind of transfer, on its own queue.
void check_own_queue(Run& run, Worker& worker);

/// These are for one worker that has all of VTCM, and work across a 256 KiB boundary of it.
void check_queue_at_boundary(Run& run, Worker& worker);
/// This one also finds out whether the unit has F16, and if not takes that out of the setup.
void check_matrix_unit_at_boundary(Run& run, Worker& worker);

} // namespace hexloom::npu
