#include <algorithm>

#include "host/kernels/rows.h"
#include "host/solve/solvers.h"

namespace hexloom {
namespace {

/// The same on every machine, since it decides the order of a sum.
constexpr uint32_t piece_columns = 1024;

void keep_rows_together(const RowProgram& program, RowPieces& pieces) {
    pieces.per_task = align_up(pieces.per_task, ceil_div(program.shape[0], pieces.chunk));
}

Result<> check_output(const Op& op, Operand operand, Type type) {
    if (operand != no_operand &&
        (op.operands[operand].type != type || !op.operands[operand].dense_rows())) {
        return error("its result is not rows of {}", info(type).name);
    }
    return Done{};
}

} // namespace

Result<Solved<ReduceTiling>> solve_op(const Op& op, const ReduceOp& params,
                                      const Machine& machine) {
    Solved<ReduceTiling> solution;
    ReduceTiling& tiling = solution.tiling;
    solution.kernel = "reduce";
    const Type type = params.kind == ReduceKind::ArgMax ? Type::I32 : Type::F32;
    for (const Result<>& fine :
         {check_program(op, params.program), check_output(op, params.output, type)}) {
        if (!fine) {
            return fine.error();
        }
    }
    const View& source = op.operands[params.program.source.tensor];
    if (params.kind == ReduceKind::Sum && source.shape[0] < short_row_columns &&
        source.shape[1] > 1 && source.type == Type::F32 &&
        op.operands[params.output].contiguous()) {
        tiling.short_rows = 1;
        solution.kernel = "short-rows";
        tiling.pieces = plan_short_rows(params.program, solution.scratch);
        solution.phases = {tiling.pieces.tasks()};
        return solution;
    }
    tiling.pieces = plan_program(op, machine, piece_columns, params.program, solution.scratch);
    if (params.kind == ReduceKind::Total) {
        solution.workspace_bytes = tiling.pieces.tasks() * sizeof(float);
        solution.counters = 1;
    } else {
        keep_rows_together(params.program, tiling.pieces);
    }
    solution.phases = {tiling.pieces.tasks()};
    return solution;
}

Result<Solved<SortTiling>> solve_op(const Op& op, const SortOp& params, const Machine& machine) {
    Solved<SortTiling> solution;
    SortTiling& tiling = solution.tiling;
    const RowProgram& program = params.program;
    for (const Result<>& fine :
         {check_program(op, program), check_output(op, params.indices, Type::I32),
          check_output(op, params.chosen, Type::F32),
          check_step(op, {.op = StepOp::Add, .operand = params.bias})}) {
        if (!fine) {
            return fine.error();
        }
    }
    const bool routes = params.chosen != no_operand;
    const uint64_t width = program.shape[0];
    solution.kernel = routes ? "route" : params.keep < width ? "select" : "sort";
    tiling.pieces = plan_program(op, machine, routes ? program.shape[0] : piece_columns, program,
                                 solution.scratch);
    // Sorting a row costs several times as much as a step does.
    tiling.pieces.per_task = ceil_div(tiling.pieces.per_task, 4);
    keep_rows_together(program, tiling.pieces);
    solution.phases = {tiling.pieces.tasks()};

    const uint64_t capacity =
        std::min(width + 1, std::max<uint64_t>(24, uint64_t{3} * params.keep));
    tiling.capacity = static_cast<uint32_t>(capacity);
    // A vector's worth may arrive beyond the capacity.
    tiling.candidates = solution.scratch.take("candidates", 16 * align_up(capacity + 32, 32));
    tiling.scores = solution.scratch.take(
        "scores", params.bias != no_operand ? uint64_t{tiling.pieces.chunk} * sizeof(float) : 0);
    return solution;
}

} // namespace hexloom
