#pragma once

// A graph that stops halfway has written some of its results. It can be run again from the start if
// it then reads what it read the first time, so all that needs saving is what it reads and then
// writes: a recurrent state, or an input whose memory ggml reuses. New rows of a KV cache are
// written before they are read, and are simply written again.

#include <algorithm>
#include <map>

#include "host/graph/graph.h"

namespace hexloom {

struct BufferRange {
    uint32_t buffer; ///< a position in Graph::buffer_bytes
    uint64_t offset;
    uint64_t bytes;
};

inline BufferRange range_of(const Graph& graph, const View& view) {
    const Value& value = graph.values[view.value];
    return {value.buffer, value.offset + view.offset, view.extent()};
}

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

/// All bytes outside the arena that an op reads, and that it or a later op may write. The graph
/// must not have been fused; fusion adds no such byte.
std::vector<BufferRange> overwritten_inputs(const Graph& graph);

} // namespace hexloom
