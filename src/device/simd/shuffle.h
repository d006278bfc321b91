#pragma once

// Moving values between lanes. The compiler picks the instructions.

#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

template <auto Pattern, class Vector, int... Lane>
HEXLOOM_INLINE Vector shuffle(Vector a, Vector b, UpTo<0, Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, Pattern(Lane)...);
}

/// Lane i is element Pattern(i) of `a` followed by `b`.
template <auto Pattern, class Vector> HEXLOOM_INLINE Vector shuffle(Vector a, Vector b) {
    return shuffle<Pattern>(a, b, UpTo<lanes>{});
}
template <auto Pattern> HEXLOOM_INLINE F32 shuffle(F32 a, F32 b) {
    return from_bits(shuffle<Pattern>(bits(a), bits(b)));
}

namespace pattern {
template <uint32_t Distance> constexpr uint32_t exchange(uint32_t i) { return i ^ Distance; }
/// With `high`, transposes the 2x2 blocks of runs that two vectors make.
template <uint32_t Run> constexpr uint32_t low(uint32_t i) {
    return (i & Run) != 0 ? lanes + i - Run : i;
}
template <uint32_t Run> constexpr uint32_t high(uint32_t i) { return low<Run>(i) + Run; }
/// Both vectors' lanes in turn, from `First` on.
template <uint32_t First> constexpr uint32_t zip(uint32_t i) {
    return First + i / 2 + i % 2 * lanes;
}
/// Every other lane, from `First` on.
template <uint32_t First> constexpr uint32_t unzip(uint32_t i) { return First + 2 * i; }
} // namespace pattern

template <uint32_t Distance> HEXLOOM_INLINE F32 exchange(F32 a) {
    return shuffle<pattern::exchange<Distance>>(a, a);
}

/// Combines lanes that are a multiple of `Nearest` apart; each of them gets the result.
template <uint32_t Nearest = 1, class Combine>
HEXLOOM_INLINE F32 across_lanes(F32 a, const Combine& combine) {
    if constexpr (Nearest < lanes) {
        a = across_lanes<Nearest * 2>(a, combine);
        return combine(a, exchange<Nearest>(a));
    } else {
        return a;
    }
}

template <uint32_t Nearest = 1> HEXLOOM_INLINE F32 lane_sum(F32 a) {
    return across_lanes<Nearest>(a, [](F32 x, F32 y) HEXLOOM_LAMBDA { return x + y; });
}

HEXLOOM_INLINE F32 lane_max(F32 a) {
    return across_lanes(a, [](F32 x, F32 y) HEXLOOM_LAMBDA { return max(x, y); });
}

template <class Combine> HEXLOOM_INLINE U32 across_words(U32 words, const Combine& combine) {
    return bits(across_lanes(from_bits(words), [&](F32 a, F32 b) HEXLOOM_LAMBDA {
        return from_bits(combine(bits(a), bits(b)));
    }));
}

/// The bits that are set in any lane.
HEXLOOM_INLINE uint32_t lane_bits(U32 words) {
    return across_words(words, [](U32 a, U32 b) HEXLOOM_LAMBDA { return a | b; })[0];
}

/// Whether a condition holds in some lane: for a branch around the handling of rare values.
HEXLOOM_INLINE bool any_lane(I32 condition) { return lane_bits(words_of(condition)) != 0; }

/// The sums of the lanes of four vectors, in the first four lanes.
HEXLOOM_INLINE F32 four_lane_sums(F32 a, F32 b, F32 c, F32 d) {
    const F32 ab = shuffle<pattern::low<1>>(a, b) + shuffle<pattern::high<1>>(a, b);
    const F32 cd = shuffle<pattern::low<1>>(c, d) + shuffle<pattern::high<1>>(c, d);
    return lane_sum<4>(shuffle<pattern::low<2>>(ab, cd) + shuffle<pattern::high<2>>(ab, cd));
}

/// Transposes a square of `lanes / Unit` vectors, whose elements are runs of `Unit` lanes.
template <uint32_t Unit = 1, uint32_t Run = 1, class Vector>
HEXLOOM_INLINE void transpose(Vector* square) {
    if constexpr (Unit * Run < lanes) {
        unrolled<lanes / Unit / 2>([&](uint32_t pair) HEXLOOM_LAMBDA {
            const uint32_t i = pair / Run * 2 * Run + pair % Run;
            const Vector upper = square[i];
            square[i] = shuffle<pattern::low<Unit * Run>>(upper, square[i + Run]);
            square[i + Run] = shuffle<pattern::high<Unit * Run>>(upper, square[i + Run]);
        });
        transpose<Unit, Run * 2>(square);
    }
}

/// `a` in the first `count` lanes, and `rest` in the others.
HEXLOOM_INLINE F32 first_lanes_or(F32 a, uint32_t count, F32 rest) {
    return count == lanes ? a : select(lane_numbers() < static_cast<int32_t>(count), a, rest);
}

} // namespace hexloom::HEXLOOM_ISA
