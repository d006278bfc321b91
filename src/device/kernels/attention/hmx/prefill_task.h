#pragma once

// What the two kernels share that keep prefill attention in the matrix unit's tiles: queries come
// in and results go out through rows of floats, and blocks of the cache are packed as halves.

#include "batch/plans/hmx_prefill.h"
#include "device/kernels/attention/hmx/cache_rows.h"
#include "device/kernels/attention/prefill.h"

namespace hexloom::HEXLOOM_ISA {

/// Values are packed below this. Those that are not are multiplied by `value_shrink` first, which
/// brings any finite half there.
inline constexpr uint16_t value_limit = half_power(6);
inline constexpr float value_shrink = 0x1p-10F;
/// Queries must be below this, since one that is too large for a half comes out above it.
inline constexpr uint16_t query_limit = half_power(15);
inline constexpr uint16_t infinite_half = 0x7C00;

// What a block of the mask has. The first two are shifted up by the number of their granule.
inline constexpr uint32_t any_live = 1;
inline constexpr uint32_t any_masked = any_live << max_tiled_key_block / key_granule;
inline constexpr uint32_t any_other = any_masked << max_tiled_key_block / key_granule;

HEXLOOM_INLINE void see_halves(U32& largest, U32 halves) {
    largest = larger_as<U16>(largest, halves & 0x7FFF7FFFU);
}

/// Rows of halves in the scratch.
struct HalfRows {
    const uint8_t* data;
    size_t stride;
    uint32_t count;

    /// A row past the end is the last one again.
    [[nodiscard]] HEXLOOM_INLINE const U32* operator[](uint32_t row) const {
        return reinterpret_cast<const U32*>(data + smaller(row, count - 1) * stride);
    }
};

class TiledTask : protected PrefillQueries {
protected:
    /// Its rows of tiles come in multiples of `together`.
    TiledTask(const Attention& attention, uint32_t task, uint32_t together)
        : PrefillQueries(attention, task),
          rows_(align_up(ceil_div(query_count, matrix_side), together)) {}

    [[nodiscard]] uint32_t block_keys() const { return plan_.block * matrix_side; }
    [[nodiscard]] uint32_t pairs() const { return rows_ * vectors_per_tile; }
    [[nodiscard]] Tile* query_run(size_t row) const {
        return tiles_ + constant_tiles + row * (plan_.key_width + 1);
    }

    /// Between `floats_` and the queries or the output: a copy for each head of the group.
    void move_rows(const Tensor& tensor, bool out) const {
        const size_t pitch = size_t{plan_.pitch()} * vector_bytes;
        const uint32_t bytes = tensor.shape(0) * uint32_t{sizeof(float)};
        const uint32_t tokens = query_count / group;
        CopyTicket ticket = 0;
        each_query(0, smaller(group, query_count), [&](uint32_t i, uint32_t token, uint32_t head) {
            const uint32_t rows = tokens + (tokens * group + i < query_count ? 1 : 0);
            uint8_t* own = reinterpret_cast<uint8_t*>(floats_) + i * pitch;
            ticket = out ? call.start_copy({own, rows, bytes, group * pitch},
                                           tensor.row(head, token, sequence), tensor.stride(2))
                         : call.start_copy(
                               {tensor.row(token, head, sequence), rows, bytes, tensor.stride(1)},
                               own, group * pitch);
        });
        call.finish_copy(ticket);
    }

    /// As halves, with the op's scale; false if one is too large. Rows past the last repeat it.
    HEXLOOM_INLINE bool pack_queries() {
        move_rows(query, false);
        const uint32_t first_token = first_query / group;
        tokens_ = (first_query + query_count - 1) / group - first_token + 1;
        first_token_ = first_token;
        const uint32_t mask_pitch = mask ? block_keys() * 2 / vector_bytes : 0;
        each_query(0, query_count, [&](uint32_t i, uint32_t token, uint32_t) HEXLOOM_LAMBDA {
            mask_rows_[i] = mask_ + size_t{token - first_token} * mask_pitch;
        });
        const size_t pitch = plan_.pitch();
        for (uint32_t i = query_count; i < 2 * pairs(); ++i) {
            mask_rows_[i] = mask_rows_[query_count - 1];
            for (size_t v = 0; v < plan_.key_width; ++v) {
                floats_[i * pitch + v] = floats_[(query_count - 1) * pitch + v];
            }
        }
        const F32 scale = query_scale();
        U32 largest{};
        for (uint32_t v = 0; v < plan_.key_width; ++v) {
            const uint32_t columns = key.shape(0) - smaller(key.shape(0), v * lanes);
            const U32 wanted = first_halves(2 * columns);
            for (uint32_t pair = 0; pair < pairs(); pair += 8) {
                const F32* from = floats_ + 2 * size_t{pair} * pitch + v;
                U32* to =
                    vectors_of(query_run(pair / vectors_per_tile) + v) + pair % vectors_per_tile;
                U32 some[8];
                unrolled<8>([&](size_t i) HEXLOOM_LAMBDA {
                    const FloatPair two{from[2 * i * pitch], from[(2 * i + 1) * pitch]};
                    some[i] = scaled_halves(two, {scale, scale}) & wanted;
                    see_halves(largest, some[i]);
                });
                unrolled<8>([&](size_t i) HEXLOOM_LAMBDA { to[i] = some[i]; });
            }
        }
        return largest_halfword(largest) < query_limit;
    }

