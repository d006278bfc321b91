#include "host/kernels/rows.h"

#include "host/solve/solvers.h"
#include <algorithm>

#include "host/solve/heads.h"

namespace hexloom {
namespace {

/// Elements in a task: enough to hide the cost of claiming it.
constexpr uint64_t task_elements = 8192;
/// A row op of up to so many elements reads its source through the cache, with no DMA.
constexpr uint64_t cached_elements = 16384;

/// Whether a step evaluates a polynomial, which takes several times as long as moving an element.
bool is_costly(const Step& step) {
    using enum StepOp;
    constexpr std::array costly{Swiglu,  SwigluOai, SwigluClamp, Silu,     Gelu, GeluQuick,
                                GeluErf, Sigmoid,   Exp,         Softplus, Tanh, Log,
                                Sin,     Cos,       Softmax,     Expm1,    Elu,  Xielu};
    return std::ranges::count(costly, step.op) > 0;
}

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

/// Of a table that is read or written through an index, all but as many rows as the program has.
uint64_t bytes_not_named(const Op& op, const RowProgram& program, const RowAccess& access) {
    const View& table = op.operands[access.tensor];
    const uint64_t named = row_bytes<uint64_t>(table.type, program.shape[0]) * program.rows();
    return access.index == no_operand ? 0 : table.bytes() - std::min(named, table.bytes());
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

} // namespace

bool can_be_read(Type type) { return is_real(type) || type == Type::I32; }

bool can_be_written(Type type) {
    return is_float(type) || type == Type::I32 || is_cache_block(type);
}

Result<> check_step(const Op& op, const Step& step) {
    const bool has_values = step.operand < partner_operand && step.op != StepOp::Rope;
    if (has_values && !is_float(op.operands[step.operand].type)) {
        return error("an operand is {}", info(op.operands[step.operand].type).name);
    }
    if (step.op == StepOp::Rope && op.operands[step.operand].type != Type::I32) {
        return error("its positions are not i32");
    }
    if (step.op == StepOp::AddRow) {
        return check_index(op, {.index = step.second});
    }
    if (step.second != no_operand && op.operands[step.second].type != Type::F32) {
        return error("its sinks or frequency factors are not f32");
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
    for (const Step& step : program.steps) {
        if (Result<> fine = check_step(op, step); !fine) {
            return fine;
        }
    }
    return check_index(op, program.source);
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

RowPieces plan_short_rows(const RowProgram& program, ScratchLayout& scratch) {
    const uint32_t per_task = std::min(1024U, 4096 / program.shape[0]);
    const uint64_t bytes = uint64_t{per_task} * program.shape[0] * sizeof(float);
    return {.chunk = program.shape[0],
            .count = program.rows(),
            .per_task = per_task,
            .scratch = {.value = scratch.take("rows", bytes),
                        .operand = scratch.take("operand", bytes)}};
}

Result<Solved<RowsTiling>> solve_op(const Op& op, const RowsOp& params, const Machine& machine) {
    const RowProgram& program = params.program;
    const View& sink = op.operands[params.sink.tensor];
    for (const Result<>& fine : {check_program(op, program), check_index(op, params.sink)}) {
        if (!fine) {
            return fine.error();
        }
    }
    if (!can_be_written(sink.type)) {
        return error("it cannot write {}", info(sink.type).name);
    }
    Solved<RowsTiling> solution;
    RowsTiling& tiling = solution.tiling;
    if (const bool single = has_single_elements(op, params); single || has_short_rows(op, params)) {
        solution.kernel = single ? "single-elements" : "short-rows";
        tiling = {plan_short_rows(program, solution.scratch),
                  single ? RowWalk::SingleElements : RowWalk::ShortRows};
    } else if (const std::optional<RowPieces> heads =
                   plan_heads(op, params, machine, solution.scratch)) {
        solution.kernel = "heads";
        tiling.pieces = *heads;
    } else {
        solution.kernel = "rows";
        // A token's values are still in the cache, and a copy of them would wait behind queued
        // weights.
        Machine reader = machine;
        reader.dma = machine.dma && uint64_t{program.shape[0]} * program.rows() > cached_elements;
        uint32_t widest = 2048;
        do {
            solution.scratch = {};
            tiling.pieces = plan_program(op, reader, widest, program, solution.scratch);
        } while (!solution.scratch.fits(machine) && (widest /= 2) >= 256);
    }
    solution.phases = {tiling.pieces.tasks()};
    solution.bytes_skipped =
        bytes_not_named(op, program, program.source) + bytes_not_named(op, program, params.sink);
    solution.split = {.columns = tiling.pieces.chunk < program.shape[0] ? tiling.pieces.chunk : 0};
    return solution;
}

} // namespace hexloom
