// Prefill attention on a unit that multiplies only bytes. Each query, each key, and within a block
// each column of the values is rounded to 16 bits with a scale of its own, and a query's weights
// to 14 bits of its highest in that block. Scores are F32, and so are the sums that join blocks.
//
// A vector of a byte tile has four queries, in the order 0, 2, 1, 3. So its even bytes and its odd
// ones each widen to a pair of neighbours. The statistics of a row of 64 queries have a lane for
// each pair.
//
// It gives a task up for the reasons that prefill.cpp does.

#include "device/kernels/attention/hmx/prefill_task.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr TileFormat split = TileFormat::SplitIntegers;
constexpr uint32_t row_queries = left_rows(split);
constexpr uint32_t max_columns = max_tiled_key_block / matrix_side;
/// Up to here, a score keeps ten bits after the point in its sum with `top_distance`.
constexpr float score_limit = 1024;
/// From 2^13 on, a float has ten bits after the point. The highest score is moved to just below 16
/// above that, which leaves room for its rounding.
constexpr float least_distance = 0x1p13F;
constexpr float top_distance = least_distance + 15.875F;
/// 2^13.875
constexpr float top_weight = 15024.1943F;

HEXLOOM_INLINE I32 is_lane(uint32_t lane) { return lane_numbers<U32>() == lane; }

/// Halves times factors that leave them below 2^15, rounded.
HEXLOOM_INLINE I16 fixed_point(U32 halves, FloatPair factors) {
    constexpr float magic = (0x1.8p23F + (1 << guard_bits >> 1)) / (1 << guard_bits);
    const FloatPair values = floats_of_halves(halves);
    const U32 even = bits(fma(values.even, factors.even, magic)) >> guard_bits;
    const U32 odd = bits(fma(values.odd, factors.odd, magic)) >> guard_bits;
    return bits_as<I16>(swap_runs<2>(even, odd).first);
}

/// 2^(x - 2), rounded, of x from 0 to 16 with ten bits after the point; zero for x below 1.
HEXLOOM_INLINE U32 whole_weights(U32 pair) {
    const auto fixed = bits_as<U16>(pair);
    const auto fraction = bits_as<I16>(fixed << 5 & 0x7FFF);
    const I16 digits = ((fraction - exp2_correction(fraction)) >> 1) + 0x4000;
    return words_of(multiply_q15(digits, bits_as<I16>((U16{} + 1) << (fixed >> 10) >> 1)));
}

/// Splits a run of right tiles of halves, of an even depth. `offset` is that of the left bytes.
/// Gives what each column's high byte counts, as bits.
__attribute__((noinline)) U32 split_run(const Tile* halves, uint32_t depth, int32_t offset,
                                        Tile* run, Conversion* conversions) {
    const U32* __restrict from = vectors_of(halves);
    U32* __restrict to = vectors_of(run);
    const uint32_t count = depth * vectors_per_tile;
    U32 largest{};
    for (uint32_t at = 0; at < count; at += 8) {
        unrolled<8>([&](uint32_t i) HEXLOOM_LAMBDA { see_halves(largest, from[at + i]); });
    }
    const FloatPair both = floats_of_halves(largest);
    const ByteScale scale(larger_magnitude(both.even, both.odd), 127 * 256);
    const FloatPair factors{scale.down, scale.down};
    IntegerRun<split> bytes;
#pragma GCC unroll 1
    for (size_t at = 0; at < count; at += 4) {
        I16 fixed[4];
        unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
            const VectorPair alternate = swap_runs<2>(from[at + 2 * i], from[at + 2 * i + 1]);
            fixed[2 * i] = fixed_point(alternate.first, factors);
            fixed[2 * i + 1] = fixed_point(alternate.second, factors);
        });
        unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
            bytes.put(to + at / 2 + i, count / 2, fixed[2 * i], fixed[2 * i + 1]);
        });
    }
    bytes.convert(conversions, offset);
    return bits(scale.up);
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
    ByteTask(const Attention& attention, uint32_t task) : TiledTask(attention, task, 2, 0) {}

    /// False, with nothing written, if the task must go to the other kernel.
    bool run() {
        if (!pack_queries()) {
            return false;
        }
        for (uint32_t row = 0; row < byte_rows(); ++row) {
            round_queries(row);
        }
        if (!each_block<true>([&] { return attend(); })) {
            return false;
        }
        U32 blind{};
        for (uint32_t side = 0; side < rows_; ++side) {
            blind |= words_of(highest_[side / 2].side(side % 2) < lowest_score / 2);
        }
        if (largest_halfword(blind) != 0) {
            return false;
        }
        finish([&](uint32_t i, F32 sink)
                   HEXLOOM_LAMBDA { return sink - highest_[i / row_queries].of(i % row_queries); });
        return true;
    }

