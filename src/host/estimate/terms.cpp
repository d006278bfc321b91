#include "host/estimate/terms.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace hexloom {
namespace {

constexpr double vector_floats = 32;
constexpr double tile_elements = 1024;

template <class Integer> double real(Integer count) { return static_cast<double>(count); }

/// Steps of one class cost about the same.
const char* class_of(StepOp op) {
    if (op == StepOp::Rope || op == StepOp::Softmax) {
        return op == StepOp::Rope ? "rope" : "softmax";
    }
    if (needs_whole_row(op)) {
        return "norm";
    }
    const bool cheap = op <= StepOp::Mul || op >= StepOp::Scale || op == StepOp::Relu ||
                       op == StepOp::Neg || op == StepOp::Abs || op == StepOp::Sqr;
    return cheap ? "arithmetic" : "function";
}

/// The keys that a query sees on average. The mask is data, so it is taken to be causal.
double visible_keys(const Op& op, const AttentionOp& attention) {
    const double keys = real(op.operands[attention.key].shape[1]);
    const double tokens = real(op.operands[attention.query].shape[1]);
    return attention.mask == no_operand ? keys : keys - (std::min(keys, tokens) - 1) / 2;
}

class TermList {
public:
    TermList(const PlannedOp& planned, const Machine& machine)
        : op_(planned.op), solution_(planned.solution), workers_(real(machine.workers)) {
        add("start", workers_ * real(solution_.phases.size()), true);
        if (op_.is<MatMulOp>()) {
            add_matmul(op_.as<MatMulOp>(), std::get<MatMulTiling>(solution_.tiling));
        } else if (op_.is<AttentionOp>()) {
            add_attention(op_.as<AttentionOp>(), std::get<AttentionTiling>(solution_.tiling));
        } else if (op_.is<RowsOp>()) {
            add_rows(op_.as<RowsOp>());
        } else if (op_.is<RankKeysOp>()) {
            add("vector", real(op_.operands[op_.as<RankKeysOp>().mask].elements()) / vector_floats);
        } else {
            add("vector", least_work(planned).bytes / sizeof(float) / vector_floats);
            add("multiply", real(solution_.multiply_adds) / vector_floats);
        }
    }

    std::vector<Term> take() { return std::move(terms_); }

private:
    void add(const std::string& name, double amount, bool serial = false) {
        if (amount > 0) {
            terms_.push_back({text("{}/{}", solution_.kernel, name), amount, serial});
        }
    }

    void add_steps(const char* where, std::span<const Step> steps, double vectors, bool serial) {
        for (const Step& step : steps) {
            add(text("{}/{}", where, class_of(step.op)), vectors, serial);
        }
    }

    void add_rows(const RowsOp& rows) {
        const RowProgram& program = rows.program;
        const double vectors = program.rows() * std::ceil(program.shape[0] / vector_floats);
        add("row", program.rows());
        add("vector", vectors);
        add_steps("step", program.steps, vectors, false);
        for (const RowAccess& access : {program.source, rows.sink}) {
            if (const Type type = op_.operands[access.tensor].type; type != Type::F32) {
                add(info(type).quantised() ? "quantise" : "convert", vectors);
            }
        }
        for (const Step& step : program.steps) {
            add("step-of-row", program.rows());
            if (step.op == StepOp::Rope) {
                add("angles", program.shape[2] * std::ceil(program.rope.pairs / vector_floats));
            }
        }
    }

