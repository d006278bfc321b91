#include "device/kernels/attention/hmx/cache_tiles.h"

namespace hexloom::HEXLOOM_ISA {

CacheTiles::Largest CacheTiles::load(Span keys, uint32_t columns) {
    if (keys.first >= plan_.packed_granules * key_granule) {
        return pack(keys, columns);
    }
    const Call& call = in_.call;
    const Packed from = packed_from(keys.first / key_granule, columns);
    const CopyTicket first =
        call.start_copy(from.keys, tiles_ + plan_.keys_at(), (plan_.key_width + 1) * sizeof(Tile));
    ticket_ = call.start_copy(from.values, tiles_ + plan_.values_at(), from.values.row_bytes);
    has_fetched_ = true;
    Largest largest{};
    for (const Largest* each = from.largest; each < from.largest + columns / 2; ++each) {
        largest = {larger(largest.key, each->key), larger(largest.value, each->value)};
    }
    call.finish_copy(first);
    return largest;
}

CacheTiles::Largest CacheTiles::pack(Span keys, uint32_t columns, const uint16_t* dead) const {
    const auto request = [&](const Tensor& cache, Region region, CopyTicket& ticket) {
        const Piece piece = in_.rows_of(cache, keys, kv_head_, sequence_);
        auto* to = in_.call.scratch<uint8_t>(region);
        const size_t pitch = streamed_pitch(piece.row_bytes);
        ticket = in_.call.start_copy(piece, to, pitch);
        return CacheRows{cache.type(), {to, keys.count, 0, pitch}, cache.shape(0)};
    };
    CopyTicket tickets[2] = {};
    const CacheRows key_rows = request(in_.key, plan_.keys, tickets[0]);
    const CacheRows value_rows = request(in_.value, plan_.values, tickets[1]);
    in_.call.finish_copy(tickets[0]);
    const uint16_t largest_key = pack_keys(as_halves(key_rows, dead), columns);
    in_.call.finish_copy(tickets[1]);
    return {largest_key, pack_values(as_halves(value_rows, dead), columns)};
}

void CacheTiles::share(uint32_t granule) const {
    constexpr uint32_t columns = key_granule / matrix_side;
    const Packed to = packed_from(granule, columns);
    *to.largest = pack(block_of(granule, key_granule, in_.key.shape(1)), columns);
    const auto send = [&](uint32_t first_tile, size_t pitch, const Piece& place) {
        const Piece own{reinterpret_cast<uint8_t*>(tiles_ + first_tile), place.rows,
                        place.row_bytes, pitch * sizeof(Tile)};
        return in_.call.start_copy(own, const_cast<uint8_t*>(place.data), place.stride);
    };
    static_cast<void>(send(plan_.keys_at(), plan_.key_width + 1, to.keys));
    in_.call.finish_copy(send(plan_.values_at(), columns, to.values));
}

CacheTiles::Packed CacheTiles::packed_from(uint32_t granule, uint32_t columns) const {
    const size_t all = size_t{2} * plan_.packed_granules;
    Tile* keys = packed_head(sequence_ * in_.key.shape(2) + kv_head_);
    Tile* values = keys + all * plan_.key_width;
    const auto piece = [](const Tile* first, uint32_t rows, uint32_t tiles, size_t pitch) {
        return Piece{reinterpret_cast<const uint8_t*>(first), rows, tiles * matrix_tile_bytes,
                     pitch * matrix_tile_bytes, true};
    };
    return {piece(keys + size_t{2} * granule * plan_.key_width, columns, plan_.key_width,
                  plan_.key_width),
            piece(values + size_t{2} * granule, plan_.value_width, columns, all),
            reinterpret_cast<Largest*>(values + all * plan_.value_width) + granule};
}

/// Gives no rows if a quantised number may be too large for a half.
Piece CacheTiles::as_halves(const CacheRows& stored, const uint16_t* dead) const {
    for (uint32_t row = 0; dead != nullptr && row < stored.piece.rows; ++row) {
        if (dead[row] != 0) {
            stored.clear(row);
        }
    }
    if (stored.type == Type::F16) {
        return stored.piece;
    }
    const size_t pitch = streamed_pitch(stored.columns * 2);
    stored.pad();
    const bool in_range =
        stored.to_halves(in_.call.scratch<U32>(plan_.halves), pitch / vector_bytes);
    return {in_.call.scratch<uint8_t>(plan_.halves), in_range ? stored.piece.rows : 0, 0, pitch};
}

uint16_t CacheTiles::pack_keys(const Piece keys, uint32_t columns) const {
    if (keys.rows == 0) {
        return infinite_half;
    }
    U32 largest{};
    Tile* run = tiles_ + plan_.keys_at();
    for (uint32_t top = 0; top < columns * matrix_side; top += matrix_side, ++run) {
        for (uint32_t v = 0; v < plan_.key_width / 2; ++v, run += 2) {
            const U32 wanted = first_halves(in_.key.shape(0) - v * 2 * lanes);
            transpose_halves([&](uint32_t row)
                                 HEXLOOM_LAMBDA { return keys.row<U32>(top + row)[v] & wanted; },
                             run, largest);
        }
    }
    return largest_halfword(largest);
}

uint16_t CacheTiles::pack_values(const Piece values, uint32_t columns) const {
    if (values.rows == 0) {
        return infinite_half;
    }
    const size_t run = size_t{columns} * vectors_per_tile;
    U32* to = vectors_of(tiles_ + plan_.values_at());
    U32 largest{};
    for (uint32_t v = 0; v < plan_.value_width / 2; ++v, to += 2 * run) {
        const U32 wanted = first_halves(in_.value.shape(0) - v * 2 * lanes);
        for (uint32_t pair = 0; pair < run; pair += 4) {
            VectorPair some[4];
            unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                const uint32_t row = 2 * (pair + i);
                some[i] = interleave_halves(values.row<U32>(row)[v] & wanted,
                                            values.row<U32>(row + 1)[v] & wanted);
            });
            unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                see_halves(largest, to[pair + i] = some[i].first);
                see_halves(largest, to[run + pair + i] = some[i].second);
            });
        }
    }
    return largest_halfword(largest);
}

void share_cache(Call& call) {
    const Attention attention(call);
    const PrefillTiles& plan = call.params<HmxPrefillParams>().tiled;
    for (uint32_t task = 0; call.next(task);) {
        const bool is_first = task == 0;
        const uint32_t granule = take_index(task, plan.packed_granules);
        const uint32_t kv_head = take_index(task, attention.key.shape(2));
        const CacheTiles cache(attention, kv_head, task);
        cache.share(granule);
        if (is_first) {
            __builtin_memset(cache.mask_summaries(), 0, plan.mask_summaries * sizeof(uint32_t));
        }
        // So that their readers may bypass the cache. Line by line took 6% of the op's packets.
        if (call.arrives_last(0, call.command().tasks)) {
            call.platform().sync_cache(nullptr, 0);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
