#include "device/kernels/attention/hmx/cache_tiles.h"

#include "device/kernels/products/hmx/interleave.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Rows of halves, up to a whole granule, with zeros after their columns.
struct HalfRows {
    const U32* first; ///< null if a quantised number may be too large for a half
    size_t vectors;
    uint32_t count;
};

/// Fills the last granule with zeros.
CacheRows cleared(CacheRows stored, const uint16_t* dead) {
    const uint32_t count = align_up(stored.piece.rows, key_granule);
    for (uint32_t row = dead != nullptr ? 0 : stored.piece.rows; row < count; ++row) {
        if (row >= stored.piece.rows || dead[row] != 0) {
            stored.clear(row);
        }
    }
    stored.piece.rows = count;
    return stored;
}

HalfRows as_halves(const CacheRows& stored, U32* room) {
    const uint32_t count = stored.piece.rows;
    const size_t vectors = ceil_div(stored.columns, 2 * lanes);
    if (stored.type == Type::F16) {
        room = reinterpret_cast<U32*>(const_cast<uint8_t*>(stored.piece.data));
    } else if (!stored.to_halves(room, vectors)) {
        return {};
    }
    if (const uint32_t last = stored.columns % (2 * lanes); last != 0) {
        const U32 wanted = first_halves(last);
        for (size_t row = 0; row < count; row += 8) {
            U32* ends = room + (row + 1) * vectors - 1;
            store_group<8>(ends, vectors,
                           [&](size_t i) HEXLOOM_LAMBDA { return ends[i * vectors] & wanted; });
        }
    }
    return {room, vectors, count};
}

__attribute__((noinline)) uint16_t pack_keys(const HalfRows keys, Tile* run, size_t pitch) {
    U32 largest{};
    for (size_t top = 0; top < keys.count; top += matrix_side, run += pitch) {
        for (size_t v = 0; v < keys.vectors; ++v) {
            const U32* from = keys.first + top * keys.vectors + v;
            transpose_halves([&](size_t row) HEXLOOM_LAMBDA { return from[row * keys.vectors]; },
                             run + 2 * v, largest);
        }
    }
    return keys.first != nullptr ? largest_halfword(largest) : infinite_half;
}

/// From tiles with alternate columns, a run for each 32 keys. Two of them are rows again after one
/// instruction for each.
__attribute__((noinline)) uint16_t pack_alternate_keys(const Tile* from, uint32_t keys,
                                                       size_t width, Tile* run, size_t pitch) {
    U32 largest{};
    for (size_t top = 0; top < keys; top += matrix_side, run += pitch) {
        for (size_t tile = 0; tile < width; tile += 2, from += 2) {
            const auto row_at = [&](size_t row) HEXLOOM_LAMBDA {
                const VectorPair two =
                    swap_runs<2>(vectors_of(from)[row / 2], vectors_of(from + 1)[row / 2]);
                return row % 2 == 0 ? two.first : two.second;
            };
            transpose_halves(row_at, run + tile, largest);
        }
    }
    return largest_halfword(largest);
}

__attribute__((noinline)) uint16_t pack_values(const HalfRows values, Tile* to, size_t pitch) {
    U32 largest{};
    for (size_t top = 0; top < values.count; top += matrix_side) {
        interleave_rows(values.first + top * values.vectors, values.vectors, to++, pitch,
                        [&](int, U32 halves) HEXLOOM_LAMBDA { see_halves(largest, halves); });
    }
    return values.first != nullptr ? largest_halfword(largest) : infinite_half;
}

} // namespace

LargestHalves pack_cache(const Attention& in, uint32_t kv_head, uint32_t sequence, Span keys,
                         const CacheTiles& to, const uint16_t* dead) {
    const auto request = [&](const Tensor& cache, uint8_t* rows, CopyTicket& ticket) {
        const Piece piece = in.rows_of(cache, keys, kv_head, sequence);
        const size_t pitch = streamed_pitch(piece.row_bytes);
        ticket = in.call.start_copy(piece, rows, pitch);
        return CacheRows{cache.type(), {rows, keys.count, 0, pitch}, cache.shape(0)};
    };
    CopyTicket tickets[2] = {};
    const CacheRows arriving_keys = request(in.key, to.key_rows, tickets[0]);
    const CacheRows arriving_values = request(in.value, to.value_rows, tickets[1]);
    in.call.finish_copy(tickets[0]);
    const CacheRows key_rows = cleared(arriving_keys, dead);
    const size_t width = key_rows.columns / matrix_side;
    auto* turned = reinterpret_cast<Tile*>(to.halves);
    const uint16_t key =
        to.is_for_pages && key_rows.to_alternate_tiles(turned, width, 1)
            ? pack_alternate_keys(turned, key_rows.piece.rows, width, to.keys, to.key_pitch)
            : pack_keys(as_halves(key_rows, to.halves), to.keys, to.key_pitch);
    in.call.finish_copy(tickets[1]);
    const CacheRows value_rows = cleared(arriving_values, dead);
    if (to.is_for_pages && has_alternate_columns(in.value)) {
        const bool in_range = value_rows.to_tiles(to.values, 1, to.value_pitch, true) == 1;
        return {key, in_range ? uint16_t{0} : infinite_half};
    }
    return {key, pack_values(as_halves(value_rows, to.halves), to.values, to.value_pitch)};
}

} // namespace hexloom::HEXLOOM_ISA
