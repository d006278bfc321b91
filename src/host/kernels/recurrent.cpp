#include <algorithm>
#include <cmath>
#include <numeric>

#include "batch/plans/recurrent.h"
#include "host/kernels/hmx.h"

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

Ceiling ceiling_of(const RecurrenceOp& params, const Machine& machine) {
    return params.delta_rule ? machine.delta_net : machine.scan;
}

Result<Solved<ShortConvPlan>> solve_short_conv(const Op& op, const ShortConvOp& params,
                                               const Machine& machine) {
    HEXLOOM_TRY(
        check_floats(op, {params.history, params.input, params.weights, params.tail}, false));
    HEXLOOM_TRY(check_floats(op, {params.output}, true));
    const View& output = op.operands[params.output];
    const uint64_t taps = op.operands[params.weights].shape[0];
    const auto tokens = static_cast<uint32_t>(std::min<uint64_t>(output.shape[1], 64));
    return shrink_to_fit(tokens < 8 ? 512 : 64, 32, 0, machine, [&](uint32_t channels) {
        const uint64_t line = channels * sizeof(float);
        Solved<ShortConvPlan> solution;
        solution.plan = {.channel_block = channels,
                         .token_block = tokens,
                         .window = solution.scratch.take("window", (tokens + taps - 1) * line),
                         .filters = solution.scratch.take("filters", taps * line)};
        solution.phases = {ceil_div(output.shape[0], channels) * ceil_div(output.shape[1], tokens) *
                           output.shape[2]};
        solution.multiply_adds = output.elements() * taps;
        return solution;
    });
}

template <bool Chunked, bool OnHmx = false>
Result<Solved<RecurrencePlan>> solve_recurrence(const Op& op, const RecurrenceOp& params,
                                                const Machine& machine) {
    constexpr uint64_t block = recurrence_block;
    const View& value = op.operands[params.value];
    const uint64_t width = op.operands[params.state].shape[0];
    // Only the state after a chunk exists, so the tokens that leave snapshots go one by one.
    const uint64_t early = value.shape[2] + 1 - op.operands[params.snapshots].shape[3];
    if (Chunked && (op.operands[params.gate].shape[0] != 1 || early < least_chunked_tokens ||
                    value.shape[0] < least_chunked_rows)) {
        return declined();
    }
    const auto lay_out = [&](uint32_t task_rows) {
        Solved<RecurrencePlan> solution;
        ScratchLayout& scratch = solution.scratch;
        const uint64_t line = width * sizeof(float);
        // A state lives through thousands of chunks, so nothing is rounded to a single half.
        const auto product = [&](uint64_t rows, uint64_t depth) {
            return OnHmx ? take_matrix_region(scratch, rows, depth, split_terms) : MatrixPlan{};
        };
        solution.plan = {
            .chunked_tokens = Chunked ? static_cast<uint32_t>(early) : 0,
            .task_rows = task_rows,
            .decay = scratch.take("decay", line),
            .panels = scratch.take("state", Chunked ? task_rows * line : 0),
            .keys = scratch.take("keys", Chunked ? block * line : 0),
            .squares = scratch.take("squares", Chunked ? 5 * block * block * sizeof(float) : 0),
            .by_queries = product(block, width),
            .by_keys = params.delta_rule ? product(block, width) : MatrixPlan{},
            .by_scores = product(block, block),
            .by_turned_keys = product(width, block)};
        solution.phases = {ceil_div(value.shape[0], task_rows) * value.shape[1] * value.shape[3]};
        solution.multiply_adds = value.elements() * width * (params.delta_rule ? 3 : 2);
        return solution;
    };
    if (OnHmx && (ceiling_of(params, machine) < Ceiling::Matrix || early < matrix_side ||
                  width * split_terms > max_matrix_depth ||
                  !lay_out(block).scratch.fits(with_most_workers(machine)))) {
        return declined();
    }
    return shrink_to_fit(align_up(value.shape[0], block), block, 2, machine, lay_out);
}

Result<Solved<SolveTriPlan>> solve_triangle(const Op& op, const SolveTriOp& params,
                                            const Machine& machine) {
    Solved<SolveTriPlan> solution;
    SolveTriPlan& plan = solution.plan;
    HEXLOOM_TRY(check_floats(op, {params.triangle, params.right, params.output}, true));
    const Shape& shape = op.operands[params.right].shape;
    plan.task_columns = std::max(32U, machine.vector_bytes / 4);
    plan.solved = solution.scratch.take("solved", shape[1] * plan.task_columns * sizeof(float));
    solution.phases = {ceil_div(shape[0], plan.task_columns) * shape[2] * shape[3]};
    solution.multiply_adds = op.operands[params.right].elements() * shape[1] / 2;
    return solution;
}

Result<Solved<NoPlan>> solve_linear_attention(const Op& op, const LinearAttentionOp& params,
                                              const Machine& /*machine*/) {
    for (const View& view : op.operands) {
        if (view.type != Type::F32 || !view.contiguous()) {
            return error("an operand is not contiguous f32");
        }
    }
    const View& output = op.operands[params.output];
    return Solved<NoPlan>{{.phases = {output.shape[1] * output.shape[3]},
                           .multiply_adds = output.elements() * output.shape[0] *
                                            (params.removal != no_operand ? 4 : 2)}};
}

/// Token by token, the state is loaded and stored for each multiplication.
void price_stepwise(const RecurrenceParams& params, Terms& terms) {
    on_vectors(params, terms);
    terms.add("state", real(terms.work.multiply_adds) / vector_floats, {2});
}

