#pragma once

// What the two kernels share that keep prefill attention in the matrix unit's tiles: queries come
// in and results go out through rows of floats, and the mask says which keys a task needs.

#include "batch/plans/hmx_prefill.h"
#include "device/kernels/attention/hmx/cache_tiles.h"
#include "device/kernels/attention/prefill.h"

namespace hexloom::HEXLOOM_ISA {

/// Values are packed below this. Those that are not are divided by 2^value_shrink first, which
/// brings any finite half there.
inline constexpr uint16_t value_limit = half_power(6);
inline constexpr int value_shrink = 10;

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
            if (!complete_block(ClearsDead ? pack_without_dead(wanted) : pack(wanted)) ||
                !attend()) {
                return false;
            }
            has_sums_ = true;
        }
        return true;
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
    /// A key that no query sees may hold anything, and must not coarsen the scales of the others.
    [[nodiscard]] LargestHalves pack_without_dead(Span keys) const {
        const size_t pitch = block_keys() * 2 / vector_bytes;
        alignas(vector_bytes) uint16_t dead[max_tiled_key_block];
        for (uint32_t top = 0; top < keys.count; top += key_granule) {
            const uint32_t granule = first_granule_ + top / key_granule;
            const bool masks = mask && (masked_ >> granule & 1) != 0;
            U32 always = masks ? ~U32{} : U32{};
            for (size_t token = 0; masks && token < tokens_; ++token) {
                always &= mask_[token * pitch + granule];
            }
            write_as(dead + top, always);
        }
        return pack(keys, mask && masked_ != 0 ? dead : nullptr);
    }

    [[nodiscard]] LargestHalves pack(Span keys, const uint16_t* dead = nullptr) const {
        return pack_cache(*this, kv_head, sequence, keys,
                          {.key_rows = call.scratch<uint8_t>(plan_.keys),
                           .value_rows = call.scratch<uint8_t>(plan_.values),
                           .halves = call.scratch<U32>(plan_.halves),
                           .keys = tiles_ + plan_.keys_at(),
                           .key_pitch = plan_.key_width + 1,
                           .values = tiles_ + plan_.values_at(),
                           .value_pitch = columns_},
                          dead);
    }

    /// Adds the tiles of constants, and brings large values down. False if a number is not finite.
    bool complete_block(LargestHalves largest) {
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

    uint32_t completed_columns_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