    /// Packs the live part of each block, and calls attend(). Rows of the cache first go
    /// through edit(rows). False if the task must be given up, by this or by `attend`.
    template <class Edit, class Attend> bool each_block(const Edit& edit, const Attend& attend) {
        for (uint32_t first_key = 0; first_key < key.shape(1); first_key += block_keys()) {
            const uint32_t keys = smaller(block_keys(), key.shape(1) - first_key);
            const uint32_t found = read_mask(first_key, keys);
            const uint32_t live = found % any_masked;
            if (found >= any_other) {
                return false;
            }
            if (live == 0) {
                continue;
            }
            masked_ = found / any_masked;
            first_granule_ = __builtin_ctz(live);
            const uint32_t end = 32 - __builtin_clz(live);
            columns_ = 2 * (end - first_granule_);
            const uint32_t skipped = first_granule_ * key_granule;
            const uint32_t wanted = smaller(keys, end * key_granule) - skipped;
            const Arriving key_rows = request(key, plan_.keys, first_key + skipped, wanted);
            const Arriving value_rows = request(value, plan_.values, first_key + skipped, wanted);
            const bool finite_keys = pack_keys(receive(key, key_rows, edit));
            value_factor_ = pack_values(receive(value, value_rows, edit));
            if (!finite_keys || value_factor_ == 0 || !attend()) {
                return false;
            }
        }
        return true;
    }

    /// A key that no query sees may hold anything, and must not coarsen the scales of the others.
    void clear_dead(const CacheRows& rows) const {
        const size_t pitch = block_keys() * 2 / vector_bytes;
        for (uint32_t top = 0; mask && top < rows.piece.rows; top += key_granule) {
            const uint32_t granule = first_granule_ + top / key_granule;
            if ((masked_ >> granule & 1) == 0) {
                continue;
            }
            U32 always = ~U32{};
            for (size_t token = 0; token < tokens_; ++token) {
                always &= mask_[token * pitch + granule];
            }
            alignas(vector_bytes) uint16_t dead[key_granule];
            write_as(dead, always);
            for (uint32_t i = 0; i < smaller(key_granule, rows.piece.rows - top); ++i) {
                if (dead[i] != 0) {
                    rows.clear(top + i);
                }
            }
        }
    }

    HEXLOOM_INLINE void normalise() const {
        constexpr int some = 8;
        const size_t pitch = plan_.pitch();
        for (F32 *row = floats_, *end = row + query_count * pitch; row < end; row += some * pitch) {
            F32 factors[some];
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                factors[i] = rough_inverse(row[i * pitch + plan_.value_width]);
            });
#pragma GCC unroll 1
            for (size_t v = 0; v < plan_.value_width; ++v) {
                F32 results[some];
                unrolled<some>(
                    [&](size_t i) HEXLOOM_LAMBDA { results[i] = row[i * pitch + v] * factors[i]; });
                unrolled<some>([&](size_t i) HEXLOOM_LAMBDA { row[i * pitch + v] = results[i]; });
            }
        }
    }

    const PrefillTiles& plan_ = call.params<HmxPrefillParams>().tiled;
    Tile* tiles_ = first_tile_from(call.scratch<uint8_t>(plan_.tiles));
    F32* floats_ = call.scratch<F32>(plan_.floats);
    U32* mask_ = call.scratch<U32>(plan_.mask); ///< [token][granule]
    const U32* mask_rows_[max_query_block];
    uint32_t rows_; ///< of tiles
    uint32_t first_token_ = 0;
    uint32_t tokens_ = 0;

    // The live part of the block at hand.
    uint32_t first_granule_ = 0;
    uint32_t columns_ = 0;   ///< of tiles
    uint32_t masked_ = 0;    ///< a bit for each granule
    float value_factor_ = 1; ///< what its weighted sums must be multiplied by

