#include "host/runtime/cache_history.h"

#include <algorithm>
#include <cstring>

#include "host/runtime/bound_graph.h"

namespace hexloom {
namespace {

/// A graph that comes a layer at a time has one for each layer.
constexpr size_t most_histories = 1024;

View history_of(uint64_t cells) { return contiguous_view(Type::I32, {cells + 1, 2, 1, 1}); }

} // namespace

Result<Buffer*> CacheHistories::find(const Cells& cells, Device& device) {
    const auto found = std::ranges::find(histories_, cells, &History::cells);
    if (found != histories_.end() || histories_.size() == most_histories) {
        return found != histories_.end() ? found->buffer.get() : nullptr;
    }
    const uint64_t bytes = history_of(cells.count).bytes();
    std::unique_ptr<Memory> memory = HEXLOOM_TRY(device.allocate(bytes));
    std::memset(memory->data(), 0, bytes);
    histories_.push_back({cells, std::make_shared<Buffer>(std::move(memory))});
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
    Result<> outcome = Done{};
    rank_keys(bound.graph, [&](const View& cache) -> std::optional<View> {
        const Value& value = bound.graph.values[cache.value];
        const CacheHistories::Cells cells{value.offset + cache.offset, cache.stride[1],
                                          cache.shape[1]};
        const Result<Buffer*> buffer =
            value.persists ? bound.buffers[value.buffer]->histories.find(cells, device) : nullptr;
        if (!buffer || *buffer == nullptr) {
            outcome = buffer ? outcome : buffer.error();
            return std::nullopt;
        }
        View view = history_of(cells.count);
        view.value = bound.add_value("cache history", **buffer, 0, view.bytes());
        return view;
    });
    return outcome;
}

} // namespace hexloom
