#pragma once

// Lookups in tables of 16-bit entries, and the shuffles that unpack what they find. Where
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

/// Each half has a byte, and gets it again seven bits up. Its bit 7 is left undefined.
template <class Word> HEXLOOM_INLINE Word repeated_7_up(Word bytes) {
#ifdef HEXLOOM_NEON
    if constexpr (sizeof(Word) == vector_bytes) {
        const auto halves = bits_as<uint16x8_t>(bytes);
        return bits_as<U32>(vsliq_n_u16(halves, halves, 7));
    }
#endif
    return bytes | bytes << 7;
}

/// The bits `OfA` of `a` and `OfB` of `b`. Any others are left undefined.
template <uint32_t OfA, uint32_t OfB, class Word> HEXLOOM_INLINE Word merged(Word a, Word b) {
#ifdef HEXLOOM_NEON
    if constexpr (sizeof(Word) == vector_bytes) { // clang would narrow the masks, and take three
        __asm__("bit %0.16b, %1.16b, %2.16b" : "+w"(a) : "w"(b), "w"(U32{} + OfB));
        return a;
    }
#endif
    return (a & OfA) | (b & OfB);
}

#ifdef HEXLOOM_NEON
HEXLOOM_INLINE U32 low_halves(U32 a, U32 b) {
    return bits_as<U32>(vtrn1q_u16(bits_as<uint16x8_t>(a), bits_as<uint16x8_t>(b)));
}
HEXLOOM_INLINE U32 high_halves(U32 a, U32 b) {
    return bits_as<U32>(vtrn2q_u16(bits_as<uint16x8_t>(a), bits_as<uint16x8_t>(b)));
}

/// Each lane gets these of its own four bytes. `no_byte` gives zero.
inline constexpr uint32_t no_byte = 16;
HEXLOOM_INLINE U32 pick_bytes(U32 a, uint32_t first, uint32_t second, uint32_t third,
                              uint32_t fourth) {
    const U32 picks =
        U32{0, 4, 8, 12} * 0x01010101U + (first | second << 8 | third << 16 | fourth << 24);
    return bits_as<U32>(vqtbl1q_u8(bits_as<uint8x16_t>(a), bits_as<uint8x16_t>(picks)));
}
#endif

#ifdef __HVX__
HEXLOOM_INLINE U32 low_halves(U32 a, U32 b) { return swap_runs<2>(a, b).first; }
HEXLOOM_INLINE U32 high_halves(U32 a, U32 b) { return swap_runs<2>(a, b).second; }

/// As Isa::lookup, whatever the high nibbles hold.
HEXLOOM_INLINE U32 lookup_low_nibbles(const uint8_t* table, U32 bytes) {
    U32 entries{}; // five bits choose among the low bytes of 32 halves
    unrolled<16>(
        [&](int i) HEXLOOM_LAMBDA { entries[i] = table[i % 8 * 2] | table[i % 8 * 2 + 1] << 16; });
    return words_of(Q6_Vb_vlut32_VbVbR_nomatch(raw(bytes), raw(entries), 0));
}
#endif

#ifdef HEXLOOM_NEON
/// A lane of a vector in memory. Two lanes share a load, since loads bound a lookup.
HEXLOOM_INLINE uint32_t lane_at(const void* vector, size_t lane) {
    auto two = read_as<uint64_t>(static_cast<const uint8_t*>(vector) + lane / 2 * 8);
    __asm__("" : "+r"(two)); // or each field is read by itself
    return static_cast<uint32_t>(two >> lane % 2 * 32);
}

/// Stores the entries for the two halves of each indices(lane), with no use of the vector units.
template <class Indices>
HEXLOOM_INLINE void translate_lanes(const uint16_t* table, U32& to, const Indices& indices) {
    uint32_t found[lanes];
    unrolled<lanes>([&](int i) HEXLOOM_LAMBDA {
        size_t high = indices(i) >> 16;
        __asm__("" : "+r"(high)); // or doubling it takes an instruction
        found[i] = table[indices(i) & 0xFFFFU] | uint32_t{table[high]} << 16;
        __asm__("" : "+r"(found[i])); // or a vector is built lane by lane
    });
    auto* words = reinterpret_cast<uint32_t*>(&to);
    __asm__("" : "+r"(words)); // or the offsets are too large to store pairs
    unrolled<lanes>([&](int i) HEXLOOM_LAMBDA { words[i] = found[i]; });
}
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

/// Replaces each 16-bit lane of `count` vectors by that entry of the table.
template <uint32_t Entries>
__attribute__((noinline)) void translate(const uint16_t* table, U32* vectors, size_t count) {
#if defined(__AVX512BW__) && !defined(HEXLOOM_SCRATCHPAD)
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
