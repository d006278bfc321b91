#include "host/runtime/cache_history.h"

#include <algorithm>
#include <cstring>

#include "host/graph/rank_keys.h"
#include "host/runtime/bound_graph.h"

namespace hexloom {
namespace {

/// A graph that comes a layer at a time has one for each layer.
constexpr size_t most_histories = 1024;

View history_of(uint64_t cells) {
    const Shape shape{cells + 1, 2, 1, 1};
    return {.type = Type::I32, .shape = shape, .stride = contiguous_strides(Type::I32, shape)};
}

} // namespace

Result<Buffer*> CacheHistories::find(const Cells& cells, Device& device) {
    const auto found = std::ranges::find(histories_, cells, &History::cells);
    if (found != histories_.end() || histories_.size() == most_histories) {
        return found != histories_.end() ? found->buffer.get() : nullptr;
    }
    const uint64_t bytes = history_of(cells.count).bytes();
    Result<std::unique_ptr<Memory>> memory = device.allocate(bytes);
    if (!memory) {
        return memory.error();
    }
    std::memset((*memory)->data(), 0, bytes);
    histories_.push_back({cells, std::make_shared<Buffer>(std::move(*memory))});
    return histories_.back().buffer.get();
}

void CacheHistories::note_write(uint64_t offset, uint64_t bytes) const {
    for (const auto& [cells, buffer] : histories_) {
        if (bytes == 0 || offset + bytes <= cells.offset) {
            continue;
        }
        auto* times = reinterpret_cast<uint32_t*>(buffer->memory().data());
        uint32_t* positions = times + cells.count + 1;
        const uint64_t first = (std::max(offset, cells.offset) - cells.offset) / cells.bytes;
        const uint64_t end = ceil_div(offset + bytes - cells.offset, cells.bytes);
        for (uint64_t cell = first; cell < std::min(end, cells.count); ++cell) {
            times[cell] = ++times[cells.count];
            positions[cell] = 0;
        }
    }
}

Result<> rank_keys_with_histories(BoundGraph& bound, Device& device) {
    if (!device.machine(0).is_batch_invariant()) {
        return Done{};
    }
    Graph& graph = bound.graph;
    const auto find_history = [&](const View& cache) -> Result<std::optional<View>> {
        if (!graph.values[cache.value].persists) {
            return std::optional<View>{};
        }
        const Value& value = graph.values[cache.value];
        const Result<Buffer*> buffer = bound.buffers[value.buffer]->histories.find(
            {value.offset + cache.offset, cache.stride[1], cache.shape[1]}, device);
        if (!buffer) {
            return buffer.error();
        }
        if (*buffer == nullptr) {
            return std::optional<View>{};
        }
        View view = history_of(cache.shape[1]);
        view.value = static_cast<ValueId>(graph.values.size());
        const auto slot = static_cast<uint32_t>(std::ranges::find(bound.buffers, *buffer) -
                                                bound.buffers.begin());
        graph.values.push_back({.name = "cache history", .bytes = view.bytes(), .buffer = slot});
        if (slot == bound.buffers.size()) {
            bound.buffers.push_back(*buffer);
            graph.buffer_bytes.push_back((*buffer)->memory().size());
        }
        return std::optional(view);
    };
    Result<> ranked = rank_keys(graph, find_history);
    bound.may_be_tiled.resize(graph.values.size());
    return ranked;
}

} // namespace hexloom
