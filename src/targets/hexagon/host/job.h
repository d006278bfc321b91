#pragma once

// The host's side of a Job.

#include <optional>

#include "host/runtime/device.h"
#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {

/// What the device records for a submission that asks for details.
struct Recording {
    bool counts = false;
    uint32_t events = 0; ///< for each worker, at most
};

/// Lays out a Job, or gives nothing if the batch's header asks for more than any batch may.
std::optional<Job> job_for(const Submission& submission, Recording recording);

/// Writes all but the buffers' descriptors.
void write_job(const Job& job, const Submission& submission, uint8_t* to);

/// Hands over what the device has recorded in a job that has run.
void read_profile(const Job& job, const uint8_t* from, std::span<uint64_t> times,
                  BatchDetails* details);

} // namespace hexloom::npu
