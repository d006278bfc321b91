#include "device/kernels/attention/hmx/row_softmax.h"

#include "device/kernels/products/hmx/interleave.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Halves the vectors of scores, and so doubles the pairs of queries that each has in turn.
template <int Count, int Bytes> HEXLOOM_INLINE U16 fold_highest(U16* tops) {
    if constexpr (Count == 1) {
        return larger_halves(tops[0],
                             bits_as<U16>(exchange<lanes / 2>(from_bits(words_of(tops[0])))));
    } else {
        unrolled<Count / 2>([&](size_t i) HEXLOOM_LAMBDA {
            const VectorPair both =
                swap_runs<Bytes>(words_of(tops[2 * i]), words_of(tops[2 * i + 1]));
            tops[i] = larger_halves(bits_as<U16>(both.first), bits_as<U16>(both.second));
        });
        return fold_highest<Count / 2, 2 * Bytes>(tops);
    }
}

/// Of a tile whose columns are all the same.
HEXLOOM_INLINE U32 statistics_of(const Tile* tile) {
    const U32* vectors = middle_of(const_cast<Tile*>(tile));
    U32 pairs{};
    unrolled<vectors_per_tile>(
        [&](int i) HEXLOOM_LAMBDA { pairs = lane_numbers() == i ? vectors[i - 8] : pairs; });
    return pairs;
}

HEXLOOM_INLINE Unrounded joined_planes(U32 sums, U32 remainders, bool odd) {
    const U32 unit = words_of(U16{} + half_power(remainder_shift - sum_shift));
    return finite_half(sums, odd) + half_product(remainders, unit, odd);
}

/// sums = results * gains + sums * keeps, each for the even queries and for the odd. Gives the
/// largest magnitudes of the first plane.
template <bool Adds, bool Rotated>
__attribute__((noinline)) U32 drain_row(const Tile* const* planes, const Lanes* gains,
                                        const Lanes* keeps, F32* sums, size_t width) {
    constexpr int some = Adds ? 2 : 4;
    U32 largest{};
#pragma GCC unroll 1
    for (size_t pair = 0; pair < vectors_per_tile; pair += some) {
        Unrounded gain[2 * some];
        F32 keep[2 * some];
        unrolled<2 * some>([&](size_t query) HEXLOOM_LAMBDA {
            gain[query] = unrounded(gains[query % 2].at[pair + query / 2]);
            keep[query] = keeps[query % 2].at[pair + query / 2];
        });
        const U32* first = vectors_of(planes[0]) + pair;
        const U32* second = vectors_of(planes[1]) + pair;
        F32* to = sums + 2 * pair * width;
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
        for (size_t v = 0; v < width;
             ++v, ++to, first += vectors_per_tile, second += vectors_per_tile) {
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA { see_halves(largest, first[i]); });
            store_group<2 * some>(to, width, [&](size_t query) HEXLOOM_LAMBDA {
                const size_t i = query / 2;
                const bool odd = query % 2 != 0;
                const Unrounded own = (Rotated ? finite_half(second[i], odd)
                                               : joined_planes(first[i], second[i], odd)) *
                                      gain[query];
                return rounded(Adds ? own + product(to[query * width], keep[query]) : own);
            });
        }
    }
    return largest;
}

} // namespace

bool RowSoftmax::is_highest_moderate() const {
    return !any_lane(
        bits_as<I32>((highest < least_rough_highest) | (highest > most_rough_highest)));
}

bool RowSoftmax::raise_highest(Tile* scores, uint32_t count, Tile& to) {
    constexpr uint16_t limit = half_power(10);
    static_assert(score_limit == 1 << 10);
    U16 tops[vectors_per_tile];
    unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA { tops[i] = U16{} + (limit | 0x8000); });
#pragma GCC unroll 1
    for (const U32* at = middle_of(scores); count > 0; --count, at += vectors_per_tile) {
        unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA {
            tops[i] = larger_halves(tops[i], bits_as<U16>(at[i - 8]));
        });
    }
    const I16 bounded =
        lane_smaller(bits_as<I16>(fold_highest<vectors_per_tile, 4>(tops)), I16{} + int16_t{limit});
    highest = lane_larger(highest, integers_of_halves(bits_as<U16>(bounded)) + 1);
    const U32 halves = halves_of_integers(highest);
    store_group<vectors_per_tile>(vectors_of(&to), 1, [&](int i) HEXLOOM_LAMBDA {
        return lane_numbers() == i ? halves : U32{};
    });
    return !any_lane(bits_as<I32>(highest >= score_limit));
}

bool RowSoftmax::add(const SharedProducts::Results& results, const RowEnd* end) {
    const U32 total = statistics_of(results.totals[0]);
    const U32 remainder = rotated ? U32{} : statistics_of(results.totals[1]);
    const auto side = [](I16 pairs, int odd) HEXLOOM_LAMBDA {
        return bits_as<I32>(words_of(pairs) << (odd != 0 ? 0 : 16)) >> 16;
    };
    F32 kept[2];
    F32 totals[2];
    unrolled<2>([&](int odd) HEXLOOM_LAMBDA {
        kept[odd] = from_bits(
            words_of(lane_larger<I32>(side(summed.highest - highest, odd) + 127, I32{})) << 23);
        const F32 before = has_sums ? (odd != 0 ? summed.total.odd : summed.total.even) : 0.0F;
        totals[odd] =
            rounded(joined_planes(total, remainder, odd != 0) + product(before, kept[odd]));
    });
    summed = {highest, {totals[0], totals[1]}};
    for (int odd = 0; end != nullptr && end->sink != nullptr && odd < 2; ++odd) {
        const F32 sink = *end->sink + (top_weight_exponent - sum_shift);
        totals[odd] = totals[odd] + exp2(min(100.0F, sink - to_float(side(highest, odd))));
    }
    FloatPair gain{1.0F, 1.0F};
    if (end != nullptr) {
        gain = {rough_inverse(totals[0]) * end->factor, rough_inverse(totals[1]) * end->factor};
    }
    const Lanes gains[2] = {Lanes(gain.even), Lanes(gain.odd)};
    const Lanes keeps[2] = {Lanes(gain.even * kept[0]), Lanes(gain.odd * kept[1])};
    const auto drain = has_sums ? (rotated ? drain_row<true, true> : drain_row<true, false>)
                                : (rotated ? drain_row<false, true> : drain_row<false, false>);
    const U32 largest = drain(results.sums, gains, keeps, sums, width);
    has_sums = true;
    const int16_t unseen = end != nullptr ? 1 - score_limit : INT16_MIN;
    return !any_lane(bits_as<I32>((bits_as<U16>(largest) >= saturated_half) | (highest <= unseen)));
}

} // namespace hexloom::HEXLOOM_ISA
