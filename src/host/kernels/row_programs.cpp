#include "host/kernels/row_programs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hexloom {
namespace {

/// Elements in a task: enough to hide the cost of claiming it.
constexpr uint64_t task_elements = 8192;
/// Beyond so many workers, a small op's few tasks would be a large part of a layer's time. Then a
/// task may be as small as this, which takes about as long as a barrier.
constexpr uint32_t few_workers = 8;
constexpr uint32_t least_task_elements = 2048;

/// Whether a step evaluates a polynomial, which takes several times as long as moving an element.
bool is_costly(const Step& step) {
    using enum StepOp;
    constexpr std::array costly{Swiglu,  SwigluOai, SwigluClamp, Silu,     Gelu, GeluQuick,
                                GeluErf, Sigmoid,   Exp,         Softplus, Tanh, Log,
                                Sin,     Cos,       Softmax,     Expm1,    Elu,  Xielu};
    return std::ranges::count(costly, step.op) > 0;
}

Result<> check_step(const Op& op, const Step& step) {
    const bool has_values = step.operand < partner_operand && step.op != StepOp::Rope;
    if (has_values && !is_float(op.operands[step.operand].type)) {
        return error("an operand is {}", info(op.operands[step.operand].type).name);
    }
    if (step.op == StepOp::AddRow) {
        return check_index(op, {.index = step.second});
    }
    if (step.second != no_operand && op.operands[step.second].type != Type::F32) {
        return error("its sinks or frequency factors are not f32");
    }
    return Done{};
}

} // namespace

Result<> check_index(const Op& op, const RowAccess& access) {
    if (access.index == no_operand) {
        return Done{};
    }
    const Type type = op.operands[access.index].type;
    if (type != Type::I32 && type != Type::I64) {
        return error("its indices are {}", info(type).name);
    }
    return Done{};
}

bool can_be_read(Type type) { return is_real(type) || type == Type::I32; }

bool can_be_written(Type type) {
    return is_float(type) || type == Type::I32 || is_cache_block(type);
}

Result<> check_steps(const Op& op, std::span<const Step> steps) {
    for (const Step& step : steps) {
        HEXLOOM_TRY(check_step(op, step));
    }
    return Done{};
}

Result<> check_program(const Op& op, const RowProgram& program) {
    const View& source = op.operands[program.source.tensor];
    if (!can_be_read(source.type)) {
        return error("it cannot read {}", info(source.type).name);
    }
    if (source.type == Type::I32 && program.steps.count > 0) {
        return error("it has no arithmetic on integers");
    }
    const uint64_t rows = uint64_t{program.shape[1]} * program.shape[2] * program.shape[3];
    if (rows * ceil_div(uint64_t{program.shape[0]}, 256) > max_extent) {
        return error("it has too many rows");
    }
    if (const Step* rope = std::ranges::find(program.steps, StepOp::Rope, &Step::op);
        rope != program.steps.end() && program.rope.has_table == 0 &&
        op.operands[rope->operand].type != Type::I32) {
        return error("its positions are not i32");
    }
    HEXLOOM_TRY(check_steps(op, program.steps));
    return check_index(op, program.source);
}

bool has_halves_only_in(const Op& op, std::initializer_list<Operand> allowed) {
    return std::ranges::all_of(op.operands, [&](const View& view) {
        return !view.factors || std::ranges::count(allowed, &view - op.operands.data()) > 0;
    });
}

uint64_t bytes_not_named(const Op& op, const RowProgram& program, const RowAccess& access) {
    const View& table = op.operands[access.tensor];
    const uint64_t named = row_bytes<uint64_t>(table.type, program.shape[0]) * program.rows();
    return access.index == no_operand ? 0 : table.bytes() - std::min(named, table.bytes());
}

