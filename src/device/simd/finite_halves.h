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

/// A third of the work of `load_half`, and as exact as any other qfloat. Not for
/// local variables.
HEXLOOM_INLINE F32 load_finite_half(const void* from) {
    const auto spread = bits_as<U32>(Q6_Vh_vshuff_Vh(Isa::load_bulk_bytes(from, lanes * 2)));
    return Isa::ieee(Q6_V_lo_W(Isa::qfloats_of_halves(spread)));
}

HEXLOOM_INLINE U32 scaled_halves(FloatPair values, FloatPair factors) {
    return bits_as<U32>(Q6_Vhf_equals_Wqf32(
        Q6_W_vcombine_VV(Q6_Vqf32_vmpy_VsfVsf(raw(values.odd), raw(factors.odd)),
                         Q6_Vqf32_vmpy_VsfVsf(raw(values.even), raw(factors.even)))));
}

HEXLOOM_INLINE FloatPair sum_of_halves(U32 a, U32 b) {
    const HVX_VectorPair first = Isa::qfloats_of_halves(a);
    const HVX_VectorPair second = Isa::qfloats_of_halves(b);
    return {Isa::ieee(Q6_Vqf32_vadd_Vqf32Vqf32(Q6_V_lo_W(first), Q6_V_lo_W(second))),
            Isa::ieee(Q6_Vqf32_vadd_Vqf32Vqf32(Q6_V_hi_W(first), Q6_V_hi_W(second)))};
}

#else

HEXLOOM_INLINE F32 load_finite_half(const void* from) { return load_half(from); }

HEXLOOM_INLINE U32 scaled_halves(FloatPair values, FloatPair factors) {
    LaneU16 halves[2];
    Isa::store_half(&halves[0], (values.even * factors.even).v);
    Isa::store_half(&halves[1], (values.odd * factors.odd).v);
    return Isa::load_u16(&halves[0]) | Isa::load_u16(&halves[1]) << 16;
}

HEXLOOM_INLINE FloatPair floats_of_halves(U32 pairs) {
    const LaneU16 even = __builtin_convertvector(pairs, LaneU16);
    const LaneU16 odd = __builtin_convertvector(pairs >> 16, LaneU16);
    return {load_half(&even), load_half(&odd)};
}

HEXLOOM_INLINE FloatPair sum_of_halves(U32 a, U32 b) {
    const FloatPair first = floats_of_halves(a);
    const FloatPair second = floats_of_halves(b);
    return {first.even + second.even, first.odd + second.odd};
}

#endif

} // namespace hexloom::HEXLOOM_ISA
