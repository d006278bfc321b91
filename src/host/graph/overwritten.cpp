#include "host/graph/overwritten.h"

namespace hexloom {
namespace {

/// Whether a second run would not simply replace what the first has written to an operand. A
/// history is counted up, and indices that the graph computes may differ between the engines.
bool keeps_earlier_bytes(const Op& op, size_t operand, const std::vector<bool>& computed) {
    if (const auto* ranking = std::get_if<RankKeysOp>(&op.meaning)) {
        return operand == ranking->history;
    }
    const auto* rows = std::get_if<RowsOp>(&op.meaning);
    return rows != nullptr && operand == rows->sink.tensor && rows->sink.index != no_operand &&
           computed[op.operands[rows->sink.index].value];
}

} // namespace

std::vector<BufferRange> overwritten_inputs(const Graph& graph) {
    std::vector<bool> computed(graph.values.size());
    for (const Op& op : graph.ops) {
        for (const View& view : op.operands) {
            if (view.use == Use::Write) {
                computed[view.value] = true;
            }
        }
    }
    RangeSet written; // by this op and the later ones
    RangeSet overwritten;
    for (auto op = graph.ops.rbegin(); op != graph.ops.rend(); ++op) {
        for (const View& view : op->operands) {
            if (view.use == Use::Write && !graph.values[view.value].in_arena()) {
                written.add(range_of(graph, view));
            }
        }
        for (size_t i = 0; i < op->operands.size(); ++i) {
            const View& view = op->operands[i];
            if ((view.use == Use::Read || keeps_earlier_bytes(*op, i, computed)) &&
                !graph.values[view.value].in_arena()) {
                written.intersect(range_of(graph, view), overwritten);
            }
        }
    }
    return overwritten.ranges();
}

} // namespace hexloom
