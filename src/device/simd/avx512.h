#pragma once

#include "device/simd/x86.h"

namespace hexloom::HEXLOOM_ISA {

template <class Vector> HEXLOOM_INLINE __m512i raw(Vector a) { return bits_as<__m512i>(a); }

struct Bytes512 {
    HEXLOOM_INLINE static I32 multiply_bytes(U32 a, I32 b) {
        return bits_as<I32>(_mm512_maddubs_epi16(raw(a), raw(b)));
    }
    HEXLOOM_INLINE static I32 multiply_halves(I32 a, I32 b) {
        return bits_as<I32>(_mm512_madd_epi16(raw(a), raw(b)));
    }
    /// Within each 16 bytes. An index with its top bit gives zero.
    HEXLOOM_INLINE static U32 shuffle_bytes(U32 a, U32 indices) {
        return bits_as<U32>(_mm512_shuffle_epi8(raw(a), raw(indices)));
    }
    HEXLOOM_INLINE static U32 magnitudes(U32 a) { return bits_as<U32>(_mm512_abs_epi8(raw(a))); }
    HEXLOOM_INLINE static I32 with_signs(I32 a, U32 signs) {
        const __mmask64 negative = _mm512_movepi8_mask(raw(signs));
        return bits_as<I32>(_mm512_mask_sub_epi8(raw(a), negative, _mm512_setzero_si512(), raw(a)));
    }
#ifdef HEXLOOM_VNNI
    HEXLOOM_INLINE static I32 dot_bytes(I32 sum, U32 a, I32 b) {
        return bits_as<I32>(_mm512_dpbusd_epi32(raw(sum), raw(a), raw(b)));
    }
#endif
};

struct Isa : X86Dots<Bytes512> {
    HEXLOOM_INLINE static Floats fma(Floats a, Floats b, Floats c) {
        return _mm512_fmadd_ps(a, b, c);
    }
    HEXLOOM_INLINE static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
    HEXLOOM_INLINE static Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
    HEXLOOM_INLINE static Floats sqrt(Floats a) { return _mm512_sqrt_ps(a); }
    HEXLOOM_INLINE static I32 round(Floats a) { return bits_as<I32>(_mm512_cvtps_epi32(a)); }

    HEXLOOM_INLINE static Floats load_half(const void* from) {
        return _mm512_cvtph_ps(read_as<__m256i>(from));
    }
    HEXLOOM_INLINE static void store_half(void* to, Floats a) {
        __m256i halves = _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
#ifndef HEXLOOM_EMULATED_X86
        __asm__("" : "+v"(halves)); // converting straight into memory costs Zen 4 30% more
#endif
        write_as(to, halves);
    }

    HEXLOOM_INLINE static __mmask16 first_lanes(uint32_t count) {
        return static_cast<__mmask16>((1U << count) - 1);
    }
    HEXLOOM_INLINE static Floats load_first(const float* from, uint32_t count) {
        return _mm512_maskz_loadu_ps(first_lanes(count), from);
    }
    HEXLOOM_INLINE static void store_first(float* to, Floats a, uint32_t count) {
        _mm512_mask_storeu_ps(to, first_lanes(count), a);
    }

    HEXLOOM_INLINE static U32 lookup(const uint8_t* table, U32 indices) {
        const __m512i all = _mm512_broadcast_i32x4(read_as<__m128i>(table));
        return bits_as<U32>(_mm512_shuffle_epi8(all, raw(indices)));
    }
};

} // namespace hexloom::HEXLOOM_ISA
