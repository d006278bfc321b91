#include <algorithm>

#include "host/fuse/rules.h"

namespace hexloom {
namespace {

bool ends_with(const RowProgram& program, std::initializer_list<StepOp> ops) {
    return ops.size() <= program.steps.count &&
           std::equal(ops.begin(), ops.end(), program.steps.end() - ops.size(),
                      [](StepOp op, const Step& step) { return op == step.op; });
}

bool is_row_scalar_product(const Op& op, const Step& step) {
    return step.op == StepOp::Mul && op.operands[step.operand].shape[0] == 1;
}

/// The one rule that a chain of two row ops belongs to.
std::string_view rule_of_chain(const Op& producer, const Op& consumer) {
    const RowProgram& head = program_of(producer);
    const RowProgram& tail = program_of(consumer);
    if (consumer.as<RowsOp>().sink.index != no_operand) {
        return "CACHE_WRITE";
    }
    if (head.steps.count == 0 || tail.steps.count == 0) {
        return "ROW_CHAIN";
    }
    using enum StepOp;
    const StepOp last = head.steps.back().op;
    const StepOp next = tail.steps.at[0].op;
    const bool weighted_rms = ends_with(head, {RmsNorm, Mul});
    if (last == RmsNorm && next == Mul) {
        return "RMS_NORM_MUL";
    }
    if (weighted_rms && next == Add) {
        return "RMS_NORM_MUL_ADD";
    }
    if ((last == RmsNorm || weighted_rms) && next == Scale) {
        return "RMS_NORM_SCALE";
    }
    if ((last == Norm && next == Mul) || (ends_with(head, {Norm, Mul}) && next == Add)) {
        return "LAYER_NORM";
    }
    if (last >= Silu && last <= Sigmoid && next == Mul) {
        return "UNARY_MUL_GLU";
    }
    const auto is_unary = [](StepOp op) { return op >= Silu && op < Scale; };
    if ((is_unary(last) && next == Scale) || (last == Scale && is_unary(next))) {
        return "UNARY_SCALE";
    }
    if (is_row_scalar_product(producer, head.steps.back()) &&
        is_row_scalar_product(consumer, tail.steps.at[0])) {
        return "MUL_MUL_SCALAR";
    }
    return is_arithmetic(last) && is_arithmetic(next) ? "BINARY_NX" : "ROW_CHAIN";
}

} // namespace

std::vector<OpId> readers_of(const Fusing& fusing, OpId writer, const View& view) {
    std::vector<OpId> found = fusing.readers(view.value);
    std::erase_if(found, [&](OpId reader) { return fusing.producer(reader, view) != writer; });
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
}

bool is_plain_rows(const Op& op) {
    return op.is<RowsOp>() && program_of(op).source.index == no_operand &&
           op.as<RowsOp>().sink.index == no_operand && source_of(op).shape == sink_of(op).shape;
}

bool is_one_step(const Op& op, StepOp step) {
    return is_plain_rows(op) && program_of(op).steps.count == 1 && last_step(op).op == step &&
           !last_step(op).swapped;
}

bool is_plain_lookup(const Op& op) {
    return op.is<RowsOp>() && program_of(op).source.index != no_operand &&
           program_of(op).steps.count == 0 && op.as<RowsOp>().sink.index == no_operand;
}

std::vector<Feed> feeds(const Fusing& fusing, OpId anchor, bool (Op::*is_producer)() const) {
    std::vector<Feed> found;
    const Op& op = fusing.op(anchor);
    if (!op.is<RowsOp>()) {
        return found;
    }
    const auto fed = [&](const View& view) {
        const std::optional<OpId> id = fusing.producer(anchor, view);
        return id && (fusing.op(*id).*is_producer)() ? id : std::nullopt;
    };
    if (const std::optional<OpId> id = fed(source_of(op))) {
        found.push_back({*id, op});
    }
    const Step& first = program_of(op).steps.at[0];
    if (const auto id =
            first.operand != no_operand ? fed(op.operands[first.operand]) : std::nullopt) {
        if (std::optional<Op> turned = commuted(op)) {
            found.push_back({*id, std::move(*turned)});
        }
    }
    return found;
}

std::vector<Rewrite> row_chain(const Fusing& fusing, OpId anchor) {
    std::vector<Rewrite> rewrites;
    const auto propose = [&](std::vector<OpId> members, const Op& head, const Op& tail) {
        if (rule_of_chain(head, tail) == fusing.rule) {
            if (std::optional<Op> fused = chain(head, tail)) {
                rewrites.push_back({std::move(members), std::move(*fused)});
            }
        }
    };
    for (const Feed& feed : feeds<RowsOp>(fusing, anchor)) {
        propose({feed.producer, anchor}, fusing.op(feed.producer), feed.consumer);
        if (fusing.rule != "RMS_NORM_MUL_ADD" && fusing.rule != "RMS_NORM_SCALE") {
            continue;
        }
        // These two take in the weight themselves, if RMS_NORM_MUL is off.
        for (const Feed& norm : feeds<RowsOp>(fusing, feed.producer)) {
            const Op& first = fusing.op(norm.producer);
            const std::optional<Op> weighted = chain(first, norm.consumer);
            if (weighted && rule_of_chain(first, norm.consumer) == "RMS_NORM_MUL") {
                propose({norm.producer, feed.producer, anchor}, *weighted, feed.consumer);
            }
        }
    }
    return rewrites;
}

} // namespace hexloom
