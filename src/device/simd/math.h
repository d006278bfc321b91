#pragma once

// Elementary functions, good to a few units in the last place. Polynomials are Taylor series unless
// a comment says otherwise. No intermediate value is ever infinite.

#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr float infinity = __builtin_inff();
inline constexpr float log2_e = 1.44269504F;

/// c0 + x * (c1 + x * ...)
template <class... Rest> HEXLOOM_INLINE F32 polynomial(F32 x, float c0, Rest... rest) {
    if constexpr (sizeof...(Rest) == 0) {
        return c0;
    } else {
        return fma(polynomial(x, rest...), x, c0);
    }
}

/// 2^n for n from -126 to 127, and zero for -127.
HEXLOOM_INLINE F32 power_of_two(I32 n) { return from_bits(bits_as<U32>(n + 127) << 23); }

HEXLOOM_INLINE F32 with_sign_of(F32 magnitude, F32 sign) {
    return from_bits(bits(magnitude) | (bits(sign) & 0x80000000U));
}

/// 2^x for x from -127, where it is exactly zero, to 127. A minimax fit, within 2e-7.
HEXLOOM_INLINE F32 exp2_in_range(F32 x) {
    const I32 n = round(x);
    return power_of_two(n) * polynomial(x - to_float(n), 1.0F, 0.693146978F, 0.240222421F,
                                        0.0555073374F, 0.00967151265F, 0.00132647272F);
}

/// For x up to 127.
HEXLOOM_INLINE F32 exp2(F32 x) { return exp2_in_range(max(-127.0F, x)); }

HEXLOOM_INLINE F32 exp(F32 x) {
    const F32 bounded = min(88.7228F, max(-104.0F, x));
    const I32 n = round(bounded * log2_e);
    const F32 whole = to_float(n);
    const F32 r = fma(whole, 2.12194440e-4F, fma(whole, -0.693359375F, bounded));
    const F32 fraction =
        polynomial(r, 1.0F, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720);
    // In two factors, since 2^n alone may be out of range.
    const F32 result = fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return select(F32(88.7228F) < x, infinity, result);
}

HEXLOOM_INLINE F32 log(F32 x) {
    const I32 subnormal = x < 0x1p-126F;
    const U32 normal = bits(select(subnormal, min(x, 1.0F) * 0x1p24F, x));
    // x = m * 2^n, with m between the square roots of a half and of two
    const I32 n = bits_as<I32>(normal - 0x3F3504F3U) >> 23;
    const F32 m = from_bits(normal - (bits_as<U32>(n) << 23));
    const F32 s = (m - 1.0F) / (m + 1.0F);
    const F32 series = s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
    const F32 result = fma(to_float(n - (subnormal & 24)), 0.693147181F, series);
    const F32 not_positive = select(x < 0.0F, __builtin_nanf(""), -infinity);
    return select(x < 0x1p-149F, not_positive, select(x < infinity, result, x));
}

/// x * sigmoid(gate)
HEXLOOM_INLINE F32 gated(F32 x, F32 gate) {
    const F32 exponent = min(88.0F, max(-86.6F, gate)) * -log2_e;
    return select(gate < -86.6F, 0.0F, x / (exp2_in_range(exponent) + 1.0F));
}

HEXLOOM_INLINE F32 tanh(F32 x) {
    const F32 size = min(10.0F, abs(x));
    const F32 e = exp2(size * (-2 * log2_e));
    const F32 small =
        size * polynomial(size * size, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
    return with_sign_of(select(size < 0.25F, small, (1.0F - e) / (1.0F + e)), x);
}

HEXLOOM_INLINE F32 softplus(F32 x) {
    const F32 e = exp(-abs(x));
    // log(1 + e), without rounding that sum
    const F32 s = e / (e + 2.0F);
    return max(0.0F, x) + s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9,
                                         2.0F / 11, 2.0F / 13);
}

HEXLOOM_INLINE F32 gelu(F32 x) {
    const F32 bounded = min(20.0F, max(-20.0F, x));
    return gated(x, bounded * polynomial(bounded * bounded, 1.59576912F, 0.0713548163F));
}

/// Through Abramowitz and Stegun's formula 7.1.26 for erf, within 1.5e-7.
HEXLOOM_INLINE F32 gelu_erf(F32 x) {
    const F32 z = min(20.0F, abs(x)) * 0.707106781F;
    const F32 t = F32(1.0F) / fma(z, 0.3275911F, 1.0F);
    const F32 tail =
        t * exp2(z * z * -log2_e) * 0.5F *
        polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
    return x * select(x < 0.0F, tail, 1.0F - tail);
}

HEXLOOM_INLINE F32 floor(F32 x) {
    // `round` reaches to 2^22; up to 2^23 only a last bit of one half remains to be dropped.
    const F32 bounded = min(0x1p22F, max(-0x1p22F, x));
    const I32 nearest = round(bounded);
    const F32 small = to_float(nearest + (bounded < to_float(nearest)));
    const U32 away = bits(x) >> 31;
    const F32 medium = from_bits((bits(x) + away) & ~1U);
    return select(abs(x) < 0x1p22F, small, select(abs(x) < 0x1p23F, medium, x));
}

struct SineCosine {
    F32 sine;
    F32 cosine;
};

/// For angles up to 6e6. The first parts of pi/2 have eight bits, so their multiples are exact up
/// to an angle of 1e5; beyond that the error is about the angle's own rounding.
HEXLOOM_INLINE SineCosine sine_cosine(F32 angle) {
    const I32 quarter = round(min(4e6F, max(-4e6F, angle * 0.636619772F)));
    const F32 n = to_float(quarter);
    F32 r = fma(n, -1.5703125F, angle);
    r = fma(n, -0x1.fap-12F, r);
    r = fma(n, -0x1.54p-20F, r);
    r = min(2.0F, max(-2.0F, fma(n, -9.92093630e-10F, r)));
    const F32 s = r * polynomial(r * r, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
    const F32 c = polynomial(r * r, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
    const I32 odd = (quarter & 1) != 0;
    const auto turn = bits_as<U32>(quarter);
    return {from_bits(bits(select(odd, c, s)) ^ (turn & 2U) << 30),
            from_bits(bits(select(odd, s, c)) ^ ((turn + 1U) & 2U) << 30)};
}

} // namespace hexloom::HEXLOOM_ISA