void try_short_conv(Trial& trial) {
    constexpr uint64_t taps = 4;
    auto& conv = trial.begin<ShortConvOp>("a short convolution");
    const Known x = trial.random({8 + taps, 70, 1, 1});
    const Known weights = trial.random({taps, 70, 1, 1});
    conv = ShortConvOp{
        .input = x, .weights = weights, .output = trial.result({70, 9, 1, 1}, [&](const Shape& at) {
            return std::inner_product(weights.row(at[0]), weights.row(at[0]) + taps,
                                      x.row(at[0]) + at[1], 0.0);
        })};
}

void try_delta_rule(Trial& trial) {
    constexpr uint64_t width = 32;
    constexpr Shape series{width, 1, 40, 1};
    constexpr Shape scalars{1, 1, series[2], 1};
    auto& net = trial.begin<RecurrenceOp>("a delta net");
    const Known query = trial.random(series);
    const Known key =
        trial.input(Type::F32, series, [&](const Shape&) { return trial.draw() / 4; });
    const Known value = trial.random(series);
    const Known gate =
        trial.input(Type::F32, scalars, [&](const Shape&) { return -std::abs(trial.draw()) / 4; });
    const Known rate =
        trial.input(Type::F32, scalars, [&](const Shape&) { return std::abs(trial.draw()); });
    Known state = trial.random({width, width, 1, 1});
    const auto step = [&](const Shape& at) {
        const std::span row(&state.values[at[0] * width], width);
        const double* keys = key.row(0, at[2]);
        std::ranges::for_each(row, [&](double& x) { x *= std::exp(gate(0, 0, at[2])); });
        const double update =
            rate(0, 0, at[2]) *
            (value(at[0], 0, at[2]) - std::inner_product(row.begin(), row.end(), keys, 0.0));
        std::ranges::for_each(row, [&](double& x) { x += *keys++ * update; });
        return std::inner_product(row.begin(), row.end(), query.row(0, at[2]), 0.0);
    };
    net = {true, query, key, value, gate, rate, state};
    net.output = trial.result(series, step);
    net.snapshots = trial.result(state.shape, state.values);
}

void try_linear_attention(Trial& trial) {
    constexpr uint64_t width = 32;
    constexpr Shape series{width, 1, 4, 1};
    auto& attention = trial.begin<LinearAttentionOp>("gated linear attention");
    const Known query = trial.random(series);
    const Known key = trial.random(series);
    const Known value = trial.random(series);
    const Known decay = trial.random(series);
    Known state = trial.random({width, width, 1, 1});
    const auto step = [&](const Shape& at) {
        double sum = 0;
        for (uint64_t i = 0; i < width; ++i) {
            double& cell = state.values[i * width + at[0]];
            cell = cell * decay(i, 0, at[2]) + key(i, 0, at[2]) * value(at[0], 0, at[2]);
            sum += cell * query(i, 0, at[2]);
        }
        return sum;
    };
    attention = {.query = query, .key = key, .value = value, .decay = decay, .state = state};
    attention.output = trial.result(series, step);
    attention.next_state = trial.result(state.shape, state.values);
}

/// The right side is made from the solution.
void try_triangle(Trial& trial) {
    constexpr uint64_t side = 8;
    auto& solve = trial.begin<SolveTriOp>("a triangular solve");
    const Known solved = trial.random({40, side, 1, 1});
    const Known triangle = trial.input(Type::F32, {side, side, 1, 1}, [&](const Shape& at) {
        return at[0] < at[1] ? trial.draw() : at[0] == at[1] ? 2 : 0;
    });
    const auto product = [&](const Shape& at) {
        double sum = 0;
        for (uint64_t i = 0; i < side; ++i) {
            sum += triangle(i, at[1]) * solved(at[0], i);
        }
        return sum;
    };
    solve = {triangle, trial.input(Type::F32, solved.shape, product),
             trial.result(solved.shape, solved.values)};
}

} // namespace

Result<> check_op(const Op& op, const RecurrenceOp& params, const Machine& machine) {
    if (ceiling_of(params, machine) == Ceiling::Refuse) {
        return error("{} is 0", params.delta_rule ? "GDN_SELECT" : "SSM_SELECT");
    }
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

template <> Definition<ShortConvKernel> define() {
    return {"short-conv", "A causal convolution with a filter for each channel.", solve_short_conv,
            on_vectors, try_short_conv};
}

template <> Definition<RecurrenceKernel> define() {
    return {"recurrence", "A delta net or a selective scan, token by token.",
            solve_recurrence<false>, price_stepwise, try_delta_rule};
}

template <> Definition<RecurrenceChunkedKernel> define() {
    return {"recurrence-chunked", "A delta net or a scan, 32 tokens at a time as products.",
            solve_recurrence<true>, on_vectors, try_delta_rule};
}

template <> Definition<RecurrenceHmxKernel> define() {
    return {"recurrence-hmx", "Those products on HMX, each value as two halves.",
            solve_recurrence<true, true>, on_hmx, try_delta_rule};
}

template <> Definition<LinearAttentionKernel> define() {
    return {"linear-attention", "RWKV-6, RWKV-7 and gated linear attention.",
            solve_linear_attention, on_vectors, try_linear_attention};
}

template <> Definition<SolveTriKernel> define() {
    return {"solve-tri", "Solves a triangular system by substitution.", solve_triangle, on_vectors,
            try_triangle};
}

} // namespace hexloom
