#pragma once

// How a row of batch/plans/kernels.h gets its host half: a specialisation of `define`.

#include "host/kernels/kernel.h"
#include "host/kernels/terms.h"
#include "host/kernels/trial.h"

namespace hexloom {

/// Its functions are references, so a definition that leaves one out does not compile.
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
};

template <class Row> Definition<Row> define();

/// For an op that is better left to another kernel. The user needs no reason.
inline Error declined() { return {}; }

template <class Params> void on_vectors(const Params& /*params*/, Terms& terms) {
    price_on_vectors(terms);
}
template <class Params> void on_hmx(const Params& /*params*/, Terms& terms) { price_on_hmx(terms); }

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
