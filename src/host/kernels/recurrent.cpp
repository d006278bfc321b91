#include <algorithm>

#include "host/kernels/hmx.h"
#include "host/solve/solvers.h"

namespace hexloom {
namespace {

/// From this many tokens on, transposing a state for the chunked form pays.
constexpr uint64_t least_chunked_tokens = 8;
constexpr uint64_t least_chunked_rows = 16;

Result<> check_floats(const Op& op, std::initializer_list<Operand> operands, bool dense) {
    for (const Operand operand : operands) {
        if (operand == no_operand) {
            continue;
        }
        const View& view = op.operands[operand];
        if (view.type != Type::F32) {
            return error("an operand is {}", info(view.type).name);
        }
        if (dense && view.shape[0] > 1 && !view.dense_rows()) {
            return error("an operand is transposed");
        }
    }
    return Done{};
}

Result<> check_recurrence(const Op& op, const RecurrenceOp& params) {
    const Shape& values = op.operands[params.value].shape;
    const uint64_t width = op.operands[params.state].shape[0];
    for (const Operand operand : {params.query, params.key, params.gate, params.rate}) {
        const Shape& shape = op.operands[operand].shape;
        const bool narrow = operand == params.gate || operand == params.rate;
        if ((shape[0] != width && (!narrow || shape[0] != 1)) || values[1] % shape[1] != 0 ||
            (shape[2] != 1 && shape[2] != values[2]) || values[3] % shape[3] != 0) {
            return error("its operands' shapes do not match");
        }
    }
    for (const Operand operand : {params.state, params.snapshots}) {
        if (op.operands[operand].shape[1] > 1 && op.operands[operand].stride[1] != width * 4) {
            return error("the rows of its state are not neighbours");
        }
    }
    if (params.state_index != no_operand && op.operands[params.state_index].type != Type::I32) {
        return error("its indices are not i32");
    }
    return check_floats(op,
                        {params.query, params.key, params.value, params.gate, params.rate,
                         params.state, params.output, params.snapshots},
                        true);
}

void lay_out_recurrence(const RecurrenceOp& params, uint64_t width, uint64_t task_rows,
                        bool on_matrix_unit, Solved<RecurrenceTiling>& solution) {
    RecurrenceTiling& tiling = solution.tiling;
    const bool chunked = tiling.chunked_tokens > 0;
    const uint64_t line = width * sizeof(float);
    constexpr uint64_t block = recurrence_block;
    ScratchLayout& scratch = solution.scratch = {};
    tiling.task_rows = static_cast<uint32_t>(task_rows);
    tiling.decay = scratch.take("decay", line);
    tiling.panels = scratch.take("state", chunked ? task_rows * line : 0);
    tiling.keys = scratch.take("keys", chunked ? block * line : 0);
    tiling.squares = scratch.take("squares", chunked ? 5 * block * block * sizeof(float) : 0);
    // A state lives through thousands of chunks, so nothing is rounded to a single half.
    const auto product = [&](uint64_t rows, uint64_t depth) {
        return on_matrix_unit ? take_matrix_region(scratch, rows, depth, split_terms)
                              : MatrixPlan{};
    };
    tiling.by_queries = product(block, width);
    tiling.by_keys = params.delta_rule ? product(block, width) : MatrixPlan{};
    tiling.by_scores = product(block, block);
    tiling.by_turned_keys = product(width, block);
}

} // namespace

Result<Solved<ShortConvTiling>> solve_op(const Op& op, const ShortConvOp& params,
                                         const Machine& machine) {
    Solved<ShortConvTiling> solution;
    ShortConvTiling& tiling = solution.tiling;
    solution.kernel = "short-conv";
    for (const Result<>& fine :
         {check_floats(op, {params.history, params.input, params.weights, params.tail}, false),
          check_floats(op, {params.output}, true)}) {
        if (!fine) {
            return fine.error();
        }
    }
    const auto& [channels, tokens, sequences, one] = op.operands[params.output].shape;
    const uint64_t taps = op.operands[params.weights].shape[0];
    tiling.token_block = static_cast<uint32_t>(std::min<uint64_t>(tokens, 64));
    for (tiling.channel_block = tokens < 8 ? 512 : 64;; tiling.channel_block /= 2) {
        const uint64_t line = tiling.channel_block * sizeof(float);
        solution.scratch = {};
        tiling.window = solution.scratch.take("window", (tiling.token_block + taps - 1) * line);
        tiling.filters = solution.scratch.take("filters", taps * line);
        if (solution.scratch.fits(machine) || tiling.channel_block == 32) {
            break;
        }
    }
    solution.phases = {ceil_div(channels, tiling.channel_block) *
                       ceil_div(tokens, tiling.token_block) * sequences};
    solution.multiply_adds = channels * tokens * sequences * taps;
    return solution;
}

Result<Solved<RecurrenceTiling>> solve_op(const Op& op, const RecurrenceOp& params,
                                          const Machine& machine) {
    Solved<RecurrenceTiling> solution;
    RecurrenceTiling& tiling = solution.tiling;
    const Ceiling ceiling = params.delta_rule ? machine.delta_net : machine.scan;
    if (ceiling == Ceiling::Refuse) {
        return error("{} is 0", params.delta_rule ? "GDN_SELECT" : "SSM_SELECT");
    }
    if (const Result<> fine = check_recurrence(op, params); !fine) {
        return fine.error();
    }
    const auto& [rows, heads, tokens, sequences] = op.operands[params.value].shape;
    const uint64_t width = op.operands[params.state].shape[0];
    // Only the state after a chunk exists, so the tokens that leave snapshots go one by one. The
    // two forms round differently, so nothing of the machine may decide between them.
    const uint64_t early = tokens + 1 - op.operands[params.snapshots].shape[3];
    const bool chunked = op.operands[params.gate].shape[0] == 1 && early >= least_chunked_tokens &&
                         rows >= least_chunked_rows;
    tiling.chunked_tokens = chunked ? static_cast<uint32_t>(early) : 0;

    constexpr uint64_t block = recurrence_block;
    bool on_matrix_unit = offers_matrix_unit(machine, ceiling) &&
                          tiling.chunked_tokens >= matrix_side &&
                          width * split_terms <= max_matrix_depth;
    if (on_matrix_unit) {
        lay_out_recurrence(params, width, block, true, solution);
        on_matrix_unit = solution.scratch.fits(with_most_workers(machine));
    }
    solution.kernel = on_matrix_unit ? "chunked-matrix" : chunked ? "chunked" : "recurrent";
    for (uint64_t task_rows = align_up(rows, block);; task_rows = align_up(task_rows / 2, block)) {
        lay_out_recurrence(params, width, task_rows, on_matrix_unit, solution);
        solution.phases = {ceil_div(rows, task_rows) * heads * sequences};
        if (task_rows == block || (solution.scratch.fits(machine) &&
                                   solution.phases[0] >= uint64_t{2} * machine.workers)) {
            break;
        }
    }
    solution.multiply_adds =
        op.operands[params.value].elements() * width * (params.delta_rule ? 3 : 2);
    return solution;
}

Result<Solved<SolveTriTiling>> solve_op(const Op& op, const SolveTriOp& params,
                                        const Machine& machine) {
    Solved<SolveTriTiling> solution;
    SolveTriTiling& tiling = solution.tiling;
    solution.kernel = "substitution";
    if (const Result<> fine =
            check_floats(op, {params.triangle, params.right, params.output}, true);
        !fine) {
        return fine.error();
    }
    const Shape& shape = op.operands[params.right].shape;
    tiling.task_columns = std::max(32U, machine.vector_bytes / 4);
    tiling.solved = solution.scratch.take("solved", shape[1] * tiling.task_columns * sizeof(float));
    solution.phases = {ceil_div(shape[0], tiling.task_columns) * shape[2] * shape[3]};
    solution.multiply_adds = op.operands[params.right].elements() * shape[1] / 2;
    return solution;
}

} // namespace hexloom
