#pragma once

// Elementary functions, good to a few units in the last place. Polynomials are Taylor series unless
// a comment says otherwise. No intermediate value is ever infinite.

#include "device/simd/shuffle.h"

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

HEXLOOM_INLINE F32 expm1(F32 x) {
    const F32 small = min(0.25F, max(-0.25F, x));
    const F32 series =
        small * polynomial(small, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720);
    const F32 power = exp(x);
    return select(abs(x) < 0.25F, series,
                  select(power < 0x1p25F, min(power, 0x1p25F) - 1.0F, power));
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

/// A function's limit wherever it has `reached` it. IEEE arithmetic arrives there by itself. Qfloat
/// stays a unit or two away, which shows if the result is then a tie between two narrower numbers.
HEXLOOM_INLINE F32 at_limit(I32 reached, F32 limit, F32 computed) {
    return Isa::qfloat ? select(reached, limit, computed) : computed;
}

/// x * sigmoid(gate)
HEXLOOM_INLINE F32 gated(F32 x, F32 gate) {
    const F32 exponent = min(88.0F, max(-86.6F, gate)) * -log2_e;
    const F32 quotient = x / (exp2_in_range(exponent) + 1.0F);
    return select(gate < -86.6F, 0.0F, at_limit(F32(16.64F) < gate, x, quotient));
}

HEXLOOM_INLINE F32 tanh(F32 x) {
    const F32 size = min(10.0F, abs(x));
    const F32 e = exp2(size * (-2 * log2_e));
    const F32 small =
        size * polynomial(size * size, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
    const F32 large = at_limit(F32(9.02F) < size, 1.0F, (1.0F - e) / (1.0F + e));
    return with_sign_of(select(size < 0.25F, small, large), x);
}

HEXLOOM_INLINE F32 softplus(F32 x) {
    const F32 e = exp(-abs(x));
    // log(1 + e), without rounding that sum
    const F32 s = e / (e + 2.0F);
    const F32 rest =
        s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
    return at_limit(F32(15.0F) < x, x, max(0.0F, x) + rest);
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
    return at_limit(F32(5.42F) < x, x, x * select(x < 0.0F, tail, 1.0F - tail));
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

/// Towards zero; or to the nearest, with ties away from zero.
template <bool Nearest> HEXLOOM_INLINE F32 to_whole(F32 x) {
    const U32 exponent = (bits(min(0x1p23F, max(1.0F, abs(x)))) >> 23) - 127U;
    const U32 fraction = (U32{} + 0x007FFFFFU) >> (exponent & 31U);
    const U32 half = Nearest ? (fraction + 1U) >> 1 : U32{};
    const F32 below_one = with_sign_of(Nearest ? select(abs(x) < 0.5F, 0.0F, 1.0F) : F32(0.0F), x);
    return select(abs(x) < 1.0F, below_one,
                  select(abs(x) < 0x1p23F, from_bits((bits(x) + half) & ~fraction), x));
}

HEXLOOM_INLINE F32 hard_sigmoid(F32 x) {
    const F32 between = (min(3.0F, max(-3.0F, x)) + 3.0F) * (1.0F / 6);
    return select(F32(-3.0F) < x, select(x < 3.0F, between, 1.0F), 0.0F);
}

struct SineCosine {
    F32 sine;
    F32 cosine;
};

/// An angle as a number of quarter turns, and a rest between minus and plus pi/4.
struct ReducedAngle {
    I32 quarters;
    F32 rest;
};

/// Payne and Hanek's reduction, for any finite angle. The angle is m * 2^e with m an integer, so
/// only 64 bits of 1 / 2pi, from place e on, decide its fraction of a turn. That is found within
/// 2^-30.
HEXLOOM_INLINE ReducedAngle reduce_in_integers(F32 angle) {
    constexpr uint32_t words[] = {0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                  0x7D4D3770, 0x36D8A566, 0x4F10E410};
    const U32 place = (bits(abs(angle)) >> 23) - 118U;
    U32 window[3] = {};
    unrolled_grid<5, 3>([&](uint32_t word, uint32_t i) HEXLOOM_LAMBDA {
        window[i] = place >> 5 == word ? U32{} + words[word + i] : window[i];
    });
    const U32 shift = place & 31U;
    const U32 high = window[0] << shift | window[1] >> 1 >> (31U - shift);
    const U32 low = window[1] << shift | window[2] >> 1 >> (31U - shift);
    const U32 m = (bits(angle) & 0x7FFFFFU) | 0x800000U;
    const U32 size = m * high + ((m >> 8) * (low >> 16) >> 8) + ((m >> 8) * (low & 0xFFFFU) >> 24) +
                     ((m & 0xFFU) * (low >> 16) >> 16);
    const U32 turn = bits(angle) >> 31 != 0 ? -size : size; // in units of 2^-32
    const U32 quarters = (turn + (1U << 29)) >> 30;
    const F32 rest = to_float(bits_as<I32>(turn - (quarters << 30))) * (6.28318531F * 0x1p-32F);
    const I32 small = abs(angle) < 0.78F;
    return {bits_as<I32>(quarters) & ~small, select(small, angle, rest)};
}

/// Cody and Waite's reduction. The first parts of pi/2 have eight bits, so with IEEE arithmetic
/// their multiples are exact up to an angle of 1e5.
HEXLOOM_INLINE ReducedAngle reduce_in_floats(F32 angle) {
    const I32 quarters = round(angle * 0.636619772F);
    const F32 n = to_float(quarters);
    F32 rest = fma(n, -1.5703125F, angle);
    rest = fma(n, -0x1.fap-12F, rest);
    rest = fma(n, -0x1.54p-20F, rest);
    return {quarters, fma(n, -9.92093630e-10F, rest)};
}

HEXLOOM_INLINE SineCosine sine_cosine(F32 angle) {
    ReducedAngle reduced = Isa::qfloat ? reduce_in_integers(angle) : reduce_in_floats(angle);
    if (const I32 large = F32(1e5F) < abs(angle); !Isa::qfloat && any_lane(large)) {
        const ReducedAngle exact = reduce_in_integers(angle);
        reduced = {large != 0 ? exact.quarters : reduced.quarters,
                   select(large, exact.rest, reduced.rest)};
    }
    const F32 r = reduced.rest;
    const F32 s = r * polynomial(r * r, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
    const F32 c = polynomial(r * r, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
    const I32 odd = (reduced.quarters & 1) != 0;
    const auto turn = bits_as<U32>(reduced.quarters);
    const auto undefined = bits_as<U32>(~(abs(angle) < infinity)); // all ones, which is a NaN
    return {from_bits((bits(select(odd, c, s)) ^ (turn & 2U) << 30) | undefined),
            from_bits((bits(select(odd, s, c)) ^ ((turn + 1U) & 2U) << 30) | undefined)};
}

} // namespace hexloom::HEXLOOM_ISA
