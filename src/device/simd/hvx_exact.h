#pragma once

// The primitives that HVX does in integers: all but arithmetic on floats. They are exact, and the
// same instructions under the emulator as on silicon.

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#include "device/simd/portable.h"

namespace hexloom::HEXLOOM_ISA {

/// Only bits to the compiler, which would otherwise choose float instructions of its own.
struct Floats {
    U32 words;

    HEXLOOM_INLINE float operator[](size_t lane) const { return bits_as<float>(words[lane]); }
};

template <class Vector> HEXLOOM_INLINE HVX_Vector raw(Vector a) { return bits_as<HVX_Vector>(a); }

struct HvxExact : Portable {
    /// The start of a vector gets `bytes` bytes, from 1 to 128. Only the aligned vectors that hold
    /// them are read, so no other page is touched.
    HEXLOOM_INLINE static HVX_Vector load_bytes(const void* from, uint32_t bytes) {
        fence(from);
        const HVX_Vector loaded = load_bulk_bytes(from, bytes);
        fence(from);
        return loaded;
    }

    /// The same from a tensor or the scratch, never from a local variable.
    HEXLOOM_INLINE static HVX_Vector load_bulk_bytes(const void* from, uint32_t bytes) {
        const auto at = reinterpret_cast<uintptr_t>(from);
        return Q6_V_valign_VVR(*vector_at(at + bytes - 1), *vector_at(at), at);
    }

    HEXLOOM_INLINE static void store_bytes(void* to, HVX_Vector a, uint32_t bytes) {
        const auto at = reinterpret_cast<uintptr_t>(to);
        const HVX_Vector turned = Q6_V_vlalign_VVR(a, a, at);
        const HVX_Vector wanted = Q6_V_vand_QR(Q6_Q_vsetq2_R(bytes), -1);
        const HVX_Vector first = Q6_V_vlalign_VVR(wanted, Q6_V_vzero(), at);
        const HVX_Vector second = Q6_V_vlalign_VVR(Q6_V_vzero(), wanted, at);
        fence(to);
        Q6_vmem_QRIV(Q6_Q_vand_VR(first, -1), vector_at(at), turned);
        Q6_vmem_QRIV(Q6_Q_vand_VR(second, -1), vector_at(at + bytes - 1), turned);
        fence(to);
    }

    HEXLOOM_INLINE static U32 load_u8(const void* from) {
        return widened(Q6_V_lo_W(Q6_Wuh_vunpack_Vub(load_bytes(from, lanes))));
    }
    HEXLOOM_INLINE static U32 load_u16(const void* from) {
        return widened(load_bytes(from, lanes * 2));
    }
    HEXLOOM_INLINE static void store_i8(void* to, I32 a) {
        const HVX_Vector halves = Q6_Vh_vpacke_VwVw(raw(a), raw(a));
        store_bytes(to, Q6_Vb_vpacke_VhVh(halves, halves), lanes);
    }

    HEXLOOM_INLINE static Floats load_first(const float* from, uint32_t count) {
        return {count == 0 ? U32{}
                           : bits_as<U32>(Q6_V_vand_QV(Q6_Q_vsetq2_R(count * 4),
                                                       load_bytes(from, count * 4)))};
    }
    HEXLOOM_INLINE static void store_first(float* to, Floats a, uint32_t count) {
        if (count > 0) {
            store_bytes(to, raw(a), count * 4);
        }
    }

    HEXLOOM_INLINE static Floats load_half(const void* from) {
        const U32 half = load_u16(from);
        const U32 magnitude = half & 0x7FFFU;
        // What a subnormal must move up by to have a leading one.
        const U32 rise = larger_as<I32>(leading_zeros(magnitude) - 21, U32{});
        const U32 finite = (magnitude << (13 + rise)) + ((112 - rise) << 23);
        const U32 word = magnitude >= 0x7C00U ? finite | 0x7F800000U : finite;
        return {(magnitude == 0 ? U32{} : word) | (half & 0x8000U) << 16};
    }

    /// In the low half of each word.
    HEXLOOM_INLINE static HVX_Vector to_halves(Floats a) {
        const U32 magnitude = a.words & 0x7FFFFFFFU;
        const I32 fall = lane_larger(113 - bits_as<I32>(magnitude >> 23), I32{});
        U32 half = shifted(fall > 0 ? significand(a) : magnitude - (112U << 23), fall + 13);
        half = magnitude >= (143U << 23) ? U32{} + 0x7C00U : half;
        return raw((magnitude > 0x7F800000U ? U32{} + 0x7E00U : half) | (a.words >> 16 & 0x8000U));
    }
    HEXLOOM_INLINE static void store_half(void* to, Floats a) {
        const HVX_Vector halves = to_halves(a);
        store_bytes(to, Q6_Vh_vpacke_VwVw(halves, halves), lanes * 2);
    }

    // The usual way to these two, through a sum with 1.5 * 2^23, is off by one in qfloat.
    HEXLOOM_INLINE static I32 round(Floats a) {
        const I32 places = lane_larger(150 - bits_as<I32>(a.words >> 23 & 0xFFU), I32{} + 1);
        return signed_as(a, shifted(significand(a), places));
    }

