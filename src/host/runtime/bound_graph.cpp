#include "host/runtime/bound_graph.h"

namespace hexloom {

bool UntiledUses::count() const {
    for (const Place& place : as_weights) {
        place.buffer->count_missed_tiles(place.offset);
    }
    for (const Place& place : as_plain_bytes) {
        place.buffer->keep_plain(place.offset, place.bytes);
    }
    return std::ranges::any_of(
        as_weights, [](const Place& place) { return place.buffer->are_tiles_due(place.offset); });
}

const Buffer* settle_layouts(BoundGraph& bound, bool tile_at_first_use,
                             const std::function<bool(const Buffer&)>& is_busy) {
    const Buffer* busy = nullptr;
    const auto may_change = [&](const Buffer& buffer) {
        busy = busy == nullptr && is_busy && is_busy(buffer) ? &buffer : busy;
        return busy == nullptr;
    };
    // Calls visit(op, operand's position, its buffer, its offset there).
    const auto each_shared_view = [&](const auto& visit) {
        for (Op& op : bound.graph.ops) {
            for (size_t i = 0; i < op.operands.size(); ++i) {
                const Value& value = bound.graph.values[op.operands[i].value];
                if (!value.in_arena()) {
                    visit(op, i, *bound.buffers[value.buffer],
                          value.offset + op.operands[i].offset);
                }
            }
        }
    };
    each_shared_view([&](const Op& op, size_t i, Buffer&, uint64_t) {
        if (!op.reads_tiles(i)) {
            bound.graph.values[op.operands[i].value].may_be_tiled = false;
        }
    });
    const auto wants_tiles = [&](const Op& op, size_t i) {
        return tile_at_first_use && op.is_weight(i) &&
               bound.graph.values[op.operands[i].value].may_be_tiled;
    };
    const auto find_untiled = [&] {
        bound.untiled = {};
        each_shared_view([&](const Op& op, size_t i, Buffer& buffer, uint64_t offset) {
            const View& view = op.operands[i];
            const UntiledUses::Place place{&buffer, offset, view.extent()};
            if (op.reads_tiles(i) && buffer.misses_tiles(offset, view)) {
                if (wants_tiles(op, i)) {
                    bound.untiled.as_weights.push_back(place);
                }
            } else if (!buffer.is_plain(offset, place.bytes) &&
                       !buffer.has_tiles(offset, place.bytes)) {
                bound.untiled.as_plain_bytes.push_back(place);
            }
        });
    };
    find_untiled();
    if (bound.untiled.count()) {
        for (const UntiledUses::Place& place : bound.untiled.as_weights) {
            if (place.buffer->are_tiles_due(place.offset) && may_change(*place.buffer)) {
                place.buffer->tile_again(place.offset);
            }
        }
    }
    each_shared_view([&](const Op& op, size_t i, Buffer& buffer, uint64_t offset) {
        const View& view = op.operands[i];
        if (wants_tiles(op, i)) {
            if (const std::optional<Matrices> matrices = Matrices::of(view);
                matrices && buffer.is_plain(offset, matrices->bytes()) && may_change(buffer)) {
                buffer.tile(offset, *matrices);
            }
        }
    });
    each_shared_view([&](const Op& op, size_t i, Buffer& buffer, uint64_t offset) {
        const View& view = op.operands[i];
        if ((!op.reads_tiles(i) || !buffer.is_tiled_as(offset, view)) &&
            buffer.has_tiles(offset, view.extent()) && may_change(buffer)) {
            buffer.keep_plain(offset, view.extent());
        }
    });
    each_shared_view([&](Op& op, size_t i, const Buffer& buffer, uint64_t offset) {
        op.operands[i].tiled = buffer.is_tiled_as(offset, op.operands[i]);
    });
    find_untiled();
    return busy;
}

} // namespace hexloom