private:
    /// Loads the mask of some keys, and rules out those past the end. Returns `any_` bits.
    [[nodiscard]] HEXLOOM_INLINE uint32_t read_mask(uint32_t first_key, uint32_t keys) const {
        const size_t pitch = block_keys() * 2 / vector_bytes;
        const uint32_t rows = mask ? tokens_ : 1;
        if (mask) {
            const Piece piece{mask_at(first_key, first_token_, 0, sequence), rows, 2 * keys,
                              mask.stride(1)};
            call.finish_copy(call.start_copy(piece, mask_, pitch * vector_bytes));
        }
        const U32 dead = words_of(U16{} + masked_half);
        U32 found{};
        for (uint32_t granule = 0; granule * key_granule < keys; ++granule) {
            U32* column = mask_ + granule;
            if (const uint32_t left = keys - granule * key_granule; !mask || left < key_granule) {
                const U32 wanted = first_halves(left);
                for (size_t row = 0; row < rows; ++row) {
                    column[row * pitch] =
                        (mask ? column[row * pitch] & wanted : U32{}) | (dead & ~wanted);
                }
            }
            MaskBits<U32> seen;
            U32 other{};
            for (size_t row = 0; row < rows; ++row) {
                const U32 halves = column[row * pitch];
                seen.add(halves, dead);
                other |= words_of(lane_smaller(bits_as<U16>(halves), bits_as<U16>(halves ^ dead)));
            }
            found |= (words_of(seen.live != 0) & any_live << granule) |
                     (words_of(seen.biased != 0) & any_masked << granule) |
                     (words_of(other != 0) & any_other);
        }
        return across_words(found, [](U32 a, U32 b) HEXLOOM_LAMBDA { return a | b; })[0];
    }

    struct Arriving {
        HalfRows rows;
        CopyTicket ticket;
    };

    [[nodiscard]] Arriving request(const Tensor& cache, Region region, uint32_t first_key,
                                   uint32_t keys) const {
        Piece piece = block_of(cache, first_key, kv_head, sequence);
        piece.rows = keys;
        auto* to = call.scratch<uint8_t>(region);
        const size_t pitch = streamed_pitch(piece.row_bytes);
        return {{to, pitch, keys}, call.start_copy(piece, to, pitch)};
    }

    /// Gives no rows if a quantised number may be too large for a half.
    template <class Edit>
    [[nodiscard]] HalfRows receive(const Tensor& cache, const Arriving& arriving,
                                   const Edit& edit) const {
        call.finish_copy(arriving.ticket);
        const HalfRows& rows = arriving.rows;
        const CacheRows stored{
            cache.type(), {rows.data, rows.count, 0, rows.stride}, cache.shape(0)};
        edit(stored);
        if (cache.type() == Type::F16) {
            return rows;
        }
        auto* halves = call.scratch<U32>(plan_.halves);
        const size_t pitch = streamed_pitch(cache.shape(0) * 2);
        stored.pad();
        return {reinterpret_cast<const uint8_t*>(halves), pitch,
                stored.to_halves(halves, pitch / vector_bytes) ? rows.count : 0};
    }

    [[nodiscard]] HEXLOOM_INLINE bool pack_keys(const HalfRows rows) const {
        if (rows.count == 0) {
            return false;
        }
        U32 largest{};
        Tile* run = tiles_ + plan_.keys_at();
        for (uint32_t top = 0; top < columns_ * matrix_side; top += matrix_side) {
            for (uint32_t v = 0; v < plan_.key_width / 2; ++v, run += 2) {
                const U32 wanted = first_halves(key.shape(0) - v * 2 * lanes);
                transpose_halves(
                    [&](uint32_t row) HEXLOOM_LAMBDA { return rows[top + row][v] & wanted; }, run,
                    [&](U32 halves) HEXLOOM_LAMBDA { see_halves(largest, halves); });
            }
            U32* last = vectors_of(run++);
            unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA {
                last[i] = U32{} + (i == 0 ? half_power(0) | 0x8000U : 0);
            });
        }
        return largest_halfword(largest) < infinite_half;
    }

    /// Returns what the sums must be multiplied by; zero if a value is not finite.
    [[nodiscard]] HEXLOOM_INLINE float pack_values(const HalfRows rows) const {
        if (rows.count == 0) {
            return 0;
        }
        const size_t run = size_t{columns_} * vectors_per_tile;
        U32* const start = vectors_of(tiles_ + plan_.values_at());
        U32* to = start;
        U32 largest{};
        for (uint32_t v = 0; v < plan_.value_width / 2; ++v, to += 2 * run) {
            const U32 wanted = first_halves(value.shape(0) - v * 2 * lanes);
            for (uint32_t pair = 0; pair < run; pair += 4) {
                VectorPair some[4];
                unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                    const uint32_t row = 2 * (pair + i);
                    some[i] = interleave_halves(rows[row][v] & wanted, rows[row + 1][v] & wanted);
                });
                unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                    see_halves(largest, to[pair + i] = some[i].first);
                    see_halves(largest, to[run + pair + i] = some[i].second);
                });
            }
        }
        for (size_t i = 0; i < run; ++i) {
            to[i] = words_of(U16{} + half_power(0));
        }
        const uint32_t top = largest_halfword(largest);
        if (top < value_limit || top >= infinite_half) {
            return top < value_limit ? 1 : 0;
        }
        for (U32* at = start; at != to; ++at) {
            *at = scaled_halves(floats_of_halves(*at), {value_shrink, value_shrink});
        }
        return 1 / value_shrink;
    }
};

} // namespace hexloom::HEXLOOM_ISA
