#pragma once

#include "device/kernels/products/hmx/pack.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {

/// SiLU(gate) * up, within 2e-4, for a quarter of the work of the exact step. It is for sums that
/// the matrix unit has rounded more than that, and works in whole groups of four vectors.
inline void rough_swiglu(const F32* gates, const F32* ups, uint32_t vectors, F32* out) {
    constexpr int group = 4;
#pragma GCC unroll 1
    for (uint32_t at = 0; at < vectors; at += group) {
        store_group<group>(out + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const F32 gate = gates[at + i];
            const I32 below = lane_smaller(bits_as<I32>(gate), bits_as<I32>(F32(80.0F)));
            const F32 bounded = from_bits(lane_smaller(words_of(below), bits(-80.0F)));
            const F32 power = minus_exp2_of_fixed(fma(bounded, -log2_e, exp2_fixed_zero));
            return gate * rough_inverse(F32(1.0F) - power) * ups[at + i];
        });
    }
}

} // namespace hexloom::HEXLOOM_ISA