RowPieces plan_program(const Op& op, const Machine& machine, uint32_t widest,
                       const RowProgram& program, ScratchLayout& scratch) {
    const auto any_step = [&](const auto& test) {
        return std::ranges::any_of(program.steps, test);
    };
    const bool whole = any_step([](const Step& step) { return needs_whole_row(step.op); });
    const bool rope = any_step([](const Step& step) { return step.op == StepOp::Rope; });
    const bool operands = any_step(
        [](const Step& step) { return step.operand != no_operand && step.op != StepOp::Rope; });
    const uint32_t chunk = whole ? program.shape[0] : std::min(program.shape[0], widest);
    const uint32_t count = program.rows() * ceil_div(program.shape[0], chunk);
    const uint64_t floats = uint64_t{chunk} * sizeof(float);
    const Type type = op.operands[program.source.tensor].type;
    // A short row costs about as much as one of 32. Rope's angles are worked out once for each
    // token in a task.
    uint64_t per_task =
        ceil_div(task_elements / (any_step(is_costly) ? 4 : 1), std::max(chunk, 32U));
    per_task = rope ? align_up(per_task, program.shape[1]) : per_task;
    return {.chunk = chunk,
            .count = count,
            .per_task = static_cast<uint32_t>(std::min<uint64_t>(per_task, count)),
            .scratch = {.stream = scratch.take_stream(machine, 1, row_bytes(type, uint64_t{chunk})),
                        .value = scratch.take("row", floats),
                        .operand = scratch.take("operand", operands ? floats : 0),
                        .angles =
                            scratch.take("angles", rope ? uint64_t{program.rope.pairs} * 16 : 0)}};
}

RowPieces spread_over_workers(RowPieces pieces, const Machine& machine) {
    if (!machine.is_npu() && machine.workers > few_workers) {
        const uint32_t least = ceil_div(least_task_elements, std::max(pieces.chunk, 32U));
        pieces.per_task =
            std::min(pieces.per_task, std::max(least, ceil_div(pieces.count, machine.workers)));
    }
    return pieces;
}

RowPieces plan_short_rows(const RowProgram& program, ScratchLayout& scratch) {
    const uint32_t per_task = std::min(1024U, 4096 / program.shape[0]);
    const uint64_t bytes = uint64_t{per_task} * program.shape[0] * sizeof(float);
    return {.chunk = program.shape[0],
            .count = program.rows(),
            .per_task = per_task,
            .scratch = {.value = scratch.take("rows", bytes),
                        .operand = scratch.take("operand", bytes)}};
}

RowsOp& try_rope(Trial& trial, const Shape& shape, bool normed, double tolerance) {
    constexpr float epsilon = 1e-3F;
    const auto pairs = static_cast<uint32_t>(shape[0] / 2);
    auto& rows = trial.begin<RowsOp>("rope");
    Known x = trial.random(shape);
    rows.program = rows_of(x);
    rows.program.rope = known_rope(pairs, normed ? RopeMode::Neox : RopeMode::Normal);
    if (normed) {
        const Known weights = trial.random({shape[0], 1, 1, 1});
        rows.program.steps.push({.op = StepOp::RmsNorm, .a = epsilon});
        rows.program.steps.push({.op = StepOp::Mul, .operand = weights});
        x.values = tabulate(shape, [&](const Shape& at) {
            const double* row = x.row(at[1], at[2]);
            const double squares = std::transform_reduce(row, row + shape[0], row, 0.0);
            return row[at[0]] * weights(at[0]) / std::sqrt(squares / real(shape[0]) + epsilon);
        });
    }
    const Known positions = trial.input(Type::I32, {shape[2], 1, 1, 1},
                                        [](const Shape& at) { return real(3 * at[0]); });
    rows.program.steps.push({.op = StepOp::Rope, .operand = positions});
    const auto turned = [&](const Shape& at) {
        const uint64_t pair = normed ? at[0] % pairs : at[0] / 2;
        const uint64_t partner = normed ? (at[0] + pairs) % shape[0] : at[0] ^ 1;
        const double angle = positions(at[2]) * std::pow(rows.program.rope.angle_ratio, pair);
        const double* row = x.row(at[1], at[2]);
        return row[at[0]] * std::cos(angle) +
               row[partner] * std::sin(partner > at[0] ? -angle : angle);
    };
    rows.sink = {trial.result(shape, turned, tolerance)};
    return rows;
}

} // namespace hexloom
