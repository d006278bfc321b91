#include <algorithm>
#include <numeric>

#include "host/kernels/row_programs.h"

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

Result<Solved<PiecesPlan>> solve_short_sums(const Op& op, const ReduceOp& params,
                                            const Machine& /*machine*/) {
    const View& source = op.operands[params.program.source.tensor];
    if (params.kind != ReduceKind::Sum || source.shape[0] >= short_row_columns ||
        source.shape[1] == 1 || source.type != Type::F32 ||
        !op.operands[params.output].contiguous()) {
        return declined();
    }
    Solved<PiecesPlan> solution;
    solution.plan.pieces = plan_short_rows(params.program, solution.scratch);
    solution.phases = {solution.plan.pieces.tasks()};
    return solution;
}

Result<Solved<PiecesPlan>> solve_reduce(const Op& op, const ReduceOp& params,
                                        const Machine& machine) {
    Solved<PiecesPlan> solution;
    PiecesPlan& plan = solution.plan;
    plan.pieces = plan_program(op, machine, piece_columns, params.program, solution.scratch);
    if (params.kind == ReduceKind::Total) {
        solution.workspace_bytes = plan.pieces.tasks() * sizeof(float);
        solution.counters = 1;
    } else {
        keep_rows_together(params.program, plan.pieces);
    }
    solution.phases = {plan.pieces.tasks()};
    return solution;
}

Result<Solved<SortPlan>> solve_sort(const Op& op, const SortOp& params, const Machine& machine) {
    Solved<SortPlan> solution;
    SortPlan& plan = solution.plan;
    const RowProgram& program = params.program;
    const Step bias{.op = StepOp::Add, .operand = params.bias};
    HEXLOOM_TRY(check_program(op, program));
    HEXLOOM_TRY(check_output(op, params.indices, Type::I32));
    HEXLOOM_TRY(check_output(op, params.chosen, Type::F32));
    HEXLOOM_TRY(check_steps(op, {&bias, 1}));
    const bool routes = params.chosen != no_operand;
    const uint64_t width = program.shape[0];
    // A router's few scores are still in the cache, and a copy would wait behind queued weights.
    Machine reader = machine;
    reader.dma = machine.dma && !routes;
    plan.pieces = plan_program(op, reader, routes ? program.shape[0] : piece_columns, program,
                               solution.scratch);
    // Sorting a row costs several times as much as a step does.
    plan.pieces.per_task = ceil_div(plan.pieces.per_task, 4);
    keep_rows_together(program, plan.pieces);
    solution.phases = {plan.pieces.tasks()};

    const uint64_t capacity =
        std::min(width + 1, std::max<uint64_t>(24, uint64_t{3} * params.keep));
    plan.capacity = static_cast<uint32_t>(capacity);
    // A vector's worth may arrive beyond the capacity.
    plan.candidates = solution.scratch.take("candidates", 16 * align_up(capacity + 32, 32));
    plan.scores = solution.scratch.take(
        "scores", params.bias != no_operand ? uint64_t{plan.pieces.chunk} * sizeof(float) : 0);
    return solution;
}

void price_reduce(const ReduceParams& params, Terms& terms) {
    on_vectors(params, terms);
    terms.add("row", params.program.rows(), {100});
}

template <uint64_t Columns, uint64_t Rows> void try_sums(Trial& trial) {
    auto& reduce = trial.begin<ReduceOp>("a sum of rows");
    const Known x = trial.random({Columns, Rows, 1, 1});
    reduce.program = rows_of(x);
    reduce.output = trial.result(
        {1, Rows, 1, 1},
        [&](const Shape& at) { return std::reduce(x.row(at[1]), x.row(at[1]) + Columns); }, 1e-3);
}

void try_sort(Trial& trial) {
    constexpr uint32_t keep = 20;
    auto& sort = trial.begin<SortOp>("a sort");
    // 30 * 64 leaves 1 when divided by 101, so the value v is in column 64 * v % 101.
    sort.program = rows_of(trial.input(Type::F32, {101, 2, 1, 1},
                                       [](const Shape& at) { return real(at[0] * 30 % 101); }));
    sort.keep = keep;
    sort.indices = trial.result(
        {keep, 2, 1, 1}, [](const Shape& at) { return real(at[0] * 64 % 101); }, 0, Type::I32);
}

} // namespace

Result<> check_op(const Op& op, const ReduceOp& params, const Machine& /*machine*/) {
    const Type type = params.kind == ReduceKind::ArgMax ? Type::I32 : Type::F32;
    HEXLOOM_TRY(check_program(op, params.program));
    return check_output(op, params.output, type);
}

template <> Definition<ReduceKernel> define() {
    return {"reduce", "Sums, means, running sums and the places of maxima.", solve_reduce,
            price_reduce, try_sums<300, 3>};
}

template <> Definition<ReduceShortKernel> define() {
    return {"reduce-short", "Sums of rows of under 32 elements, many in a vector.",
            solve_short_sums, on_vectors, try_sums<5, 70>};
}

template <> Definition<SortKernel> define() {
    return {"sort", "Sorts rows, selects their best, or routes tokens to experts.", solve_sort,
            on_vectors, try_sort};
}

} // namespace hexloom
