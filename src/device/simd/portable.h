#pragma once

// The vector layer's primitives, in the compiler's own vector types. This is their definition, and
// what an instruction set gets unless its header hides one with something better.

#include "base/arithmetic.h"
#include "base/unroll.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint32_t vector_bytes = HEXLOOM_VECTOR_BYTES;
inline constexpr uint32_t lanes = vector_bytes / 4;

using Floats = float __attribute__((vector_size(vector_bytes)));
using I32 = int32_t __attribute__((vector_size(vector_bytes)));
using U32 = uint32_t __attribute__((vector_size(vector_bytes)));
using LaneU16 = uint16_t __attribute__((vector_size(lanes * 2)));
using LaneU8 = uint8_t __attribute__((vector_size(lanes)));

template <class To, class From> HEXLOOM_INLINE To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

struct Portable {
    static constexpr int registers = 32;
    /// Whether 8-bit weights go into Dot as signed bytes, rather than offset by 128.
    static constexpr bool signed_weights = false;

    HEXLOOM_INLINE static Floats add(Floats a, Floats b) { return a + b; }
    HEXLOOM_INLINE static Floats sub(Floats a, Floats b) { return a - b; }
    HEXLOOM_INLINE static Floats mul(Floats a, Floats b) { return a * b; }
    HEXLOOM_INLINE static Floats div(Floats a, Floats b) { return a / b; }
    HEXLOOM_INLINE static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
    /// Both give `b` if either is NaN.
    HEXLOOM_INLINE static Floats max(Floats a, Floats b) { return a > b ? a : b; }
    HEXLOOM_INLINE static Floats min(Floats a, Floats b) { return a < b ? a : b; }
    HEXLOOM_INLINE static I32 less(Floats a, Floats b) { return a < b; }
    HEXLOOM_INLINE static Floats to_float(I32 a) { return __builtin_convertvector(a, Floats); }

    HEXLOOM_INLINE static Floats sqrt(Floats a) {
        for (uint32_t i = 0; i < lanes; ++i) {
            a[i] = __builtin_sqrtf(a[i]);
        }
        return a;
    }

    /// To the nearest, ties to even, for magnitudes below 2^22.
    HEXLOOM_INLINE static I32 round(Floats a) {
        return bits_as<I32>(bits_as<U32>(a + 12582912.0F) - 0x4B400000U);
    }

    HEXLOOM_INLINE static U32 load_u8(const void* from) {
        return __builtin_convertvector(read_as<LaneU8>(from), U32);
    }
    HEXLOOM_INLINE static U32 load_u16(const void* from) {
        return __builtin_convertvector(read_as<LaneU16>(from), U32);
    }
    /// Every lane must lie between -128 and 127.
    HEXLOOM_INLINE static void store_i8(void* to, I32 a) {
        write_as(to, __builtin_convertvector(a, LaneU8));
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

    /// Replaces each byte, which is below 16, by that entry of the table.
    HEXLOOM_INLINE static U32 lookup(const uint8_t* table, U32 indices) {
        using Bytes = uint8_t __attribute__((vector_size(vector_bytes)));
        auto bytes = bits_as<Bytes>(indices);
        for (uint32_t i = 0; i < vector_bytes; ++i) {
            bytes[i] = table[bytes[i]];
        }
        return bits_as<U32>(bytes);
    }

    /// The dot product of each lane's two signed 16-bit halves with those of `pair`.
    HEXLOOM_INLINE static I32 dot_pairs(U32 halves, uint32_t pair) {
        return (bits_as<I32>(halves << 16) >> 16) * static_cast<int16_t>(pair) +
               (bits_as<I32>(halves) >> 16) * static_cast<int16_t>(pair >> 16);
    }

    HEXLOOM_INLINE static int32_t sum_16_bytes(const int8_t* bytes) {
        int32_t sum = 0;
        for (int i = 0; i < 16; ++i) {
            sum += bytes[i];
        }
        return sum;
    }

    /// The innermost step of a matmul: each lane adds the dot product of its four weights, none
    /// above `Largest`, with four signed activations between -127 and 127.
    template <int Largest> struct Dot {
        /// How many steps may be summed before `widen`.
        static constexpr int chain = 64;
        using Weights = U32;
        using Activations = uint32_t;

        HEXLOOM_INLINE static Weights weights(U32 plane) { return plane; }
        HEXLOOM_INLINE static Activations activations(const int8_t* four) {
            return read_as<uint32_t>(four);
        }
        HEXLOOM_INLINE static I32 step(I32 sum, Weights weights, Activations four) {
            for (int shift = 0; shift < 32; shift += 8) {
                sum += bits_as<I32>(weights >> shift & 0xFFU) * static_cast<int8_t>(four >> shift);
            }
            return sum;
        }
        HEXLOOM_INLINE static I32 widen(I32 sum) { return sum; }
        /// Puts a factor between -128 and 127 in the form that `widen` takes.
        HEXLOOM_INLINE static I32 factor(I32 value) { return value; }
        HEXLOOM_INLINE static I32 widen(I32 sum, I32 factor) { return sum * factor; }
    };
};

} // namespace hexloom::HEXLOOM_ISA
