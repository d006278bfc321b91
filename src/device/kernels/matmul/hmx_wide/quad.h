#pragma once

// The arithmetic with which the wide GEMM packs four tokens: their norm, their largest values, and
// their digits.

#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {

/// A conversion cuts its fraction off, so an activation first gets so many bits after the point.
inline constexpr int fraction_bits = 4;

/// Four tokens, of which some may be the same. In scaled halves, the first two are their pairs.
using Quad = const F32* [4];

/// Combines the lanes of each token's vector. Lane i gets the result of token i % 4.
template <class Combine>
HEXLOOM_INLINE F32 across_each(const F32 (&each)[4], const Combine& combine) {
    const auto merged = [&]<int Run>(Constant<Run>, F32 a, F32 b) HEXLOOM_LAMBDA {
        return combine(shuffle<pattern::low<Run>>(a, b), shuffle<pattern::high<Run>>(a, b));
    };
    return across_lanes<4>(merged(Constant<2>{}, merged(Constant<1>{}, each[0], each[1]),
                                  merged(Constant<1>{}, each[2], each[3])),
                           combine);
}

/// From such lanes to a vector for each token.
HEXLOOM_INLINE void spread(F32 four, F32* to) {
    const F32 two[2] = {shuffle<pattern::low<1>>(four, four),
                        shuffle<pattern::high<1>>(four, four)};
    unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
        to[i] = shuffle<pattern::low<2>>(two[i], two[i]);
        to[i + 2] = shuffle<pattern::high<2>>(two[i], two[i]);
    });
}

HEXLOOM_INLINE F32 largest_of_each(const F32 (&largest)[4]) {
    return across_each(largest, [](F32 a, F32 b) HEXLOOM_LAMBDA {
        return from_bits(larger_as<I32>(bits(a), bits(b)));
    });
}

HEXLOOM_INLINE F32 find_largest(const Quad& tokens, uint32_t vectors) {
    F32 largest[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    in_blocks<8, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        unrolled_grid<N, 4>([&](size_t i, size_t token) HEXLOOM_LAMBDA {
            largest[token] = larger_magnitude(largest[token], (tokens[token] + at)[i]);
        });
    });
    return largest_of_each(largest);
}

/// As `weigh_token`, into four neighbouring rows. Gives the largest of each, and the factors that
/// they lack: NaN for a token that takes more care.
HEXLOOM_INLINE F32 weigh_quad(const TrailingNorm& norm, const Quad& tokens, uint32_t vectors,
                              F32* to, F32& factors) {
    F32 sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    F32 largest[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    const F32* weights = norm.weights;
    in_blocks<4, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        F32 weighted[4][N];
        unrolled<4>([&](size_t token) HEXLOOM_LAMBDA {
            const F32* values = tokens[token] + at;
            Unrounded sum = product(values[0], values[0]) + sums[token];
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                if (i > 0) {
                    sum = sum + product(values[i], values[i]);
                }
                weighted[token][i] = values[i] * (weights + at)[i];
                largest[token] = larger_magnitude(largest[token], weighted[token][i]);
            });
            sums[token] = rounded(sum);
        });
        unrolled_grid<4, N>([&](size_t token, size_t i) HEXLOOM_LAMBDA {
            (to + token * vectors + at)[i] = weighted[token][i];
        });
    });
    const F32 squares = across_each(sums, [](F32 a, F32 b) HEXLOOM_LAMBDA { return a + b; });
    const bool is_usual = norm.rms_norm == nullptr ||
                          find_rms_factor(*norm.rms_norm, vectors * lanes, squares, factors);
    factors = select(bits(abs(squares)) < bits(is_usual ? 0x1p100F : 0.0F), factors, not_a_number);
    return largest_of_each(largest);
}

/// Multiplies two pairs of tokens by their columns' factors, into two rows, and gives the largest
/// of each token as bits.
__attribute__((noinline)) inline U32 weigh_pairs(const U32* relative, const Quad& pairs,
                                                 uint32_t vectors, U32* __restrict first,
                                                 U32* __restrict second) {
    const F32* from[2] = {pairs[0], pairs[1]};
    U32 largest[2] = {};
    in_blocks<8, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            const U32 factors = (relative + at)[i];
            const U32 two[2] = {multiply_halves(bits((from[0] + at)[i]), factors),
                                multiply_halves(bits((from[1] + at)[i]), factors)};
            see_halves(largest[0], (first + at)[i] = two[0]);
            see_halves(largest[1], (second + at)[i] = two[1]);
        });
    });
    const FloatPair two[2] = {floats_of_halves(largest[0]), floats_of_halves(largest[1])};
    return bits(largest_of_each({two[0].even, two[0].odd, two[1].even, two[1].odd}));
}

/// Tokens 2 * pair and 2 * pair + 1.
HEXLOOM_INLINE U32 scaled_pair(const Quad& tokens, const F32* factors, size_t pair, size_t at) {
    return scaled_halves({tokens[2 * pair][at], tokens[2 * pair + 1][at]},
                         {factors[2 * pair], factors[2 * pair + 1]});
}

/// a1 and a2, each 128 too large, from two pairs of tokens in fixed point. With s = a1 + a2 near
/// A * 2 / 15, a2 is 8 * s - A. Only the low bytes matter.
HEXLOOM_INLINE VectorPair digits_of(const I16 (&fixed)[2]) {
    const auto low_bytes = [&](int16_t factor) HEXLOOM_LAMBDA {
        return swap_runs<1>(words_of(multiply_q15(fixed[0], I16{} + factor)),
                            words_of(multiply_q15(fixed[1], I16{} + factor)))
            .first;
    };
    constexpr int16_t one = 1 << (15 - fraction_bits);
    static_assert(wide_radix == 8);
    const U32 sum = low_bytes(2 * one / (2 * wide_radix - 1));
    const U8 second =
        bits_as<U8>(sum << 3 & 0xF8F8F8F8U) - bits_as<U8>(low_bytes(one) ^ 0x80808080U);
    return {words_of(bits_as<U8>(sum) - second), words_of(second)};
}

} // namespace hexloom::HEXLOOM_ISA
