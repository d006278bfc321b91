#include <algorithm>

#include "host/fuse/rules.h"

namespace hexloom {
namespace {

const MatMulOp& matmul_of(const Op& op) { return op.as<MatMulOp>(); }

bool is_plain_add(const Op& rows) {
    const auto& steps = program_of(rows).steps;
    return steps.count == 1 && (steps.at[0].op == StepOp::Add || steps.at[0].op == StepOp::AddRow);
}

std::string_view rule_of_siblings(const Op& fused) {
    const MatMulOp& params = matmul_of(fused);
    if (params.experts != no_operand) {
        return "MUL_MAT_ID_NX";
    }
    const bool same =
        std::all_of(params.parts, params.parts + params.part_count, [&](const auto& part) {
            return fused.operands[part.weight].type == fused.operands[params.parts[0].weight].type;
        });
    return same ? "MUL_MAT_NX" : "MUL_MAT_NX_MIXED";
}

} // namespace

std::vector<Rewrite> matmul_epilogue(const Fusing& fusing, OpId anchor) {
    std::vector<Rewrite> rewrites;
    for (const Feed& feed : feeds<MatMulOp>(fusing, anchor)) {
        if (is_plain_add(feed.consumer) != (fusing.rule == "MUL_MAT_ADD")) {
            continue;
        }
        if (std::optional<Op> fused = with_epilogue(fusing.op(feed.producer), feed.consumer)) {
            rewrites.push_back({{feed.producer, anchor}, std::move(*fused)});
        }
    }
    return rewrites;
}

std::vector<Rewrite> matmul_prologue(const Fusing& fusing, OpId anchor) {
    const Op& matmul = fusing.op(anchor);
    if (!matmul.is<MatMulOp>()) {
        return {};
    }
    const std::optional<OpId> rows =
        fusing.producer(anchor, matmul.operands[matmul_of(matmul).activations.source.tensor]);
    if (!rows || !fusing.op(*rows).is<RowsOp>()) {
        return {};
    }
    const auto is_norm = [](const Step& step) {
        return step.op >= StepOp::RmsNorm && step.op <= StepOp::L2Norm;
    };
    if (std::ranges::any_of(program_of(fusing.op(*rows)).steps, is_norm) !=
        (fusing.rule == "NORM_MUL_MAT")) {
        return {};
    }
    std::optional<Op> fused = with_prologue(fusing.op(*rows), matmul);
    return fused ? std::vector<Rewrite>{{{*rows, anchor}, std::move(*fused)}}
                 : std::vector<Rewrite>{};
}

std::vector<Rewrite> matmul_siblings(const Fusing& fusing, OpId anchor) {
    std::vector<Rewrite> rewrites;
    const size_t limit = std::min<size_t>(anchor + lookahead, fusing.graph().ops.size());
    for (OpId id = anchor + 1; fusing.op(anchor).is<MatMulOp>() && id < limit; ++id) {
        if (!fusing.op(id).is<MatMulOp>()) {
            continue;
        }
        std::optional<Op> fused = side_by_side(fusing.op(anchor), fusing.op(id));
        if (fused && rule_of_siblings(*fused) == fusing.rule) {
            rewrites.push_back({{anchor, id}, std::move(*fused)});
        }
    }
    return rewrites;
}

std::vector<Rewrite> matmul_gate_and_up(const Fusing& fusing, OpId anchor) {
    for (const Feed& gate : feeds<MatMulOp>(fusing, anchor)) {
        for (const Step& step : program_of(gate.consumer).steps) {
            const std::optional<OpId> up =
                is_binary(step.op) ? fusing.producer(anchor, gate.consumer.operands[step.operand])
                                   : std::nullopt;
            if (!up || *up == gate.producer || !fusing.op(*up).is<MatMulOp>()) {
                continue;
            }
            std::optional<Op> fused = side_by_side(fusing.op(gate.producer), fusing.op(*up));
            fused = fused ? with_epilogue(*fused, gate.consumer) : fused;
            fused = fused ? paired(*fused) : fused;
            if (fused) {
                return {{{std::min(gate.producer, *up), std::max(gate.producer, *up), anchor},
                         std::move(*fused)}};
            }
        }
    }
    return {};
}

} // namespace hexloom
