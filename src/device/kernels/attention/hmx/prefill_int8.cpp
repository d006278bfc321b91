// Prefill attention with both products in int8, for a Q8_0 cache. Within a block of keys, each
// query, each key and each column of the values is rounded to 8 bits with a scale of its own, and a
// query's weights to 255ths of its highest. Blocks are joined in F32.
//
// A vector of a byte tile has four queries, in the order 0, 2, 1, 3. So its even bytes and its odd
// ones each widen to a pair of neighbours. The statistics of a row of 64 queries have a lane for
// each pair.
//
// It gives a task up for the reasons that prefill.cpp does, but takes any score whose step in 16
// bits is below 32.

#include "device/kernels/attention/hmx/prefill_task.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t row_queries = left_rows(TileFormat::Bytes);
constexpr uint32_t score_planes = 2;
constexpr int16_t masked_sum = INT16_MIN;
constexpr uint32_t max_columns = max_tiled_key_block / matrix_side;

HEXLOOM_INLINE I32 is_lane(uint32_t lane) {
    U32 numbers{};
    unrolled<lanes>([&](uint32_t i) HEXLOOM_LAMBDA { numbers[i] = i; });
    return numbers == lane;
}

/// Halves times factors that leave them below 2^15.
HEXLOOM_INLINE I16 fixed_point(U32 halves, FloatPair factors) {
    return integers_of_halves(bits_as<U16>(scaled_halves(floats_of_halves(halves), factors)));
}

/// What a run of right tiles has become.
struct RoundedRun {
    U32 steps; ///< as floats: of each column's bytes
    I32 sums;  ///< of each column's bytes
};

/// Rounds a run of right tiles of halves to bytes, in its place.
__attribute__((noinline)) void round_run(Tile* run, uint32_t depth, RoundedRun& result) {
    U32* vectors = vectors_of(run);
    const uint32_t count = depth * vectors_per_tile;
    U32 largest{};
    for (uint32_t at = 0; at < count; at += 8) {
        unrolled<8>([&](uint32_t i) HEXLOOM_LAMBDA { see_halves(largest, vectors[at + i]); });
    }
    const FloatPair both = floats_of_halves(largest);
    const ByteScale scale(larger_magnitude(both.even, both.odd), 127 * 256);
    const FloatPair factors{scale.down, scale.down};
    I32 sums{};
#pragma GCC unroll 1
    for (size_t at = 0; at < count; at += 8) {
        U32 bytes[4];
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            const VectorPair alternate = swap_runs<2>(vectors[at + 2 * i], vectors[at + 2 * i + 1]);
            bytes[i] = rounded_bytes(fixed_point(alternate.first, factors),
                                     fixed_point(alternate.second, factors));
            sums = add_bytes(sums, bytes[i]);
        });
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { vectors[at / 2 + i] = bytes[i]; });
    }
    result = {bits(scale.up), sums};
}

/// A float for each query of a row: the even ones, and the odd.
struct ByQuery {
    Lanes sides[2];

    [[nodiscard]] HEXLOOM_INLINE F32 of(size_t query) const {
        return sides[query % 2].at[query / 2];
    }
    [[nodiscard]] HEXLOOM_INLINE F32 side(size_t odd) const { return sides[odd].vector(); }
    HEXLOOM_INLINE void set(size_t odd, F32 values) { store(sides[odd].at, values); }
};

class ByteTask : TiledTask {
public:
    ByteTask(const Attention& attention, uint32_t task) : TiledTask(attention, task, 2) {}

    /// False, with nothing written, if the task must go to the other kernel.
    bool run() {
        if (!pack_queries()) {
            return false;
        }
        for (uint32_t row = 0; row < byte_rows(); ++row) {
            round_queries(row);
        }
        if (!each_block([&](const CacheRows& rows) { clear_dead(rows); },
                        [&] { return attend(); })) {
            return false;
        }
        U32 blind{};
        for (uint32_t side = 0; side < rows_; ++side) {
            blind |= words_of(highest_[side / 2].side(side % 2) < lowest_score / 2);
        }
        if (largest_halfword(blind) != 0) {
            return false;
        }
        each_query(0, sinks ? query_count : 0, [&](uint32_t i, uint32_t, uint32_t head) {
            F32& total = floats_[size_t{i} * plan_.pitch() + plan_.value_width];
            total = total + exp2(min(100.0F, F32(sink_score(head)) -
                                                 highest_[i / row_queries].of(i % row_queries)));
        });
        normalise();
        move_rows(output, true);
        return true;
    }

private:
    [[nodiscard]] uint32_t byte_rows() const { return rows_ / 2; }
    [[nodiscard]] Conversion* conversions() const {
        return reinterpret_cast<Conversion*>(tiles_ + plan_.conversions_at());
    }
    [[nodiscard]] Tile* scores() const { return tiles_ + plan_.scores_at(); }
    [[nodiscard]] size_t score_plane() const {
        return size_t{byte_rows()} * columns_ * vectors_per_tile;
    }