    HEXLOOM_INLINE static Floats to_float(I32 a) {
        const auto magnitude = bits_as<U32>(Q6_Vw_vabs_Vw(raw(a)));
        const U32 zeros = leading_zeros(magnitude | 1U);
        const U32 top = magnitude << zeros;
        const U32 carry = ((top & 0xFFU) + 0x7FU + (top >> 8 & 1U)) >> 8;
        const U32 word = ((157 - zeros) << 23) + (top >> 8) + carry;
        return {(a == 0 ? U32{} : word) | (bits_as<U32>(a) & 0x80000000U)};
    }

    HEXLOOM_INLINE static I32 less(Floats a, Floats b) {
        const U32 size_a = a.words & 0x7FFFFFFFU;
        const U32 size_b = b.words & 0x7FFFFFFFU;
        return (signed_as(a, size_a) < signed_as(b, size_b)) & (size_a <= 0x7F800000U) &
               (size_b <= 0x7F800000U);
    }

    HEXLOOM_INLINE static U32 lookup(const uint8_t* table, U32 indices) {
        // vlut32 takes entry i from the low byte of halfword i.
        U32 entries{};
        unrolled<8>([&](int i)
                        HEXLOOM_LAMBDA { entries[i] = table[2 * i] | table[2 * i + 1] << 16; });
        return bits_as<U32>(Q6_Vb_vlut32_VbVbI(raw(indices), raw(entries), 0));
    }

    HEXLOOM_INLINE static U32 times(U32 small, uint32_t factor) {
        return bits_as<U32>(Q6_Vw_vmpyie_VwVuh(Q6_V_vsplat_R(factor), raw(small)));
    }

    HEXLOOM_INLINE static I32 dot_pairs(U32 halves, uint32_t pair) {
        return bits_as<I32>(Q6_Vw_vdmpy_VhRh_sat(raw(halves), pair));
    }

    HEXLOOM_INLINE static int32_t sum_16_bytes(const int8_t* bytes) {
        constexpr int64_t ones = 0x0101010101010101;
        const int64_t first = __builtin_HEXAGON_M5_vrmpybsu(aligned<int64_t>(bytes), ones);
        const int64_t two = __builtin_HEXAGON_M5_vrmacbsu(first, aligned<int64_t>(bytes + 8), ones);
        return static_cast<int32_t>(two) + static_cast<int32_t>(two >> 32);
    }

    /// vrmpy takes its four activations from a scalar register, so they cost no vector operation.
    template <int Largest> struct Dot : Portable::Dot<Largest> {
        HEXLOOM_INLINE static uint32_t activations(const int8_t* four) {
            return aligned<uint32_t>(four);
        }
        HEXLOOM_INLINE static I32 step(I32 sum, U32 weights, uint32_t four) {
            return bits_as<I32>(Q6_Vw_vrmpyacc_VwVubRb(raw(sum), raw(weights), four));
        }
        HEXLOOM_INLINE static I32 widen(I32 sum) { return sum; }
        HEXLOOM_INLINE static I32 factor(I32 value) { return value << 16; }
        HEXLOOM_INLINE static I32 widen(I32 sum, I32 factor) {
            return bits_as<I32>(Q6_Vw_vmpyio_VwVh(raw(sum), raw(factor)));
        }
    };

    /// Hexagon has no unaligned scalar load: `read_as` goes byte by byte.
    template <class T> HEXLOOM_INLINE static T aligned(const void* from) {
        return *static_cast<const T*>(from);
    }

private:
    /// The compiler holds that a vector access cannot touch an object smaller than a vector, and
    /// would drop or move that object's own loads and stores.
    HEXLOOM_INLINE static void fence(const void* object) {
        __asm__ volatile("" : : "r"(object) : "memory");
    }
    HEXLOOM_INLINE static HVX_Vector* vector_at(uintptr_t address) {
        return reinterpret_cast<HVX_Vector*>(address & ~uintptr_t{vector_bytes - 1});
    }
    HEXLOOM_INLINE static U32 widened(HVX_Vector halves) {
        return bits_as<U32>(Q6_V_lo_W(Q6_Wuw_vunpack_Vuh(halves)));
    }
    HEXLOOM_INLINE static U32 leading_zeros(U32 a) { return bits_as<U32>(Q6_Vuw_vcl0_Vuw(raw(a))); }
    HEXLOOM_INLINE static U32 significand(Floats a) { return (a.words & 0x7FFFFFU) | 0x800000U; }
    HEXLOOM_INLINE static I32 signed_as(Floats sign, U32 magnitude) {
        return bits_as<I32>(bits_as<I32>(sign) < 0 ? -magnitude : magnitude);
    }
    /// Down by one place or more, to the nearest, ties to even.
    HEXLOOM_INLINE static U32 shifted(U32 a, I32 places) {
        const auto by = bits_as<U32>(places < 31 ? places : I32{} + 31);
        return (a + ((U32{} + 0x7FFFFFFFU) >> (32 - by)) + (a >> by & 1U)) >> by;
    }
};

} // namespace hexloom::HEXLOOM_ISA
