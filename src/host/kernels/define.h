#pragma once

// How a row of batch/plans/kernels.h gets its host half: a specialisation of `define`.

#include "host/kernels/kernel.h"
#include "host/kernels/terms.h"
#include "host/kernels/trial.h"

namespace hexloom {

/// The functions that it must have are references, so one that leaves any out does not compile.
template <class Row> struct Definition {
    using Plan = typename Row::Plan;
    using Kind = typename Row::Op;

    const char* name;
    const char* purpose; ///< a sentence for `hexloom kernels` and the manual
    /// Tiles the op, or gives an Error if it does not accept it. What it accepts runs correctly.
    /// Operands have been checked for what no kernel takes: empty, misaligned or oversized views.
    Result<Solved<Plan>> (&solve)(const Op& op, const Kind& params, const Machine& machine);
    void (&price)(const Params<Kind, Plan>& params, Terms& terms);
    /// Adds ops that the kernel accepts, at sizes that reach its loops.
    void (&known_answer)(Trial& trial);
    /// Null for a kernel that writes nothing back. The checked target holds its copies to this.
    WrittenBack (*written_back)(const Params<Kind, Plan>& params, uint32_t phase) = nullptr;
    /// It uses int8 where no option allows that, so its offer does not displace those in halves.
    bool needs_no_option = false;
    /// Its solver is asked about operands in scaled halves too.
    bool takes_halves = false;
};

template <class Row> Definition<Row> define();

/// For an op that is better left to another kernel. The user needs no reason.
inline Error declined() { return {}; }

/// Halves a size, in multiples of `least`, until lay_out(size) gives a solution that fits and has
/// so many tasks for each worker. With the least size, any will do.
template <class LayOut>
auto shrink_to_fit(uint64_t size, uint64_t least, uint64_t tasks_each, const Machine& machine,
                   const LayOut& lay_out) {
    for (;; size = align_up(ceil_div(size, 2), least)) {
        auto solution = lay_out(static_cast<uint32_t>(size));
        if (size == least || (solution.scratch.fits(machine) &&
                              solution.phases.back() >= tasks_each * machine.workers)) {
            return solution;
        }
    }
}

// An op with several kernels has one `check_op` for all of them.
template <class Kind>
using Check = Result<>(const Op& op, const Kind& params, const Machine& machine);
Check<RowsOp> check_op;
Check<MatMulOp> check_op;
Check<AttentionOp> check_op;
Check<IndexerOp> check_op;
Check<ReduceOp> check_op;
Check<RecurrenceOp> check_op;
Check<WindowOp> check_op;

} // namespace hexloom