    /// Two rows of tiles of halves become one of bytes, in the place of the first.
    __attribute__((noinline)) void round_queries(uint32_t row) {
        const auto halves_of = [&](size_t pair) HEXLOOM_LAMBDA {
            return vectors_of(query_run(2 * size_t{row} + pair / vectors_per_tile)) +
                   pair % vectors_per_tile;
        };
        const size_t end = size_t{plan_.key_width} * vectors_per_tile;
        U32 largest{};
        for (uint32_t pair = 0; pair < lanes; pair += 4) {
            const U32* from = halves_of(pair);
            U32 own[4] = {};
            for (size_t at = 0; at < end; at += vectors_per_tile) {
                unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { see_halves(own[i], from[at + i]); });
            }
            unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                largest = is_lane(pair + i) != 0 ? across_words(own[i], larger_as<U16>) : largest;
            });
        }
        const FloatPair both = floats_of_halves(largest);
        ByQuery factors;
        unrolled<2>([&](int odd) HEXLOOM_LAMBDA {
            const ByteScale scale(abs(odd != 0 ? both.odd : both.even), 127 * 256);
            factors.set(odd, scale.down);
            query_steps_[row].set(odd, scale.up);
            highest_[row].set(odd, lowest_score);
        });
        for (size_t four = 0; four < vectors_per_tile; ++four) {
            const U32* from = halves_of(2 * four);
            const FloatPair first{factors.of(4 * four), factors.of(4 * four + 1)};
            const FloatPair second{factors.of(4 * four + 2), factors.of(4 * four + 3)};
            for (size_t at = 0; at < end; at += vectors_per_tile) {
                halves_of(0)[at + four] =
                    rounded_bytes(fixed_point(from[at], first), fixed_point(from[at + 1], second)) ^
                    0x80808080U;
            }
        }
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

    /// Rounds the keys and multiplies. Returns what a score's 16 bits count, over its query's step.
    F32 multiply_scores() {
        // Of a sum of products of 127 by 127, what does not fit.
        const uint32_t shift = 31 - __builtin_clz(key.shape(0) - 1);
        const size_t run = plan_.key_width + 1;
        Tile* keys = tiles_ + plan_.keys_at();
        RoundedRun rounded[max_columns];
        F32 largest = 0.0F;
        for (size_t column = 0; column < columns_; ++column) {
            round_run(keys + column * run, plan_.key_width, rounded[column]);
            largest = larger_magnitude(largest, from_bits(rounded[column].steps));
            // Queries are offset by 128.
            set_conversions(conversions() + column * score_planes, score_planes, shift,
                            rounded[column].sums * -128);
        }
        largest = across_lanes(largest, larger_magnitude);
        const F32 relative = F32(32767.0F) / largest;
        for (size_t column = 0; column < columns_; ++column) {
            const U32 share = words_of(round(from_bits(rounded[column].steps) * relative));
            key_shares_[column] = bits_as<I16>(share | share << 16);
        }
        call.platform().multiply_tiles(call.worker(), {.format = TileFormat::Bytes,
                                                       .left = {query_run(0), 2 * run},
                                                       .right = {keys, run},
                                                       .sums = scores(),
                                                       .rows = byte_rows(),
                                                       .columns = columns_,
                                                       .depth = plan_.key_width,
                                                       .conversions = conversions(),
                                                       .byte_planes = score_planes});
        return largest * (static_cast<float>(1U << shift) * (32768.0F / 32767));
    }

    /// Turns the two planes of a row's scores into a vector for each pair, all in one unit, and
    /// masks them. Returns each pair's highest, in its lane.
    [[nodiscard]] __attribute__((noinline)) I16 scale_scores(uint32_t row) const {
        constexpr int some = 4; // pairs
        const size_t plane = score_plane();
        I16 all{};
        for (uint32_t pair = 0; pair < lanes; pair += some) {
            U32* at = vectors_of(scores() + size_t{row} * columns_) + pair / 2;
            const U32* const* masks = mask_rows_ + size_t{row} * row_queries + size_t{2} * pair;
            I16 tops[some];
            unrolled<some>([&](int i) HEXLOOM_LAMBDA { tops[i] = I16{} + masked_sum; });
#pragma GCC unroll 1
            for (uint32_t column = 0; column < columns_;
                 column += 2, at += size_t{2} * vectors_per_tile) {
                I16 sums[2][some];
                unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                    const U32* from = at + i % 2 * vectors_per_tile + i / 2;
                    const VectorPair both = swap_runs<1>(*from, from[plane]);
                    sums[i % 2][i / 2 * 2] =
                        multiply_q15(bits_as<I16>(both.first), key_shares_[column + i % 2]);
                    sums[i % 2][i / 2 * 2 + 1] =
                        multiply_q15(bits_as<I16>(both.second), key_shares_[column + i % 2]);
                });
                if (const uint32_t granule = first_granule_ + column / 2;
                    (masked_ >> granule & 1) != 0) {
                    unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                        const VectorPair both =
                            interleave_halves(masks[2 * i][granule], masks[2 * i + 1][granule]);
                        sums[0][i] =
                            bits_as<I16>(both.first) != 0 ? I16{} + masked_sum : sums[0][i];
                        sums[1][i] =
                            bits_as<I16>(both.second) != 0 ? I16{} + masked_sum : sums[1][i];
                    });
                }
                unrolled<2 * some>([&](size_t i) HEXLOOM_LAMBDA {
                    const I16 sum = sums[i / some][i % some];
                    tops[i % some] = lane_larger(tops[i % some], sum);
                    at[i / some * vectors_per_tile + i % some / 2 + i % 2 * plane] = words_of(sum);
                });
            }
            unrolled<some>([&](uint32_t i) HEXLOOM_LAMBDA {
                const U32 top = across_words(words_of(tops[i]), larger_as<I16>);
                all = bits_as<I16>(is_lane(pair + i) != 0 ? top : words_of(all));
            });
        }
        return all;
    }

    /// Leaves a row's weights in its first plane. `slopes` are halves, 1,024 times a score's step.
    __attribute__((noinline)) void weigh(uint32_t row, I16 tops, U32 slopes) const {
        constexpr int some = 4; // pairs
        constexpr int16_t to_byte = 255 << (15 - top_weight_exponent);
        const size_t plane = score_plane();
        alignas(vector_bytes) uint32_t of_pair[2][lanes];
        write_as(of_pair[0], -lane_larger(tops, I16{} - INT16_MAX));
        write_as(of_pair[1], slopes);
        for (uint32_t pair = 0; pair < lanes; pair += some) {
            U32* at = vectors_of(scores() + size_t{row} * columns_) + pair / 2;
#pragma GCC unroll 1
            for (uint32_t column = 0; column < columns_; ++column, at += vectors_per_tile) {
                U32 weights[some];
                unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                    const auto sum = bits_as<I16>(at[i / 2 + i % 2 * plane]);
                    const I16 distance =
                        add_saturated(sum, bits_as<I16>(U32{} + of_pair[0][pair + i]));
                    const U32 halves = weights_of(multiply_halves(halves_of_integers(distance),
                                                                  U32{} + of_pair[1][pair + i]));
                    const I16 weight =
                        multiply_q15(integers_of_halves(bits_as<U16>(halves)), I16{} + to_byte);
                    weights[i] = words_of(sum == masked_sum ? I16{} : weight);
                });
                unrolled<some / 2>([&](size_t i) HEXLOOM_LAMBDA {
                    at[i] = swap_runs<1>(weights[2 * i], weights[2 * i + 1]).first;
                });
            }
        }
    }

    /// Makes a row's weights, and notes how its sums join those so far.
    bool softmax(uint32_t row, F32 unit) {
        const I16 tops = scale_scores(row);
        F32 slopes[2];
        U32 steep{};
        unrolled<2>([&](int odd) HEXLOOM_LAMBDA {
            const I32 top = bits_as<I32>(words_of(tops) << (odd != 0 ? 0 : 16)) >> 16;
            slopes[odd] = query_steps_[row].side(odd) * unit;
            steep |= words_of(bits(slopes[odd]) >= bits(F32(32.0F)));
            const F32 own = select(top == masked_sum, lowest_score, to_float(top) * slopes[odd]);
            const F32 before = highest_[row].side(odd);
            const F32 highest = max(own, before);
            highest_[row].set(odd, highest);
            kept_[row].set(odd, exp2(min(0.0F, before - highest)));
            gains_[row].set(odd, exp2(min(0.0F, own - highest)));
        });
        weigh(row, tops, scaled_halves({slopes[0], slopes[1]}, {1024.0F, 1024.0F}));
        return largest_halfword(steep) == 0;
    }

    /// One tile of results: 32 columns of a row's weighted sums, or its total weights.
    template <bool First>
    __attribute__((noinline)) void add_sums(uint32_t row, uint32_t column, U32 steps) const {
        const size_t columns = plan_.value_width + 1;
        const size_t pitch = plan_.pitch();
        const Tile* tile = tiles_ + plan_.results_at() + row * columns + column;
        F32* to = floats_ + size_t{row} * row_queries * pitch + column;
#pragma GCC unroll 1
        for (size_t four = 0; four < vectors_per_tile; ++four, to += 4 * pitch) {
            const FourSums whole = join_planes(tile, byte_rows() * columns, four);
            F32 sums[4];
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                const F32 sum = to_float(whole.rows[i % 2 * 2 + i / 2]) *
                                (from_bits(steps) * gains_[row].of(4 * four + i));
                sums[i] = First ? sum : fma(to[i * pitch], kept_[row].of(4 * four + i), sum);
            });
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { to[i * pitch] = sums[i]; });
        }
    }

    bool attend() {
        const F32 unit = multiply_scores();
        for (uint32_t row = 0; row < byte_rows(); ++row) {
            if (!softmax(row, unit)) {
                return false;
            }
        }
        constexpr uint32_t planes = planes_of(TileFormat::Bytes);
        const uint32_t columns = plan_.value_width + 1;
        Tile* values = tiles_ + plan_.values_at();
        U32* steps = call.scratch<U32>(plan_.kept);
        for (size_t column = 0; column < columns; ++column) {
            RoundedRun rounded;
            round_run(values + column * columns_, columns_, rounded);
            const float factor = column + 1 < columns ? value_factor_ : 1;
            steps[column] = bits(from_bits(rounded.steps) *
                                 (factor * (1.0F / 255 / (256 >> dropped_sum_bits))));
            set_conversions(conversions() + column * planes, planes, dropped_sum_bits, I32{});
        }
        call.platform().multiply_tiles(call.worker(), {.format = TileFormat::Bytes,
                                                       .left = {scores(), columns_},
                                                       .right = {values, columns_},
                                                       .sums = tiles_ + plan_.results_at(),
                                                       .rows = byte_rows(),
                                                       .columns = columns,
                                                       .depth = columns_,
                                                       .conversions = conversions()});
        for (uint32_t row = 0; row < byte_rows(); ++row) {
            for (uint32_t column = 0; column < columns; ++column) {
                has_sums_ ? add_sums<false>(row, column, steps[column])
                          : add_sums<true>(row, column, steps[column]);
            }
        }
        has_sums_ = true;
        return true;
    }

    static constexpr uint32_t max_rows = max_query_block / row_queries;
    ByQuery query_steps_[max_rows];
    ByQuery highest_[max_rows];
    bool has_sums_ = false;

    // The block at hand.
    ByQuery kept_[max_rows];
    ByQuery gains_[max_rows];
    I16 key_shares_[max_columns]; ///< of the largest step, in both halves of a key's word
};

} // namespace

template <> void kernel<PrefillHmxInt8Kernel>(Call& call) {
    run_prefill(call, [](const Attention& attention, uint32_t task) {
        return ByteTask(attention, task).run();
    });
}

} // namespace hexloom::HEXLOOM_ISA
