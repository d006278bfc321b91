#include "host/graph/graph.h"

#include <algorithm>

namespace hexloom {
namespace {

/// Where two views start, if they are in one address space at all.
std::optional<std::pair<uint64_t, uint64_t>> starts(const Graph& graph, const View& a,
                                                    const View& b) {
    const Value& first = graph.values[a.value];
    const Value& second = graph.values[b.value];
    if (a.use == Use::None || b.use == Use::None) {
        return std::nullopt;
    }
    if (a.value == b.value) {
        return std::pair{a.offset, b.offset};
    }
    if (first.is_private || second.is_private || first.buffer != second.buffer) {
        return std::nullopt;
    }
    return std::pair{first.offset + a.offset, second.offset + b.offset};
}

} // namespace

bool Op::may_run_in_place(Operand output, Operand input) const {
    const auto takes_input = [&](const Step& step) {
        return is_binary(step.op) && step.operand == input;
    };
    if (const auto* rows = std::get_if<RowsOp>(&meaning)) {
        const RowAccess& source = rows->program.source;
        return rows->sink.index == no_operand && !operands[input].factors &&
               ((input == source.tensor && source.index == no_operand) ||
                std::ranges::any_of(rows->program.steps, takes_input));
    }
    if (const auto* matmul = std::get_if<MatMulOp>(&meaning)) {
        return std::ranges::any_of(matmul->after_mixing, takes_input) ||
               std::ranges::any_of(matmul->parts, [&](const MatMulPart& part) {
                   return part.output == output && std::ranges::any_of(part.epilogue, takes_input);
               });
    }
    return is<AllReduceOp>(); // it has posted its partial before it writes
}

bool Op::is_weight(Operand operand) const {
    return is<MatMulOp>() && operand == as<MatMulOp>().parts[0].weight;
}

// A lookup does too, since an embedding often doubles as the output head.
bool Op::reads_tiles(Operand operand) const {
    const RowAccess source = is<RowsOp>() ? as<RowsOp>().program.source : RowAccess{};
    return is_weight(operand) || (operand == source.tensor && source.index != no_operand);
}

bool Graph::overlap(const View& a, const View& b) const {
    const auto at = starts(*this, a, b);
    return at && at->first < at->second + b.extent() && at->second < at->first + a.extent();
}

bool Graph::coincide(const View& a, const View& b) const {
    const auto at = starts(*this, a, b);
    return at && at->first == at->second && a.same_layout(b);
}

bool Graph::conflict(const Op& a, const Op& b) const {
    for (const View& ours : a.operands) {
        for (const View& theirs : b.operands) {
            if ((ours.use == Use::Write || theirs.use == Use::Write) && overlap(ours, theirs)) {
                return true;
            }
        }
    }
    return false;
}

} // namespace hexloom
