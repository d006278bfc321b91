// Q8_0 on the NPU, up to 32 blocks at a time, whose scales are worked out together in one vector.
// Counted, that takes a tenth of the packets of quantise.cpp, whose scalar divisions give IEEE's
// last bit. Here that bit is unknown, so blocks in which it could matter are left to that file.

#include "device/kernels/quant/convert.h"
#include "device/kernels/quant/hvx/four_blocks.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// How far qfloat's scale, and a value on its way to a level, may be from IEEE's, in last places.
constexpr uint32_t margin = 6;

/// 127 / a. Read as an integer, a float is nearly its logarithm; Newton's steps do the rest.
HEXLOOM_INLINE F32 factor_for(F32 a) {
    F32 inverse = from_bits(0x7EF311C7U - bits(a));
    unrolled<2>([&](int) HEXLOOM_LAMBDA { inverse = inverse * (2.0F - a * inverse); });
    const F32 rough = inverse * 127.0F;
    return fma(127.0F - rough * a, inverse, rough);
}

HEXLOOM_INLINE U32 smaller_halfwords(U32 a, U32 b) {
    return words_of(lane_smaller(bits_as<U16>(a), bits_as<U16>(b)));
}

/// Gives the levels of four blocks as bytes, and how close above a tie any of their values lies.
HEXLOOM_INLINE U32 levels_of_four(const float* values, const float* factors, U32& fractions) {
    // From 256 to 512, a float has 15 bits after the point, and before it a level plus 128.
    U32 levels[4];
    unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
        const U32 level =
            bits(fma(load(values + i * lanes), factors[i], 384.5F + margin * 0x1p-15F));
        levels[i] = level + level;
    });
    const VectorPair front = unzip<2>(levels[0], levels[1]);
    const VectorPair back = unzip<2>(levels[2], levels[3]);
    const U32 lows[2] = {front.first, back.first};
    fractions = fold_lanes<2>(lows, smaller_halfwords);
    return unzip<1>(front.second, back.second).first ^ 0x80808080U;
}

} // namespace

uint32_t quantise_fours(const float* from, uint32_t fours, uint8_t* to) {
    const U32 largest = largest_of_blocks(from, fours);
    I32 doubtful = largest - bits(F32(0x1p-20F)) >= 42U << 23;

    // The scale as a half, which may be subnormal.
    const U32 scale = bits(from_bits(largest) * (1.0F / 127));
    const U32 exponent = lane_smaller(lane_larger(scale >> 23, U32{} + 99), U32{} + 113);
    const U32 places = 126 - exponent;
    const U32 raised = scale - ((exponent - 1) << 23) + ((U32{} + 1) << (places - 1));
    const U32 halves = (raised + margin) >> places;
    doubtful |= halves != (raised - margin) >> places;

    alignas(vector_bytes) float factors[lanes];
    store(factors, factor_for(from_bits(largest)));
    BlockWriter<Type::Q8_0> writer(to, halves);
    U32 of_fours[most_fours];
    in_blocks<4, 1>(fours, [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
        U32 quants[N];
        store_group<N>(of_fours + first, 1, [&](size_t i) HEXLOOM_LAMBDA {
            U32 fractions;
            quants[i] = levels_of_four(from + (first + i) * 4 * lanes, factors + (first + i) * 4,
                                       fractions);
            return fractions;
        });
        writer.put<N>(quants);
    });
    const U32 fractions = fold_fours(of_fours, fours, smaller_halfwords);
    doubtful |= (smaller_halfwords(fractions, fractions >> 16) & 0xFFFFU) <= 4 * margin;
    return lane_bits(words_of(doubtful) & (U32{} + 1) << lane_numbers<U32>()) &
           UINT32_MAX >> (lanes - 4 * fours);
}

} // namespace hexloom::HEXLOOM_ISA
