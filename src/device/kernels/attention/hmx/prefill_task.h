#pragma once

// What the two kernels share that keep prefill attention in the matrix unit's tiles: queries come
// in and results go out through rows of floats, and blocks of the cache are packed as halves.

#include "batch/plans/hmx_prefill.h"
#include "device/kernels/attention/hmx/cache_rows.h"
#include "device/kernels/attention/prefill.h"

namespace hexloom::HEXLOOM_ISA {

/// Values are packed below this. Those that are not are divided by 2^value_shrink first, which
/// brings any finite half there.
inline constexpr uint16_t value_limit = half_power(6);
inline constexpr int value_shrink = 10;
/// Queries must be below this, since one that is too large for a half comes out above it.
inline constexpr uint16_t query_limit = half_power(15);
inline constexpr uint16_t infinite_half = 0x7C00;

// What a block of the mask has. The first two are shifted up by the number of their granule.
inline constexpr uint32_t any_live = 1;
inline constexpr uint32_t any_masked = any_live << max_tiled_key_block / key_granule;
inline constexpr uint32_t any_other = any_masked << max_tiled_key_block / key_granule;

class TiledTask : protected PrefillQueries {
protected:
    /// Its rows of tiles come in multiples of `together`. The column of values that gives the total
    /// weight holds 2^ones_exponent.
    TiledTask(const Attention& attention, uint32_t task, uint32_t together, int ones_exponent)
        : PrefillQueries(attention, task),
          rows_(align_up(ceil_div(query_count, matrix_side), together)),
          one_(half_power(ones_exponent)) {}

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
        const uint32_t mask_pitch = mask ? block_keys() * 2 / vector_bytes : 0;
        each_query(0, query_count, [&](uint32_t i, uint32_t token, uint32_t) HEXLOOM_LAMBDA {
            mask_rows_[i] = mask_ + size_t{token - first_token_} * mask_pitch;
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
                store_group<8>(to, 1, [&](size_t i) HEXLOOM_LAMBDA {
                    const FloatPair two{from[2 * i * pitch], from[(2 * i + 1) * pitch]};
                    const U32 halves = scaled_halves(two, {scale, scale}) & wanted;
                    see_halves(largest, halves);
                    return halves;
                });
            }
        }
        return largest_halfword(largest) < query_limit;
    }

