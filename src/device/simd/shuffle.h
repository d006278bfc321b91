#pragma once

// Moving values between lanes. The compiler picks the instructions.

#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

template <auto Pattern, int... Lane>
HEXLOOM_INLINE U32 shuffle_bits(U32 a, U32 b, UpTo<0, Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, Pattern(Lane)...);
}

/// Lane i is element Pattern(i) of `a` followed by `b`.
template <auto Pattern> HEXLOOM_INLINE F32 shuffle(F32 a, F32 b) {
    return from_bits(shuffle_bits<Pattern>(bits(a), bits(b), UpTo<lanes>{}));
}

namespace pattern {
template <uint32_t Distance> constexpr uint32_t exchange(uint32_t i) { return i ^ Distance; }
/// With `high`, transposes the 2x2 blocks of runs that two vectors make.
template <uint32_t Run> constexpr uint32_t low(uint32_t i) {
    return (i & Run) != 0 ? lanes + i - Run : i;
}
template <uint32_t Run> constexpr uint32_t high(uint32_t i) { return low<Run>(i) + Run; }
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

/// The sums of the lanes of four vectors, in the first four lanes.
HEXLOOM_INLINE F32 four_lane_sums(F32 a, F32 b, F32 c, F32 d) {
    const F32 ab = shuffle<pattern::low<1>>(a, b) + shuffle<pattern::high<1>>(a, b);
    const F32 cd = shuffle<pattern::low<1>>(c, d) + shuffle<pattern::high<1>>(c, d);
    return lane_sum<4>(shuffle<pattern::low<2>>(ab, cd) + shuffle<pattern::high<2>>(ab, cd));
}

/// Transposes a square of `lanes` vectors.
template <uint32_t Run = 1> HEXLOOM_INLINE void transpose(F32* square) {
    if constexpr (Run < lanes) {
        unrolled<lanes / 2>([&](uint32_t pair) HEXLOOM_LAMBDA {
            const uint32_t i = pair / Run * 2 * Run + pair % Run;
            const F32 upper = square[i];
            square[i] = shuffle<pattern::low<Run>>(upper, square[i + Run]);
            square[i + Run] = shuffle<pattern::high<Run>>(upper, square[i + Run]);
        });
        transpose<Run * 2>(square);
    }
}

/// `a` in the first `count` lanes, and `rest` in the others.
HEXLOOM_INLINE F32 first_lanes_or(F32 a, uint32_t count, F32 rest) {
    if (count == lanes) {
        return a;
    }
    I32 lane{};
    unrolled<lanes>([&](int i) HEXLOOM_LAMBDA { lane[i] = i; });
    return select(lane < static_cast<int32_t>(count), a, rest);
}

} // namespace hexloom::HEXLOOM_ISA
