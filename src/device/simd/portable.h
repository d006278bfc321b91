#pragma once

// The vector layer's integer primitives, in the compiler's own vector types. This is their
// definition, and what an instruction set gets unless its header hides one with something better.

#include "base/arithmetic.h"
#include "base/unroll.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint32_t vector_bytes = HEXLOOM_VECTOR_BYTES;
inline constexpr uint32_t lanes = vector_bytes / 4;

using I32 = int32_t __attribute__((vector_size(vector_bytes)));
using U32 = uint32_t __attribute__((vector_size(vector_bytes)));
using I16 = int16_t __attribute__((vector_size(vector_bytes)));
using U16 = uint16_t __attribute__((vector_size(vector_bytes)));
using U8 = uint8_t __attribute__((vector_size(vector_bytes)));
using LaneU16 = uint16_t __attribute__((vector_size(lanes * 2)));
using LaneU8 = uint8_t __attribute__((vector_size(lanes)));

template <class To, class From> HEXLOOM_INLINE To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

template <class Vector> HEXLOOM_INLINE U32 words_of(Vector a) { return bits_as<U32>(a); }
template <class Vector> HEXLOOM_INLINE Vector lane_larger(Vector a, Vector b) {
    return a > b ? a : b;
}
template <class Vector> HEXLOOM_INLINE Vector lane_smaller(Vector a, Vector b) {
    return a < b ? a : b;
}

template <class Lanes> HEXLOOM_INLINE U32 larger_as(U32 a, U32 b) {
    return words_of(lane_larger(bits_as<Lanes>(a), bits_as<Lanes>(b)));
}

/// Lane i is value(i).
template <class Vector, class Value> HEXLOOM_INLINE Vector vector_of(const Value& value) {
    Vector all{};
    unrolled<sizeof all / sizeof all[0]>([&](int i) HEXLOOM_LAMBDA { all[i] = value(i); });
    return all;
}

template <class Vector = I32> HEXLOOM_INLINE Vector lane_numbers() {
    return vector_of<Vector>([](int i) HEXLOOM_LAMBDA { return i; });
}

struct Portable {
    static constexpr int registers = 32;
    /// Whether 8-bit weights go into Dot as signed bytes, rather than offset by 128.
    static constexpr bool signed_weights = false;
    /// Whether one instruction shifts each byte by itself.
    static constexpr bool shifts_bytes = false;
    static constexpr bool lookup_ignores_bits_4_to_6 = false;
    /// Whether float arithmetic is the NPU's, which checked.h describes, rather than IEEE's.
    static constexpr bool qfloat = false;
    /// Whether quotients and roots are rounded as IEEE says.
    static constexpr bool exact_division = true;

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

    /// Replaces each byte, which is below 16, by that entry of the table.
    HEXLOOM_INLINE static U32 lookup(const uint8_t* table, U32 indices) {
        auto bytes = bits_as<U8>(indices);
        for (uint32_t i = 0; i < vector_bytes; ++i) {
            bytes[i] = table[bytes[i]];
        }
        return bits_as<U32>(bytes);
    }

    /// Two of each lane's bytes, as its low and its high half.
    HEXLOOM_INLINE static U32 bytes_as_halves(U32 bytes, int low, int high) {
        return (bytes >> low * 8 & 0xFFU) | (bytes >> high * 8 & 0xFFU) << 16;
    }

    /// For lanes below 2^16.
    HEXLOOM_INLINE static U32 times(U32 small, uint32_t factor) { return small * factor; }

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