    /// Packs the live part of each block, and calls attend(). False if the task must be given up,
    /// by this or by `attend`.
    template <bool ClearsDead, class Attend> bool each_block(const Attend& attend) {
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
            const Span wanted{first_key + skipped, smaller(keys, end * key_granule) - skipped};
            const bool is_packed = !ClearsDead && first_key < plan_.packed_granules * key_granule;
            const bool done = complete_block(is_packed ? fetch_packed(wanted.first / key_granule)
                                                       : pack<ClearsDead>(wanted)) &&
                              attend();
            await_values();
            if (!done) {
                return false;
            }
            has_sums_ = true;
        }
        return true;
    }

    /// The values of a block may still be on their way while its scores are worked out.
    void await_values() const {
        if (has_fetched_) {
            call.finish_copy(ticket_);
        }
    }

    /// The bits of halves. One is infinite if a number may not be a finite half.
    struct Largest {
        uint16_t key;
        uint16_t value;
    };

    /// Fills `columns_` tiles of keys and of values from the cache.
    template <bool ClearsDead> __attribute__((noinline)) Largest pack(Span keys) const {
        const Arriving key_rows = request(key, plan_.keys, keys);
        const Arriving value_rows = request(value, plan_.values, keys);
        return {pack_keys(receive<ClearsDead>(key_rows)),
                pack_values(receive<ClearsDead>(value_rows))};
    }

    /// Where the workspace has a granule of the task's KV head.
    struct Packed {
        Piece keys;
        Piece values;
        Largest* largest;
    };

    [[nodiscard]] Packed packed_from(uint32_t granule) const {
        const size_t all = size_t{2} * plan_.packed_granules;
        auto* keys = reinterpret_cast<Tile*>(call.workspace()) +
                     size_t{sequence * key.shape(2) + kv_head} * plan_.packed_tiles();
        Tile* values = keys + all * plan_.key_width;
        const auto piece = [](const Tile* first, uint32_t rows, uint32_t tiles, size_t pitch) {
            return Piece{reinterpret_cast<const uint8_t*>(first), rows, tiles * matrix_tile_bytes,
                         pitch * matrix_tile_bytes, true};
        };
        return {piece(keys + size_t{2} * granule * plan_.key_width, columns_, plan_.key_width,
                      plan_.key_width),
                piece(values + size_t{2} * granule, plan_.value_width, columns_, all),
                reinterpret_cast<Largest*>(values + all * plan_.value_width) + granule};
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

    /// Multiplies the block's packed values, but for their ones.
    void scale_values(F32 factor) const {
        U32* at = vectors_of(tiles_ + plan_.values_at());
#pragma GCC unroll 1
        for (const U32* ones = at + size_t{plan_.value_width} * columns_ * vectors_per_tile;
             at != ones; at += 4) {
            store_group<4>(at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                return scaled_halves(floats_of_halves(at[i]), {factor, factor});
            });
        }
    }

    /// Divides the sums by their total weights, and writes them. A sink's weight, in the unit of
    /// query i's others, is 2^sink_exponent(i, its score).
    template <class Exponent> HEXLOOM_INLINE void finish(const Exponent& sink_exponent) const {
        constexpr int some = 8;
        const size_t pitch = plan_.pitch();
        if (sinks) {
            each_query(0, query_count, [&](uint32_t i, uint32_t, uint32_t head) {
                F32& total = floats_[i * pitch + plan_.value_width];
                total = total + exp2(min(100.0F, sink_exponent(i, sink_score(head))));
            });
        }
        for (F32 *row = floats_, *end = row + query_count * pitch; row < end; row += some * pitch) {
            F32 factors[some];
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                factors[i] = rough_inverse(row[i * pitch + plan_.value_width]);
            });
#pragma GCC unroll 1
            for (size_t v = 0; v < plan_.value_width; ++v) {
                store_group<some>(row + v, pitch, [&](size_t i) HEXLOOM_LAMBDA {
                    return row[i * pitch + v] * factors[i];
                });
            }
        }
        move_rows(output, true);
    }

    const PrefillTiles& plan_ = call.params<HmxPrefillParams>().tiled;
    Tile* tiles_ = first_tile_from(call.scratch<uint8_t>(plan_.tiles));
    F32* floats_ = call.scratch<F32>(plan_.floats);
    U32* mask_ = call.scratch<U32>(plan_.mask); ///< [token][granule]
    const U32* mask_rows_[max_query_block];
    uint32_t rows_; ///< of tiles
    uint16_t one_;
    uint32_t first_token_ = token_of(0);
    uint32_t tokens_ = token_of(query_count - 1) - first_token_ + 1;
    bool has_sums_ = false; ///< of an earlier block

    // The live part of the block at hand.
    uint32_t first_granule_ = 0;
    uint32_t columns_ = 0;       ///< of tiles
    uint32_t masked_ = 0;        ///< a bit for each granule
    float value_factor_ = 1;     ///< what its weighted sums must be multiplied by
    uint32_t largest_value_ = 0; ///< as packed: the bits of a half

