#pragma once

// Lookups in tables of 16-bit entries, and the two shuffles that unpack what they find. Where
// vectors are wide enough, a table is read whole, by permutes. Elsewhere the scalar unit does it,
// which is twice as fast as a gather on an Ice Lake Xeon.

#include "device/simd/halfwords.h"

namespace hexloom::HEXLOOM_ISA {

/// Each lane gets the low half of `a`, and above it the low half of `b`.
template <class Word> HEXLOOM_INLINE Word low_halves(Word a, Word b) {
    return (a & 0xFFFFU) | b << 16;
}
template <class Word> HEXLOOM_INLINE Word high_halves(Word a, Word b) {
    return a >> 16 | (b & 0xFFFF0000U);
}

#ifdef __HVX__
HEXLOOM_INLINE U32 low_halves(U32 a, U32 b) { return swap_runs<2>(a, b).first; }
HEXLOOM_INLINE U32 high_halves(U32 a, U32 b) { return swap_runs<2>(a, b).second; }
#endif

HEXLOOM_INLINE void translate_by_lane(const uint16_t* table, U32* vectors, size_t count) {
    auto* halves = reinterpret_cast<uint16_t*>(vectors);
#ifdef __x86_64__
    // Fewer loads and stores, which bound this loop: measured, it takes a third less on Zen 3.
    using Eight = uint16_t __attribute__((vector_size(16)));
#pragma GCC unroll 4
    for (size_t at = 0; at < count * lanes * 2; at += 8) {
        Eight found{};
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            auto two = read_as<uint32_t>(halves + at + 2 * i);
            __asm__("" : "+r"(two)); // or it is read as two halves again
            found[2 * i] = table[two & 0xFFFFU];
            found[2 * i + 1] = table[two >> 16];
        });
        write_as(halves + at, found);
    }
#else
#pragma GCC unroll 16
    for (size_t at = 0; at < count * lanes * 2; ++at) {
        halves[at] = table[halves[at]];
    }
#endif
}

/// Replaces each 16-bit lane of `count` vectors, an even number, by that entry of the table.
template <uint32_t Entries>
__attribute__((noinline)) void translate(const uint16_t* table, U32* vectors, size_t count) {
#if defined(__HVX__)
    // vlut16 takes 128 indices as bytes, and finds those that are among 16 entries. A vector holds
    // 64 entries, the second half between the first.
    for (size_t at = 0; at < count; at += 2) {
        const HVX_Vector first = raw(vectors[at]);
        const HVX_Vector second = raw(vectors[at + 1]);
        const HVX_Vector bytes = Q6_Vb_vshuffe_VbVb(second, first);
#pragma nounroll
        for (uint32_t page = 0; page < Entries; page += 256) {
            HVX_VectorPair found = Q6_W_vcombine_VV(Q6_V_vzero(), Q6_V_vzero());
            unrolled<4>([&](int quarter) HEXLOOM_LAMBDA {
                const HVX_Vector some =
                    Q6_Vh_vshuff_Vh(raw(read_as<U32>(table + page + quarter * 64)));
                unrolled<4>([&](int i) HEXLOOM_LAMBDA {
                    found = Q6_Wh_vlut16or_WhVbVhR(found, bytes, some, quarter * 4 + i);
                });
            });
            // Each page overwrites the lanes whose index is in it or beyond it.
            const HVX_Vector start = Q6_Vh_vsplat_R(static_cast<int>(page));
            const auto keep = [&](U32& to, HVX_Vector index, HVX_Vector entry) HEXLOOM_LAMBDA {
                to = bits_as<U32>(Entries == 256 ? entry
                                                 : Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VhVh(start, index),
                                                                 raw(to), entry));
            };
            keep(vectors[at], first, Q6_V_lo_W(found));
            keep(vectors[at + 1], second, Q6_V_hi_W(found));
        }
    }
#elif defined(__AVX512BW__) && !defined(HEXLOOM_SCRATCHPAD)
    if constexpr (Entries > 1024) {
        translate_by_lane(table, vectors, count);
        return;
    }
    for (size_t at = 0; at < count; ++at) {
        const __m512i index = raw(vectors[at]);
        __m512i found[Entries / 64];
        unrolled<Entries / 64>([&](size_t i) HEXLOOM_LAMBDA {
            found[i] = _mm512_permutex2var_epi16(read_as<__m512i>(table + i * 64), index,
                                                 read_as<__m512i>(table + i * 64 + 32));
        });
        unrolled<__builtin_ctz(Entries / 64)>([&](int level) HEXLOOM_LAMBDA {
            const __m512i upper = _mm512_srai_epi16(_mm512_slli_epi16(index, 9 - level), 15);
            unrolled<Entries / 128>([&](int i) HEXLOOM_LAMBDA {
                if (i < int{Entries / 128} >> level) {
                    found[i] =
                        _mm512_ternarylogic_epi32(upper, found[2 * i + 1], found[2 * i], 0xCA);
                }
            });
        });
        vectors[at] = bits_as<U32>(found[0]);
    }
#else
    translate_by_lane(table, vectors, count);
#endif
}

} // namespace hexloom::HEXLOOM_ISA