private:
    [[nodiscard]] uint32_t byte_rows() const { return rows_ / 2; }
    [[nodiscard]] Conversion* conversions() const {
        return reinterpret_cast<Conversion*>(tiles_ + plan_.conversions_at());
    }
    [[nodiscard]] Tile* scores() const { return tiles_ + plan_.scores_at(); }
    [[nodiscard]] uint32_t plane_tiles() const { return byte_rows() * columns_; }
    [[nodiscard]] Tile* split_queries(size_t row) const {
        return tiles_ + plan_.split_queries_at() + 2 * row * plan_.key_width;
    }
    [[nodiscard]] Tile* split_cache() const { return tiles_ + plan_.split_cache_at(); }

    /// Two rows of tiles of halves become one of split integers, whose bytes are offset by 128.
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
            query_steps_[row].set(odd, scale.up * joined_unit);
            highest_[row].set(odd, lowest_score);
        });
        for (size_t four = 0; four < vectors_per_tile; ++four) {
            const U32* from = halves_of(2 * four);
            const FloatPair first{factors.of(4 * four), factors.of(4 * four + 1)};
            const FloatPair second{factors.of(4 * four + 2), factors.of(4 * four + 3)};
            for (size_t at = 0; at < end; at += vectors_per_tile) {
                const auto offset = [](I16 fixed) HEXLOOM_LAMBDA {
                    return words_of(bits_as<U16>(fixed) + 0x8080);
                };
                const VectorPair bytes = swap_runs<1>(offset(fixed_point(from[at], first)),
                                                      offset(fixed_point(from[at + 1], second)));
                U32* to = vectors_of(split_queries(row)) + at + four;
                to[0] = bytes.second;
                to[end] = bytes.first;
            }
        }
    }

    void multiply_scores() {
        const uint32_t depth = plan_.key_width;
        for (size_t column = 0; column < columns_; ++column) {
            key_steps_[column] = split_run(tiles_ + plan_.keys_at() + column * (depth + 1), depth,
                                           128, split_cache() + column * depth,
                                           conversions() + column * planes_of(split));
        }
        call.multiply_tiles({.format = split,
                             .left = {split_queries(0), size_t{2} * depth},
                             .right = {split_cache(), depth},
                             .sums = scores(),
                             .rows = byte_rows(),
                             .columns = columns_,
                             .depth = depth,
                             .conversions = conversions(),
                             .left_low = depth,
                             .right_low = depth / 2});
    }

    /// Leaves the masked scores of four queries as floats, each in a plane, and their highest in
    /// `tops`.
    __attribute__((noinline)) void scale_scores(uint32_t row, uint32_t four, U32* tops) const {
        const size_t plane = plane_tiles();
        Tile* tile = scores() + size_t{row} * columns_;
        const U32* const* masks = mask_rows_ + size_t{row} * row_queries + size_t{4} * four;
        F32 slopes[4];
        F32 highest[4];
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            slopes[i] = query_steps_[row].of(size_t{4} * four + i);
            highest[i] = lowest_score;
        });
