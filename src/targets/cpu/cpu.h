#pragma once

#include "device/exec/run.h"
#include "host/runtime/device.h"
#include "host/support/options.h"

namespace hexloom {

/// The kernels as they were compiled for one instruction set.
struct InstructionSet {
    const char* name;
    uint32_t vector_bytes;
    WorkFunction* work;
    bool usable; ///< on this processor
};

/// All that were built, the slowest first.
std::vector<InstructionSet> instruction_sets();

std::unique_ptr<Device> make_cpu_device(const Options& options, const InstructionSet& set);

/// With the best instruction set that the processor and the option ISA allow.
Result<std::unique_ptr<Device>> open_cpu(const Options& options);

} // namespace hexloom
