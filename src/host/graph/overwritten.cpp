#include "host/graph/overwritten.h"

#include <algorithm>
#include <map>

namespace hexloom {
namespace {

/// Ranges that do not touch each other.
class RangeSet {
public:
    void add(const BufferRange& range) {
        uint64_t start = range.offset;
        uint64_t end = start + range.bytes;
        auto other = starts_.lower_bound({range.buffer, start});
        for (; other != starts_.end() && other->first.first == range.buffer && other->second <= end;
             other = starts_.erase(other)) {
            start = std::min(start, other->second);
            end = std::max(end, other->first.second);
        }
        starts_[{range.buffer, end}] = start;
    }

    /// Adds to `common` what it has of a range.
    void intersect(const BufferRange& range, RangeSet& common) const {
        const uint64_t end = range.offset + range.bytes;
        for (auto other = starts_.upper_bound({range.buffer, range.offset});
             other != starts_.end() && other->first.first == range.buffer && other->second < end;
             ++other) {
            const uint64_t start = std::max(range.offset, other->second);
            common.add({range.buffer, start, std::min(end, other->first.second) - start});
        }
    }

    [[nodiscard]] std::vector<BufferRange> ranges() const {
        std::vector<BufferRange> all;
        all.reserve(starts_.size());
        for (const auto& [end, start] : starts_) {
            all.push_back({end.first, start, end.second - start});
        }
        return all;
    }

private:
    std::map<std::pair<uint32_t, uint64_t>, uint64_t> starts_; ///< by buffer and end
};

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
    const auto range_of = [&](const View& view) {
        const Value& value = graph.values[view.value];
        return BufferRange{value.buffer, value.offset + view.offset, view.extent()};
    };
    RangeSet written; // by this op and the later ones
    RangeSet overwritten;
    for (auto op = graph.ops.rbegin(); op != graph.ops.rend(); ++op) {
        for (const View& view : op->operands) {
            if (view.use == Use::Write && !graph.values[view.value].in_arena()) {
                written.add(range_of(view));
            }
        }
        for (size_t i = 0; i < op->operands.size(); ++i) {
            const View& view = op->operands[i];
            if ((view.use == Use::Read || keeps_earlier_bytes(*op, i, computed)) &&
                !graph.values[view.value].in_arena()) {
                written.intersect(range_of(view), overwritten);
            }
        }
    }
    return overwritten.ranges();
}

} // namespace hexloom