#pragma GCC unroll 1
        for (uint32_t column = 0; column < columns_; ++column, ++tile) {
            const FourSums whole = join_integers<split>(tile, plane, four);
            F32 own[4];
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                own[i] = to_float(whole.rows[i % 2 * 2 + i / 2]) *
                         (from_bits(key_steps_[column]) * slopes[i]);
            });
            if (const uint32_t granule = first_granule_ + column / 2;
                (masked_ >> granule & 1) != 0) {
                unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                    const VectorPair both = interleave_halves(masks[i][granule], U32{});
                    const U32 dead = column % 2 == 0 ? both.first : both.second;
                    own[i] = select(dead != 0, masked_score, own[i]);
                });
            }
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                highest[i] = max(own[i], highest[i]);
                vectors_of(tile + i * plane)[four] = bits(own[i]);
            });
        }
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { tops[i] = bits(lane_max(highest[i])); });
    }

    /// Leaves their weights' high bytes in the first plane, and the low ones in the second.
    __attribute__((noinline)) void weigh(uint32_t row, uint32_t four, const U32* tops) const {
        const size_t plane = size_t{plane_tiles()} * vectors_per_tile;
        U32* at = vectors_of(scores() + size_t{row} * columns_) + four;
        F32 shifts[4];
        unrolled<4>([&](size_t i)
                        HEXLOOM_LAMBDA { shifts[i] = F32(top_distance) - from_bits(tops[i]); });
#pragma GCC unroll 1
        for (uint32_t column = 0; column < columns_; ++column, at += vectors_per_tile) {
            U32 fixed[4];
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                fixed[i] = bits(max(least_distance, from_bits(at[i * plane]) + shifts[i]));
            });
            const VectorPair bytes =
                swap_runs<1>(whole_weights(swap_runs<2>(fixed[0], fixed[1]).first),
                             whole_weights(swap_runs<2>(fixed[2], fixed[3]).first));
            at[0] = bytes.second;
            at[plane] = bytes.first;
        }
    }

    /// Makes a row's weights, and notes how its sums join those so far.
    bool softmax(uint32_t row) {
        F32 own[2] = {lowest_score, lowest_score};
        for (uint32_t four = 0; four < vectors_per_tile; ++four) {
            U32 tops[4];
            scale_scores(row, four, tops);
            weigh(row, four, tops);
            unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                own[i % 2] = select(is_lane(2 * four + i / 2), from_bits(tops[i]), own[i % 2]);
            });
        }
        I32 beyond{};
        unrolled<2>([&](int odd) HEXLOOM_LAMBDA {
            beyond |= (F32(score_limit) < abs(own[odd])) & (F32(lowest_score / 2) < own[odd]);
            const F32 before = highest_[row].side(odd);
            const F32 highest = max(own[odd], before);
            highest_[row].set(odd, highest);
            kept_[row].set(odd, exp2(min(0.0F, before - highest)));
            gains_[row].set(odd, exp2(min(0.0F, own[odd] - highest)));
        });
        return !any_lane(beyond);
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
            const FourSums whole = join_integers<split>(tile, byte_rows() * columns, four);
            store_group<4>(to, pitch, [&](size_t i) HEXLOOM_LAMBDA {
                const F32 sum = to_float(whole.rows[i % 2 * 2 + i / 2]) *
                                (from_bits(steps) * gains_[row].of(4 * four + i));
                return First ? sum : fma(to[i * pitch], kept_[row].of(4 * four + i), sum);
            });
        }
    }

    bool attend() {
        multiply_scores();
        for (uint32_t row = 0; row < byte_rows(); ++row) {
            if (!softmax(row)) {
                return false;
            }
        }
        const uint32_t columns = plan_.value_width + 1;
        Tile* values = tiles_ + plan_.values_at();
        U32* steps = call.scratch<U32>(plan_.kept);
        for (size_t column = 0; column < columns; ++column) {
            const U32 step = split_run(values + column * columns_, columns_, 0,
                                       split_cache() + column * columns_,
                                       conversions() + column * planes_of(split));
            const float factor = column + 1 < columns ? value_factor_ : 1;
            steps[column] = bits(from_bits(step) * (factor * (joined_unit * 256 / top_weight)));
        }
        call.multiply_tiles({.format = split,
                             .left = {scores(), columns_},
                             .right = {split_cache(), columns_},
                             .sums = tiles_ + plan_.results_at(),
                             .rows = byte_rows(),
                             .columns = columns,
                             .depth = columns_,
                             .conversions = conversions(),
                             .left_low = plane_tiles(),
                             .right_low = columns_ / 2});
        for (uint32_t row = 0; row < byte_rows(); ++row) {
            for (uint32_t column = 0; column < columns; ++column) {
                has_sums_ ? add_sums<false>(row, column, steps[column])
                          : add_sums<true>(row, column, steps[column]);
            }
        }
        return true;
    }

    static constexpr uint32_t max_rows = max_query_block / row_queries;
    ByQuery query_steps_[max_rows];
    ByQuery highest_[max_rows];

    // The block at hand.
    ByQuery kept_[max_rows];
    ByQuery gains_[max_rows];
    U32 key_steps_[max_columns]; ///< as floats
};

} // namespace

template <> void kernel<PrefillHmxInt8Kernel>(Call& call) {
    run_prefill(call, [](const Attention& attention, uint32_t task) {
        return ByteTask(attention, task).run();
    });
}

} // namespace hexloom::HEXLOOM_ISA