    void add_matmul(const MatMulOp& matmul, const MatMulTiling& tiling) {
        const View& first = op_.operands[matmul.parts[0].weight];
        const bool routed = matmul.experts != no_operand;
        const double pairs = real(matmul.mixes ? op_.operands[matmul.experts].elements()
                                               : op_.operands[matmul.parts[0].output].rows());
        const double groups = std::min(real(first.shape[2] * first.shape[3]), pairs);
        const double tokens = pairs / groups;
        const bool matrix = tiling.gemm.used();
        // An expert's last row of tiles is half empty on average.
        const double side = tiling.gemm.panel_tokens();
        const double padded = !matrix  ? tokens
                              : routed ? tokens + side / 2
                                       : std::ceil(tokens / side) * side;
        const double passes = std::ceil(tokens / std::max(tiling.token_block, 1U));

        const RowProgram& program = matmul.activations;
        const double repeats = tiling.home == ActivationHome::Scratch && !matrix ? workers_ : 1;
        const double prepared = repeats * (matrix ? pairs : real(program.rows())) *
                                std::ceil(program.shape[0] / vector_floats);
        const bool blocks_of_256 = tiling.format == ActivationFormat::SuperBlocks;
        add(blocks_of_256 ? "256/activation" : "activation", prepared, true);
        add_steps("prologue", program.steps, prepared, true);
        add("task", real(solution_.phases.back()));
        if (routed) {
            add("routed-token", pairs, true);
        }
        for (const MatMulPart& part : std::span(matmul.parts, matmul.part_count)) {
            const View& weight = op_.operands[part.weight];
            const char* type = info(weight.type).name;
            const double strips = groups * std::ceil(real(weight.shape[1]) / vector_floats);
            const double tiles = strips * std::ceil(real(weight.shape[0]) / vector_floats);
            add(text("{}/tile", type), tiles * passes);
            if (matrix) {
                add("product", tiles * padded / vector_floats);
                add("partial-sum", strips * padded * (tiling.gemm.chunks - 1.0));
            } else {
                add(text("{}/further-token", type), tiles * (tokens - passes));
            }
            add("strip", strips * passes);
            add(routed && matrix ? "routed-output" : "output",
                part.output != no_operand ? strips * tokens : 0);
            add_steps("epilogue", std::span(part.epilogue).subspan(tiling.gemm.folded_steps),
                      strips * tokens, false);
        }
    }

    void add_attention(const AttentionOp& attention, const AttentionTiling& tiling) {
        const View& query = op_.operands[attention.query];
        const View& key = op_.operands[attention.key];
        const double widths = real(key.shape[0] + op_.operands[attention.value].shape[0]);
        const double queries = real(query.rows());
        const double keys = visible_keys(op_, attention);
        const double group = real(query.shape[2] / key.shape[2]);
        const double passes =
            tiling.wide != 0 ? std::ceil(queries / tiling.query_block) : queries / group;
        add(text("{}/tile", info(key.type).quantised() ? "quantised" : "float"),
            passes * keys * widths / tile_elements);
        add("product", queries * keys * widths / tile_elements / (tiling.wide != 0 ? 32 : 1));
        add("score", queries * keys / vector_floats);
        if (tiling.wide != 0 && attention.mask != no_operand) { // masked keys in a visible block
            const double block =
                tiling.tiled.used() ? tiling.tiled.block * matrix_side : tiling.key_block;
            add("diagonal", queries * std::min(block, real(query.shape[1])) / vector_floats);
        }
        add("query", queries);
        add("output", queries * widths / vector_floats);
        add("task", real(solution_.phases.back()));
    }

    const Op& op_;
    const Solution& solution_;
    double workers_;
    std::vector<Term> terms_;
};

} // namespace

std::vector<Term> terms_of(const PlannedOp& planned, const Machine& machine) {
    return TermList(planned, machine).take();
}

LeastWork least_work(const PlannedOp& planned) {
    const Op& op = planned.op;
    LeastWork least{-real(planned.solution.bytes_skipped), real(planned.solution.multiply_adds)};
    for (const View& view : op.operands) {
        least.bytes += view.use == Use::None ? 0 : real(view.bytes());
    }
    least.bytes = std::max(least.bytes, 0.0);
    if (op.is<AttentionOp>()) {
        const AttentionOp& attention = op.as<AttentionOp>();
        least.multiply_adds *=
            visible_keys(op, attention) / real(op.operands[attention.key].shape[1]);
    }
    return least;
}

} // namespace hexloom
