#pragma once

// Hardware counters and events of the job that runs now.

#include "device/exec/run.h"
#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {

/// False if the system lets us count nothing.
bool choose_hardware_events(const uint16_t (&events)[hardware_counters]);

/// The functions below are called only while that job runs.
void start_recording(Job& job);

/// For worker 0, when it has done its part of one more command.
void take_sample();

/// One that began at `start` and ends now, in a job that asks for events.
void note_event(const Worker& worker, EventKind kind, uint64_t start);

} // namespace hexloom::npu
