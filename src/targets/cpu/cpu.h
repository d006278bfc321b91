#pragma once

#include "device/exec/run.h"
#include "host/options/options.h"
#include "host/runtime/device.h"

namespace hexloom {

/// The kernels as they were compiled for one instruction set.
struct InstructionSet {
    const char* name;
    uint32_t vector_bytes;
    WorkFunction* work;
    bool usable;                    ///< on this processor
    bool (*enable_amx)() = nullptr; ///< if the set has kernels for it, and the processor has it
};

/// All that were built, the slowest first.
std::vector<InstructionSet> instruction_sets();

/// The position there of the best that the processor has, and the option ISA allows.
Result<size_t> best_instruction_set(const Options& options);

/// The set's vector kernels are taken on trust. AMX is asked for, and checked, when the first batch
/// needs it; if either fails, the vector units do its work.
std::unique_ptr<Device> make_cpu_device(const Options& options, const InstructionSet& set);

/// With the best of the sets that gives the known answers. One that does not is dropped, with a
/// warning. A process checks each set once.
Result<std::unique_ptr<Device>> open_cpu(const Options& options,
                                         std::vector<InstructionSet> sets = instruction_sets());

} // namespace hexloom
