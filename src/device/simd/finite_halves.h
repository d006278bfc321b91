#pragma once

// Halves that are known to be finite, which the NPU converts as it multiplies. A pair is two
// vectors of floats as one of halves, interleaved: the form of the matrix unit's tiles.

#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

struct FloatPair {
    F32 even;
    F32 odd;
};

#ifdef HEXLOOM_SILICON

/// The result of arithmetic, still a qfloat. Further arithmetic takes it as it is, which saves the
/// instruction that F32 spends on each result. From v79 it must not be moved or spilled, and
/// tests/e2e/test_later_chips.py checks that it is not.
struct Unrounded {
    HVX_Vector qfloats;
};

HEXLOOM_INLINE F32 rounded(Unrounded a) { return Isa::ieee(a.qfloats); }
HEXLOOM_INLINE Unrounded unrounded(F32 a) { return {Q6_Vqf32_vadd_VsfVsf(raw(a), Q6_V_vzero())}; }
HEXLOOM_INLINE Unrounded product(F32 a, F32 b) { return {Q6_Vqf32_vmpy_VsfVsf(raw(a), raw(b))}; }
HEXLOOM_INLINE Unrounded unrounded_sum(F32 a, F32 b) {
    return {Q6_Vqf32_vadd_VsfVsf(raw(a), raw(b))};
}
HEXLOOM_INLINE Unrounded unrounded_difference(F32 a, F32 b) {
    return {Q6_Vqf32_vsub_VsfVsf(raw(a), raw(b))};
}
HEXLOOM_INLINE Unrounded operator-(Unrounded a, Unrounded b) {
    return {Q6_Vqf32_vsub_Vqf32Vqf32(a.qfloats, b.qfloats)};
}
HEXLOOM_INLINE Unrounded operator-(Unrounded a) { return unrounded(-rounded(a)); }
HEXLOOM_INLINE Unrounded operator+(Unrounded a, Unrounded b) {
    return {Q6_Vqf32_vadd_Vqf32Vqf32(a.qfloats, b.qfloats)};
}
HEXLOOM_INLINE Unrounded operator+(Unrounded a, F32 b) {
    return {Q6_Vqf32_vadd_Vqf32Vsf(a.qfloats, raw(b))};
}
HEXLOOM_INLINE Unrounded operator*(Unrounded a, Unrounded b) {
    return {Q6_Vqf32_vmpy_Vqf32Vqf32(a.qfloats, b.qfloats)};
}
HEXLOOM_INLINE Unrounded fma(Unrounded a, Unrounded b, F32 c) { return a * b + c; }

/// The product of the low halves of each word, or of the high ones.
HEXLOOM_INLINE Unrounded half_product(U32 a, U32 b, bool odd) {
    const HVX_VectorPair both = Q6_Wqf32_vmpy_VhfVhf(raw(a), raw(b));
    return {odd ? Q6_V_hi_W(both) : Q6_V_lo_W(both)};
}
/// The low half of each word, or the high one.
HEXLOOM_INLINE Unrounded finite_half(U32 pairs, bool odd) {
    return half_product(pairs, bits_as<U32>(Q6_Vh_vsplat_R(0x3C00)), odd);
}
HEXLOOM_INLINE U32 pack_pair(Unrounded even, Unrounded odd) {
    return bits_as<U32>(Q6_Vhf_equals_Wqf32(Q6_W_vcombine_VV(odd.qfloats, even.qfloats)));
}

/// A third of the work of `load_half`, and as exact as any other qfloat. Not for local variables.
HEXLOOM_INLINE F32 load_finite_half(const void* from) {
    const auto spread = bits_as<U32>(Q6_Vh_vshuff_Vh(Isa::load_bulk_bytes(from, lanes * 2)));
    return rounded(finite_half(spread, false));
}

/// a * b, and a * b + c, of finite halves. Each is rounded once.
HEXLOOM_INLINE U32 multiply_halves(U32 a, U32 b) {
    return bits_as<U32>(Q6_Vhf_equals_Wqf32(Q6_Wqf32_vmpy_VhfVhf(raw(a), raw(b))));
}
HEXLOOM_INLINE U32 multiply_add_halves(U32 a, U32 b, U32 c) {
    const Unrounded odd = half_product(a, b, true) + finite_half(c, true);
    return pack_pair(half_product(a, b, false) + finite_half(c, false), odd);
}

#else

using Unrounded = F32;
HEXLOOM_INLINE F32 rounded(F32 a) { return a; }
HEXLOOM_INLINE F32 unrounded(F32 a) { return a; }
HEXLOOM_INLINE F32 product(F32 a, F32 b) { return a * b; }
HEXLOOM_INLINE F32 unrounded_sum(F32 a, F32 b) { return a + b; }
HEXLOOM_INLINE F32 unrounded_difference(F32 a, F32 b) { return a - b; }

HEXLOOM_INLINE F32 finite_half(U32 pairs, bool odd) {
    const LaneU16 halves = __builtin_convertvector(odd ? pairs >> 16 : pairs, LaneU16);
    return load_half(&halves);
}
HEXLOOM_INLINE F32 half_product(U32 a, U32 b, bool odd) {
    return finite_half(a, odd) * finite_half(b, odd);
}
HEXLOOM_INLINE U32 pack_pair(F32 even, F32 odd) {
    LaneU16 halves[2];
    Isa::store_half(&halves[0], even.v);
    Isa::store_half(&halves[1], odd.v);
    return Isa::load_u16(&halves[0]) | Isa::load_u16(&halves[1]) << 16;
}

HEXLOOM_INLINE F32 load_finite_half(const void* from) { return load_half(from); }

HEXLOOM_INLINE U32 multiply_halves(U32 a, U32 b) {
    return pack_pair(finite_half(a, false) * finite_half(b, false),
                     finite_half(a, true) * finite_half(b, true));
}
HEXLOOM_INLINE U32 multiply_add_halves(U32 a, U32 b, U32 c) {
    const auto one = [&](bool odd) HEXLOOM_LAMBDA { // qfloat's last product moves a tie
        return fma(finite_half(a, odd), finite_half(b, odd), finite_half(c, odd)) * 1.0F;
    };
    return pack_pair(one(false), one(true));
}

#endif

HEXLOOM_INLINE FloatPair floats_of_halves(U32 pairs) {
    return {rounded(finite_half(pairs, false)), rounded(finite_half(pairs, true))};
}

HEXLOOM_INLINE U32 scaled_halves(FloatPair values, FloatPair factors) {
    const Unrounded odd = product(values.odd, factors.odd);
    return pack_pair(product(values.even, factors.even), odd);
}

HEXLOOM_INLINE FloatPair sum_of_halves(U32 a, U32 b) {
    return {rounded(finite_half(a, false) + finite_half(b, false)),
            rounded(finite_half(a, true) + finite_half(b, true))};
}

/// halves * (column * rows), plus `sums` if `Adds`. Nothing is converted on the way.
template <bool Adds>
HEXLOOM_INLINE FloatPair rescaled(U32 halves, F32 column, FloatPair rows, FloatPair sums) {
    const auto one = [&](Unrounded value, F32 row, F32 sum) HEXLOOM_LAMBDA {
        return rounded(Adds ? fma(value, product(column, row), sum) : value * product(column, row));
    };
    return {one(finite_half(halves, false), rows.even, sums.even),
            one(finite_half(halves, true), rows.odd, sums.odd)};
}

} // namespace hexloom::HEXLOOM_ISA
