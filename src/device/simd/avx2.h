#pragma once

#include "device/simd/x86.h"

namespace hexloom::HEXLOOM_ISA {

template <class Vector> HEXLOOM_INLINE __m256i raw(Vector a) { return bits_as<__m256i>(a); }

struct Bytes256 {
    HEXLOOM_INLINE static I32 multiply_bytes(U32 a, I32 b) {
        return bits_as<I32>(_mm256_maddubs_epi16(raw(a), raw(b)));
    }
    HEXLOOM_INLINE static I32 multiply_halves(I32 a, I32 b) {
        return bits_as<I32>(_mm256_madd_epi16(raw(a), raw(b)));
    }
    /// Within each 16 bytes. An index with its top bit gives zero.
    HEXLOOM_INLINE static U32 shuffle_bytes(U32 a, U32 indices) {
        return bits_as<U32>(_mm256_shuffle_epi8(raw(a), raw(indices)));
    }
    HEXLOOM_INLINE static U32 magnitudes(U32 a) { return bits_as<U32>(_mm256_abs_epi8(raw(a))); }
    HEXLOOM_INLINE static I32 with_signs(I32 a, U32 signs) {
        return bits_as<I32>(_mm256_sign_epi8(raw(a), raw(signs)));
    }
#ifdef HEXLOOM_VNNI
    HEXLOOM_INLINE static I32 dot_bytes(I32 sum, U32 a, I32 b) {
        return bits_as<I32>(_mm256_dpbusd_avx_epi32(raw(sum), raw(a), raw(b)));
    }
#endif
};

struct Isa : X86Dots<Bytes256> {
    static constexpr int registers = 16;

    HEXLOOM_INLINE static Floats fma(Floats a, Floats b, Floats c) {
        return _mm256_fmadd_ps(a, b, c);
    }
    HEXLOOM_INLINE static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
    HEXLOOM_INLINE static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
    HEXLOOM_INLINE static Floats sqrt(Floats a) { return _mm256_sqrt_ps(a); }
    HEXLOOM_INLINE static I32 round(Floats a) { return bits_as<I32>(_mm256_cvtps_epi32(a)); }

    HEXLOOM_INLINE static U32 load_u8(const void* from) {
        return bits_as<U32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read_as<int64_t>(from))));
    }
    HEXLOOM_INLINE static U32 load_u16(const void* from) {
        return bits_as<U32>(_mm256_cvtepu16_epi32(read_as<__m128i>(from)));
    }
    HEXLOOM_INLINE static void store_i8(void* to, I32 a) {
        const __m128i halves =
            _mm_packs_epi32(_mm256_castsi256_si128(raw(a)), _mm256_extracti128_si256(raw(a), 1));
        write_as(to, _mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
    }
    HEXLOOM_INLINE static Floats load_half(const void* from) {
        return _mm256_cvtph_ps(read_as<__m128i>(from));
    }
    HEXLOOM_INLINE static void store_half(void* to, Floats a) {
        write_as(to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
    }

    HEXLOOM_INLINE static Floats load_first(const float* from, uint32_t count) {
        return _mm256_maskload_ps(from, raw(lane_numbers() < static_cast<int32_t>(count)));
    }

    HEXLOOM_INLINE static U32 lookup(const uint8_t* table, U32 indices) {
        const __m256i both = _mm256_broadcastsi128_si256(read_as<__m128i>(table));
        return bits_as<U32>(_mm256_shuffle_epi8(both, raw(indices)));
    }
};

} // namespace hexloom::HEXLOOM_ISA
