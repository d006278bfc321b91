#pragma once

// The float primitives, in the compiler's own vector types: their definition, as portable.h is that
// of the integer ones. Every instruction set has its own `fma` and `sqrt`.

#include "device/simd/portable.h"

namespace hexloom::HEXLOOM_ISA {

using Floats = float __attribute__((vector_size(vector_bytes)));

struct Ieee : Portable {
    HEXLOOM_INLINE static Floats add(Floats a, Floats b) { return a + b; }
    HEXLOOM_INLINE static Floats sub(Floats a, Floats b) { return a - b; }
    HEXLOOM_INLINE static Floats mul(Floats a, Floats b) { return a * b; }
    HEXLOOM_INLINE static Floats div(Floats a, Floats b) { return a / b; }
    /// Both give `b` if either is NaN.
    HEXLOOM_INLINE static Floats max(Floats a, Floats b) { return a > b ? a : b; }
    HEXLOOM_INLINE static Floats min(Floats a, Floats b) { return a < b ? a : b; }
    HEXLOOM_INLINE static I32 less(Floats a, Floats b) { return a < b; }
    HEXLOOM_INLINE static Floats to_float(I32 a) { return __builtin_convertvector(a, Floats); }

    /// To the nearest, ties to even, for magnitudes below 2^22.
    HEXLOOM_INLINE static I32 round(Floats a) {
        return bits_as<I32>(bits_as<U32>(a + 12582912.0F) - 0x4B400000U);
    }

    HEXLOOM_INLINE static Floats load_half(const void* from) {
        const U32 half = load_u16(from);
        const U32 magnitude = half & 0x7FFFU;
        const U32 normal = (magnitude << 13) + (112U << 23);
        const auto tiny = bits_as<U32>(to_float(bits_as<I32>(magnitude)) * 0x1p-24F);
        const U32 finite = magnitude < 0x400U ? tiny : normal;
        return bits_as<Floats>((magnitude >= 0x7C00U ? normal + (112U << 23) : finite) |
                               (half & 0x8000U) << 16);
    }

    HEXLOOM_INLINE static void store_half(void* to, Floats a) {
        const U32 magnitude = bits_as<U32>(a) & 0x7FFFFFFFU;
        const U32 normal = (magnitude - (112U << 23) + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
        // Adding one half leaves a subnormal's bits, rounded, at the bottom of the mantissa.
        const U32 tiny = bits_as<U32>(bits_as<Floats>(magnitude) + 0.5F) - 0x3F000000U;
        U32 half = magnitude < (113U << 23) ? tiny : normal;
        half = magnitude >= (143U << 23) ? U32{} + 0x7C00U : half;
        half = magnitude > 0x7F800000U ? U32{} + 0x7E00U : half;
        write_as(to, __builtin_convertvector(half | (bits_as<U32>(a) >> 16 & 0x8000U), LaneU16));
    }

    /// The first `count` lanes; the rest are zero, and their memory is not touched.
    HEXLOOM_INLINE static Floats load_first(const float* from, uint32_t count) {
        Floats a{};
        __builtin_memcpy(&a, from, count * sizeof(float));
        return a;
    }
    HEXLOOM_INLINE static void store_first(float* to, Floats a, uint32_t count) {
        __builtin_memcpy(to, &a, count * sizeof(float));
    }
};

} // namespace hexloom::HEXLOOM_ISA
