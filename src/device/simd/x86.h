#pragma once

// The dot product on x86, for either vector width.

#include <immintrin.h>

#include "device/simd/ieee.h"

namespace hexloom::HEXLOOM_ISA {

/// Keeps a sum in its register. Compilers otherwise regroup a chain of integer additions into a
/// tree, whose terms are then all alive at once and spill.
HEXLOOM_INLINE I32 pinned(I32 sum) {
#ifndef HEXLOOM_EMULATED_X86
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

struct BroadcastActivations : Portable::Dot<0> {
    using Activations = I32;
    HEXLOOM_INLINE static I32 activations(const int8_t* four) {
        return I32{} + read_as<int32_t>(four);
    }
    /// Has a result worked out here. With `Loads`, what is needed from memory later is read later.
    template <bool Loads> HEXLOOM_INLINE static void in_order([[maybe_unused]] I32& result) {
#ifndef HEXLOOM_EMULATED_X86
        if constexpr (Loads) {
            __asm__ volatile("" : "+v"(result) : : "memory");
        } else {
            __asm__ volatile("" : "+v"(result));
        }
#endif
    }
};

template <class Width, int Largest> struct VnniDot : BroadcastActivations {
    HEXLOOM_INLINE static I32 step(I32 sum, U32 weights, I32 four) {
        return pinned(Width::dot_bytes(sum, weights, four));
    }
};

/// Without VNNI a step gives two 16-bit sums in each lane. They stay 16 bits wide for as long as
/// they cannot overflow.
template <class Width, int Largest> struct NarrowDot : BroadcastActivations {
    static constexpr int room = 32767 / (2 * 127 * Largest);
    static constexpr int chain = room >= 8 ? 8 : (room >= 4 ? 4 : smaller(room, 2));
    static_assert(room > 0);
    static constexpr bool factors_are_halves = true; ///< the same number in both

    HEXLOOM_INLINE static I32 step(I32 sum, U32 weights, I32 four) {
        const I32 products = Width::multiply_bytes(weights, four);
        return pinned(bits_as<I32>(bits_as<U16>(sum) + bits_as<U16>(products)));
    }
    HEXLOOM_INLINE static I32 widen(I32 sum) { return widen(sum, I32{} + 0x10001); }
    HEXLOOM_INLINE static I32 factor(I32 value) {
        return bits_as<I32>(bits_as<U32>(value) << 16 | (bits_as<U32>(value) & 0xFFFFU));
    }
    HEXLOOM_INLINE static I32 widen(I32 sum, I32 factor) {
        return Width::multiply_halves(sum, factor);
    }
};

/// Unsigned 8-bit weights would saturate even one step. So they come signed, and lend their signs
/// to the activations.
template <class Width> struct NarrowDot<Width, 255> : BroadcastActivations {
    struct Weights {
        U32 magnitudes;
        U32 signs;
    };
    HEXLOOM_INLINE static Weights weights(U32 plane) { return {Width::magnitudes(plane), plane}; }
    HEXLOOM_INLINE static I32 step(I32 sum, const Weights& weights, I32 four) {
        const I32 products =
            Width::multiply_bytes(weights.magnitudes, Width::with_signs(four, weights.signs));
        return pinned(sum + Width::multiply_halves(products, I32{} + 0x10001));
    }
};

/// What both widths derive from their byte instructions.
template <class Width> struct X86Dots : Ieee {
    static constexpr bool lookup_ignores_bits_4_to_6 = true; ///< as pshufb does

    HEXLOOM_INLINE static int32_t sum_16_bytes(const int8_t* bytes) {
        const __m128i unsigned_bytes = _mm_xor_si128(read_as<__m128i>(bytes), _mm_set1_epi8(-128));
        const __m128i halves = _mm_sad_epu8(unsigned_bytes, _mm_setzero_si128());
        return _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves))) - 2048;
    }
    HEXLOOM_INLINE static U32 bytes_as_halves(U32 bytes, int low, int high) {
        const U32 first_bytes = lane_numbers<U32>() % 4 * 0x00040004U;
        return Width::shuffle_bytes(bytes, first_bytes + (0x80008000U | low | high << 16));
    }
    HEXLOOM_INLINE static I32 dot_pairs(U32 halves, uint32_t pair) {
        return Width::multiply_halves(bits_as<I32>(halves), bits_as<I32>(U32{} + pair));
    }
#ifdef HEXLOOM_VNNI
    template <int Largest> using Dot = VnniDot<Width, Largest>;
#else
    static constexpr bool signed_weights = true;
    template <int Largest> using Dot = NarrowDot<Width, Largest>;
#endif
};

} // namespace hexloom::HEXLOOM_ISA
