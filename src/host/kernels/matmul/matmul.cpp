#include "host/kernels/matmul/matmul.h"

#include <cmath>
#include <numeric>

namespace hexloom {
namespace {

Result<> check_part(const Op& op, const MatMulOp& params, const MatMulPart& part) {
    const View& weight = op.operands[part.weight];
    const View& first = op.operands[params.parts[0].weight];
    if (!is_real(weight.type)) {
        return error("its weights are {}", info(weight.type).name);
    }
    if (!weight.dense_rows()) {
        return error("its weights are transposed");
    }
    if (format_for(weight.type, params.float_activations) !=
        format_for(first.type, params.float_activations)) {
        return error("its weights need activations in different formats");
    }
    if (weight.shape[2] != first.shape[2] || weight.shape[3] != first.shape[3]) {
        return error("its weights have different numbers of planes");
    }
    if (part.output != no_operand && !is_float(op.operands[part.output].type)) {
        return error("it cannot write {}", info(op.operands[part.output].type).name);
    }
    return check_steps(op, part.epilogue);
}

} // namespace

ActivationFormat format_for(Type weights, bool float_activations) {
    if (!info(weights).quantised() || float_activations) {
        return ActivationFormat::Floats;
    }
    if (weights == Type::NVFP4) {
        return ActivationFormat::HalfBlocks;
    }
    return info(weights).block == 256 ? ActivationFormat::SuperBlocks : ActivationFormat::Blocks;
}

Result<> check_op(const Op& op, const MatMulOp& params, const Machine& machine) {
    if (machine.matmul == Ceiling::Refuse) {
        return error("MM_SELECT is 0");
    }
    if (Result<> fine = check_program(op, params.activations); !fine) {
        return fine;
    }
    for (const MatMulPart& part : std::span(params.parts, params.part_count)) {
        if (Result<> fine = check_part(op, params, part); !fine) {
            return fine;
        }
    }
    const uint64_t experts = op.operands[params.parts[0].weight].shape[2];
    // An op that mixes cannot have the NPU's matrix unit, which was counted to be faster
    // from three tokens to an expert on.
    const bool on_hmx =
        (machine.hmx_halves || machine.hmx_bytes) && machine.matmul >= Ceiling::Matrix;
    const uint64_t enough = on_hmx ? 3 : matrix_side;
    if (params.mixes && op.operands[params.experts].elements() / experts >= enough) {
        return error("each expert has enough tokens for tasks of its own");
    }
    return check_steps(op, params.after_mixing);
}

void MatMulShape::cut_columns(uint64_t strips, MatMulTasks& tasks) const {
    tasks.task_columns = static_cast<uint32_t>(strips * tile_rows);
    tasks.column_tasks = 0;
    for (size_t i = 0; i < (params.paired ? 1 : parts.size()); ++i) {
        tasks.part_tasks[i] =
            static_cast<uint32_t>(ceil_div(weight_of(parts[i]).shape[1], tasks.task_columns));
        tasks.column_tasks += tasks.part_tasks[i];
    }
}

void MatMulShape::finish(const MatMulTasks& tasks, Work& work) const {
    for (const MatMulPart& part : parts) {
        const View& own = weight_of(part);
        work.multiply_adds += pairs * own.shape[0] * own.shape[1];
        if (routed) { // at the least, since two tokens may choose the same expert
            work.bytes_skipped += own.bytes() / matrices * (matrices - std::min(matrices, pairs));
        }
    }
    work.split = {.columns = tasks.task_columns};
    work.task = {tasks.token_block, tasks.task_columns};
}

void price_matmul(const MatMulOp& params, const MatMulTasks& tasks, const MatMulPrice& price,
                  Terms& terms) {
    const MatMulShape in(terms.op, params);
    const double groups = price.groups > 0 ? price.groups : real(std::min(in.matrices, in.pairs));
    const double tokens = real(in.pairs) / groups;
    const double passes = std::ceil(tokens / tasks.token_block - 1e-9);
    const double prepared =
        price.prepared_rows * std::ceil(params.activations.shape[0] / vector_floats);
    terms.serial = true;
    terms.add(price.super_blocks ? "256" : "", "activation", prepared, {15});
    terms.add_steps("prologue", params.activations.steps, prepared);
    terms.add("routed-token", in.routed ? real(in.pairs) : 0, {100});
    terms.serial = false;
    terms.add("task", real(terms.work.phases.back()), {300});
    for (const MatMulPart& part : in.parts) {
        const View& weight = in.weight_of(part);
        const char* type = info(weight.type).name;
        const double strips = groups * std::ceil(real(weight.shape[1]) / vector_floats);
        const double tiles = strips * std::ceil(real(weight.shape[0]) / vector_floats);
        terms.add(type, price.tile, tiles * passes, {price.tile_packets});
        if (price.side > 0) {
            // An expert's last row of tiles is half empty on average.
            const double padded =
                in.routed ? tokens + price.side / 2.0 : std::ceil(tokens / price.side) * price.side;
            terms.add("product", tiles * padded / vector_floats, {.half_products = 1});
            terms.add("partial-sum", strips * padded * (price.chunks - 1), {5});
        } else {
            const double together = price.tokens_together;
            const double padded = together > 1 ? std::ceil(tokens / together) * together : tokens;
            terms.add(type, "further-token", tiles * (padded - together * passes),
                      {price.token_packets});
        }
        terms.add("strip", strips * passes, {50});
        terms.add(in.routed && price.side > 0 ? "routed-output" : "output",
                  part.output != no_operand ? strips * tokens : 0, {10});
        terms.add_steps("epilogue", std::span(part.epilogue).subspan(price.folded_steps),
                        strips * tokens);
    }
}

MatMulOp& try_matmul(Trial& trial, Type type, uint64_t rows, uint64_t tokens, double tolerance,
                     Form form) {
    constexpr uint64_t depth = 512;
    const bool routed = form == Form::Routed;
    std::string name = info(type).name;
    name[0] = static_cast<char>(name[0] - 'a' + 'A');
    auto& matmul = trial.begin<MatMulOp>(text("{} {} matmul", is_float(type) ? "an" : "a", name));
    // Each row has one magnitude. It has a block of 32 zeros, and every other row has one of 256,
    // whose scales must not become 0/0.
    Known x = trial.input(Type::F32, {depth, routed ? 1 : tokens, routed ? tokens : 1, 1},
                          [&](const Shape& at) {
                              const uint64_t token = at[1] + at[2];
                              const bool zero = at[0] / 32 == 2 || (token % 2 == 0 && at[0] >= 256);
                              return zero ? 0 : trial.draw(1, 0.75 + real(token % 5) / 8);
                          });
    matmul.activations = rows_of(x);
    const Known weights = trial.weights(type, {depth, rows, routed ? 3U : 1U, 1});
    const auto dot = [&](const Known& matrix, uint64_t row, uint64_t expert, uint64_t token) {
        return std::transform_reduce(x.row(token), x.row(token) + depth, matrix.row(row, expert),
                                     0.0);
    };
    MatMulPart& part = matmul.parts[0] = MatMulPart{.weight = weights};
    if (routed) {
        const auto expert = [](uint64_t slot, uint64_t token) { return (slot + 2 * token) % 3; };
        matmul.experts = trial.input(Type::I32, {2, tokens, 1, 1},
                                     [&](const Shape& at) { return real(expert(at[0], at[1])); });
        part.output = trial.result(
            {rows, 2, tokens, 1},
            [&](const Shape& at) { return dot(weights, at[0], expert(at[1], at[2]), at[2]); },
            tolerance);
    } else if (form == Form::Gated) {
        const Known factors = trial.input(Type::F32, {depth, 1, 1, 1},
                                          [&](const Shape&) { return trial.draw(1, 0.5); });
        matmul.activations.steps.push({.op = StepOp::RmsNorm});
        matmul.activations.steps.push({.op = StepOp::Mul, .operand = factors});
        x.values = tabulate(x.shape, [&, size = 0.0](const Shape& at) mutable {
            const double* row = x.row(at[1]);
            size = at[0] > 0 ? size
                             : std::sqrt(std::transform_reduce(row, row + depth, row, 0.0) / depth);
            return row[at[0]] / size * factors(at[0]);
        });
        const Known up = trial.weights(type, weights.shape);
        matmul.parts[1].weight = up;
        matmul.part_count = 2;
        matmul.paired = true;
        part.epilogue.push({.op = StepOp::Swiglu, .operand = partner_operand});
        part.output = trial.result(
            {rows, tokens, 1, 1},
            [&](const Shape& at) {
                const double gate = dot(weights, at[0], 0, at[1]);
                return gate / (1 + std::exp(-gate)) * dot(up, at[0], 0, at[1]);
            },
            tolerance);
    } else {
        part.output = trial.result(
            {rows, tokens, 1, 1}, [&](const Shape& at) { return dot(weights, at[0], 0, at[1]); },
            tolerance);
    }
    return matmul;
}

void try_quantised(Trial& trial, uint64_t tokens, double tolerance) {
    for (const Type type : {Type::Q4_0, Type::Q8_0, Type::Q4_K, Type::Q6_K}) {
        try_matmul(trial, type, tile_rows, tokens, tolerance);
    }
    try_matmul(trial, Type::Q4_0, tile_rows, tokens, tolerance, Form::Gated);
}

} // namespace hexloom
