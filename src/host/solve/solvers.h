#pragma once

// The solver of each row of the table of ops. It refuses with a reason, or tiles the op. Operands
// have been checked already for what no kernel takes: empty, misaligned or oversized views.

#include "host/solve/solve.h"

namespace hexloom {

template <class Row>
using Solver = Result<Solved<typename Row::Tiling>>(const Op& op, const typename Row::Op& params,
                                                    const Machine& machine);

Solver<RowsParams> solve_op;
Solver<MatMulParams> solve_op;
Solver<AttentionParams> solve_op;
Solver<AllReduceParams> solve_op;
Solver<FenceParams> solve_op;
Solver<MoveParams> solve_op;
Solver<ReduceParams> solve_op;
Solver<SortParams> solve_op;
Solver<ShortConvParams> solve_op;
Solver<RecurrenceParams> solve_op;
Solver<SolveTriParams> solve_op;
Solver<WindowParams> solve_op;
Solver<ResampleParams> solve_op;
Solver<LinearAttentionParams> solve_op;
Solver<IndexerParams> solve_op;
Solver<RankKeysParams> solve_op;

Result<Solved<ResultPieces>> solve_result_pieces(const Op& op, const View& result);

/// For the rows of batch/ops/pieces.h. Any other row that lacks a solver gets the wrong tiling from
/// this one, and does not compile.
template <class Kind>
Result<Solved<ResultPieces>> solve_op(const Op& op, const Kind& params,
                                      const Machine& /*machine*/) {
    return solve_result_pieces(op, op.operands[params.output]);
}

/// What follows the number of tasks in an op's description.
std::string describe_tasks(const MatMulTiling& tiling);
std::string describe_tasks(const AttentionTiling& tiling);

} // namespace hexloom
