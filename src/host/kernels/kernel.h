#pragma once

// The table of batch/plans/kernels.h as the host walks it.

#include <any>
#include <span>
#include <string_view>

#include "diagnostics/result.h"
#include "host/graph/graph.h"
#include "host/kernels/work.h"

namespace hexloom {

struct Kernel;
struct Terms;
class Trial;

/// An op as one kernel would run it.
struct Solution : Work {
    const Kernel* kernel = nullptr;
    std::any params; ///< the Params of its row's op and plan
    /// Its estimate on the machine for which kernels are compared, whatever the workers are.
    double typical_cycles = 0;
};

/// What a command has itself written back from the cache by the time that it copies around it.
struct WrittenBack {
    bool workspace = false;
    std::vector<Operand> operands;
};

/// A row with its types erased. host/kernels/define.h says what the members do.
struct Kernel {
    const char* name;
    const char* purpose;
    KernelCode code;
    Unit needs;
    size_t op; ///< its position in Meaning
    Result<Solution> (*solve)(const Op& op, const Machine& machine);
    void (*price)(const Solution& solution, Terms& terms);
    void (*known_answer)(Trial& trial);
    /// What a command carries.
    std::string_view (*encode)(const Solution& solution);
    WrittenBack (*written_back)(const uint8_t* encoded, uint32_t phase);
    bool needs_no_option;
    bool takes_halves;

    [[nodiscard]] size_t number() const { return static_cast<size_t>(code); }
};

std::span<const Kernel> kernels();

/// Refuses what none of an op's kernels could run, so that they need not check it each.
Result<> check_op(const Op& op, const Machine& machine);

const char* name_of(Unit unit);

} // namespace hexloom