private:
    Largest fetch_packed(uint32_t granule) {
        const Packed from = packed_from(granule);
        const CopyTicket keys = call.start_copy(from.keys, tiles_ + plan_.keys_at(),
                                                (plan_.key_width + 1) * sizeof(Tile));
        ticket_ = call.start_copy(from.values, tiles_ + plan_.values_at(), from.values.row_bytes);
        has_fetched_ = true;
        Largest largest{};
        for (const Largest* each = from.largest; each < from.largest + columns_ / 2; ++each) {
            largest = {larger(largest.key, each->key), larger(largest.value, each->value)};
        }
        call.finish_copy(keys);
        return largest;
    }

    /// Adds the tiles of constants, and brings large values down. False if a number is not finite.
    bool complete_block(Largest largest) {
        // Those of a block of the same size are still there.
        const uint32_t runs = columns_ == completed_columns_ ? 0 : columns_;
        completed_columns_ = plan_.int8 != 0 ? 0 : columns_;
        for (size_t run = 1; run <= runs; ++run) {
            U32* last = vectors_of(tiles_ + plan_.keys_at() + run * (plan_.key_width + 1) - 1);
            unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA {
                last[i] = U32{} + (i == 0 ? half_power(0) | 0x8000U : 0);
            });
            U32* ones = vectors_of(tiles_ + plan_.values_at() +
                                   size_t{plan_.value_width} * columns_ + run - 1);
            unrolled<vectors_per_tile>([&](int i)
                                           HEXLOOM_LAMBDA { ones[i] = words_of(U16{} + one_); });
        }
        largest_value_ = largest.value;
        value_factor_ = 1;
        if (largest_value_ >= value_limit && largest_value_ < infinite_half) {
            await_values();
            scale_values(1.0F / (1 << value_shrink));
            value_factor_ = 1 << value_shrink;
            largest_value_ -= value_shrink << 10;
        }
        return larger(largest.key, largest.value) < infinite_half;
    }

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
        return lane_bits(found);
    }

    struct Arriving {
        CacheRows rows;
        CopyTicket ticket;
    };

    [[nodiscard]] Arriving request(const Tensor& cache, Region region, Span keys) const {
        const Piece piece = rows_of(cache, keys, kv_head, sequence);
        auto* to = call.scratch<uint8_t>(region);
        const size_t pitch = streamed_pitch(piece.row_bytes);
        return {{cache.type(), {to, keys.count, 0, pitch}, cache.shape(0)},
                call.start_copy(piece, to, pitch)};
    }

    /// Gives rows of halves, or none if a quantised number may be too large for a half.
    template <bool ClearsDead> [[nodiscard]] Piece receive(const Arriving& arriving) const {
        call.finish_copy(arriving.ticket);
        const CacheRows& stored = arriving.rows;
        if constexpr (ClearsDead) {
            clear_dead(stored);
        }
        if (stored.type == Type::F16) {
            return stored.piece;
        }
        const size_t pitch = streamed_pitch(stored.columns * 2);
        stored.pad();
        const bool in_range =
            stored.to_halves(call.scratch<U32>(plan_.halves), pitch / vector_bytes);
        return {call.scratch<uint8_t>(plan_.halves), in_range ? stored.piece.rows : 0, 0, pitch};
    }

    [[nodiscard]] HEXLOOM_INLINE uint16_t pack_keys(const Piece keys) const {
        if (keys.rows == 0) {
            return infinite_half;
        }
        U32 largest{};
        Tile* run = tiles_ + plan_.keys_at();
        for (uint32_t top = 0; top < columns_ * matrix_side; top += matrix_side, ++run) {
            for (uint32_t v = 0; v < plan_.key_width / 2; ++v, run += 2) {
                const U32 wanted = first_halves(key.shape(0) - v * 2 * lanes);
                transpose_halves(
                    [&](uint32_t row)
                        HEXLOOM_LAMBDA { return keys.row<U32>(top + row)[v] & wanted; },
                    run, largest);
            }
        }
        return largest_halfword(largest);
    }

    [[nodiscard]] HEXLOOM_INLINE uint16_t pack_values(const Piece values) const {
        if (values.rows == 0) {
            return infinite_half;
        }
        const size_t run = size_t{columns_} * vectors_per_tile;
        U32* to = vectors_of(tiles_ + plan_.values_at());
        U32 largest{};
        for (uint32_t v = 0; v < plan_.value_width / 2; ++v, to += 2 * run) {
            const U32 wanted = first_halves(value.shape(0) - v * 2 * lanes);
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

    uint32_t completed_columns_ = 0;
    CopyTicket ticket_ = 0; ///< of the last values that were fetched
    bool has_fetched_ = false;
};

} // namespace hexloom::HEXLOOM_ISA
