#include <bit>
#include <cmath>
#include <numeric>

#include "host/kernels/hmx.h"
#include "host/kernels/row_programs.h"

namespace hexloom {
namespace {

/// A row op of up to so many elements reads its source through the cache, with no DMA.
constexpr uint64_t cached_elements = 16384;

/// Whether it is a lookup or a scatter of rows of one element.
bool has_single_elements(const Op& op, const RowsOp& params) {
    const RowProgram& program = params.program;
    const bool gathers = program.source.index != no_operand;
    const RowAccess& indexed = gathers ? program.source : params.sink;
    const View& plain = op.operands[gathers ? params.sink.tensor : program.source.tensor];
    return program.shape[0] == 1 && program.steps.count == 0 &&
           gathers != (params.sink.index != no_operand) && indexed.dimension == 1 &&
           op.operands[indexed.index].shape[1] == program.shape[1] &&
           plain.shape[1] == program.shape[1] && is_float(plain.type) &&
           is_float(op.operands[indexed.tensor].type);
}

/// Whether each step works on elements alone, and each operand repeats whole, if at all.
bool has_short_rows(const Op& op, const RowsOp& params) {
    const RowProgram& program = params.program;
    const auto is_simple = [&](const View& view) {
        const auto fits = [&](size_t axis) {
            return view.shape[axis] == 1 || view.shape[axis] == program.shape[axis];
        };
        return view.use == Use::None || (view.type == Type::F32 && fits(0) && fits(1));
    };
    return program.shape[0] < short_row_columns && program.shape[1] > 1 &&
           program.source.index == no_operand && params.sink.index == no_operand &&
           std::ranges::none_of(program.steps, needs_position, &Step::op) &&
           std::ranges::all_of(op.operands, is_simple);
}

Solved<PiecesPlan> in_pieces(const Op& op, const RowsOp& params, const RowPieces& pieces,
                             ScratchLayout scratch) {
    const RowProgram& program = params.program;
    return {{.phases = {pieces.tasks()},
             .scratch = std::move(scratch),
             .bytes_skipped = bytes_not_named(op, program, program.source) +
                              bytes_not_named(op, program, params.sink),
             .split = CoreSplit{.columns = pieces.chunk < program.shape[0] ? pieces.chunk : 0}},
            {pieces}};
}

Result<Solved<PiecesPlan>> solve_rows(const Op& op, const RowsOp& params, const Machine& machine) {
    const RowProgram& program = params.program;
    // A token's values are still in the cache, and a copy of them would wait behind queued weights.
    Machine reader = machine;
    reader.dma = machine.dma && uint64_t{program.shape[0]} * program.rows() > cached_elements;
    Solved<PiecesPlan> solution = shrink_to_fit(2048, 256, 0, machine, [&](uint32_t widest) {
        ScratchLayout scratch;
        const RowPieces pieces = plan_program(op, reader, widest, program, scratch);
        return in_pieces(op, params, spread_over_workers(pieces, machine), std::move(scratch));
    });
    if (const View& sink = op.operands[params.sink.tensor];
        params.sink.index != no_operand && sink.dense_rows()) {
        solution.written_back_bytes =
            row_bytes(sink.type, uint64_t{program.shape[0]}) * program.rows();
    }
    return solution;
}

template <bool (*Accepts)(const Op&, const RowsOp&)>
Result<Solved<PiecesPlan>> solve_short(const Op& op, const RowsOp& params,
                                       const Machine& /*machine*/) {
    if (!Accepts(op, params)) {
        return declined();
    }
    ScratchLayout scratch;
    const RowPieces pieces = plan_short_rows(params.program, scratch);
    return in_pieces(op, params, pieces, std::move(scratch));
}

/// A row of a few elements takes a whole vector, and a call for each step.
template <bool ByRows> void price_rows(const RowsParams& params, Terms& terms) {
    const RowProgram& program = params.program;
    const double rows = ByRows ? program.rows() : 0;
    const double vectors = ByRows ? rows * std::ceil(program.shape[0] / vector_floats)
                                  : real(program.rows()) * program.shape[0] / vector_floats;
    terms.add("row", rows, {100});
    terms.add("vector", vectors, {5});
    terms.add_steps("step", program.steps, vectors);
    for (const RowAccess& access : {program.source, params.sink}) {
        if (const Type type = terms.op.operands[access.tensor].type; info(type).quantised()) {
            terms.add("quantise", vectors, {150});
        } else if (type != Type::F32) {
            terms.add("convert", vectors, {10});
        }
    }
    for (const Step& step : program.steps) {
        terms.add("step-of-row", rows, {50});
        if (step.op == StepOp::Rope && program.rope.has_table == 0) {
            terms.add("angles", program.shape[2] * std::ceil(program.rope.pairs / vector_floats),
                      {350});
        }
    }
}

/// Takes random rows through one step. right(x, at) is an element of the result.
template <class Right>
void try_step(Trial& trial, const char* name, const Shape& shape, Step step, double tolerance,
              const Right& right) {
    auto& rows = trial.begin<RowsOp>(name);
    const Known x = trial.input(Type::F32, shape, [&](const Shape&) { return trial.draw(32); });
    rows.program = rows_of(x);
    rows.program.steps.push(step);
    rows.sink = {trial.result(shape, [&](const Shape& at) { return right(x, at); }, tolerance)};
}

void try_silu(Trial& trial, const Shape& shape) {
    try_step(trial, "SiLU", shape, {.op = StepOp::Silu}, 1e-4, [](const Known& x, const Shape& at) {
        return x(at[0], at[1]) / (1 + std::exp(-x(at[0], at[1])));
    });
}

void try_rows(Trial& trial) {
    constexpr Shape shape{520, 3, 1, 1};
    constexpr float epsilon = 1e-3F;
    double total = 0; // of the row at hand
    const auto sum = [&](const Known& x, const Shape& at, double (*term)(double)) {
        return total = at[0] > 0 ? total
                                 : std::transform_reduce(x.row(at[1]), x.row(at[1]) + shape[0], 0.0,
                                                         std::plus(), term);
    };
    try_step(trial, "a norm", shape, {.op = StepOp::RmsNorm, .a = epsilon}, 2e-5,
             [&](const Known& x, const Shape& at) {
                 return x(at[0], at[1]) /
                        std::sqrt(sum(x, at, [](double y) { return y * y; }) / shape[0] + epsilon);
             });
    try_step(trial, "a softmax", shape, {.op = StepOp::Softmax, .a = 1}, 1e-6,
             [&](const Known& x, const Shape& at) {
                 return std::exp(x(at[0], at[1])) /
                        sum(x, at, [](double y) { return std::exp(y); });
             });
    try_step(trial, "a Hadamard transform", {128, 5, 1, 1},
             {.op = StepOp::Hadamard, .a = 128, .b = 1.0F / 128}, 1e-4,
             [](const Known& x, const Shape& at) {
                 double mean = 0;
                 for (uint64_t i = 0; i < 128; ++i) {
                     mean += x(i, at[1]) / (std::popcount(i & at[0]) % 2 == 0 ? 128 : -128);
                 }
                 return mean;
             });
    try_silu(trial, shape);
    try_rope(trial, {64, 2, 8, 1});
}

void try_short_rows(Trial& trial) { try_silu(trial, {3, 50, 1, 1}); }

void try_single_elements(Trial& trial) {
    constexpr Shape shape{1, 40, 1, 1};
    auto& rows = trial.begin<RowsOp>("a lookup");
    const Known table = trial.random(shape);
    const Known index =
        trial.input(Type::I32, shape, [](const Shape& at) { return real(at[1] * 7 % 40); });
    rows.program = rows_of(table);
    rows.program.source.index = index;
    rows.sink = {trial.result(shape, [&](const Shape& at) { return table(0, at[1] * 7 % 40); }, 0)};
}

} // namespace

Result<> check_op(const Op& op, const RowsOp& params, const Machine& /*machine*/) {
    HEXLOOM_TRY(check_program(op, params.program));
    HEXLOOM_TRY(check_index(op, params.sink));
    if (const Type type = op.operands[params.sink.tensor].type; !can_be_written(type)) {
        return error("it cannot write {}", info(type).name);
    }
    return Done{};
}

template <> Definition<RowsKernel> define() {
    return {"rows", "Any row program, a piece of a row at a time.", solve_rows, price_rows<true>,
            try_rows};
}

template <> Definition<RowsShortKernel> define() {
    return {"rows-short", "Steps on rows of under 32 elements, many at a time.",
            solve_short<has_short_rows>, price_rows<false>, try_short_rows};
}

template <> Definition<RowsSingleKernel> define() {
    return {"rows-single", "Looks up or scatters rows of one element.",
            solve_short<has_single_elements>, price_rows<false>, try_single_elements};
}

} // namespace hexloom
