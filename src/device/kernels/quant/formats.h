#pragma once

// Each quantised type says how to get at its numbers, and nothing else. All of them mean
//
//   weight = d * scale(sub-block) * (quant - zero) + m * minimum(sub-block)
//
// where d and m belong to the block, and only blocks of 256 have scales and minimums (else 1).
// A `Block` gives word(i), half(i) and byte() of either one plain block, as scalars, or of a vector
// of rows in a tile. `quants` gives columns 4 * plane to 4 * plane + 3, as a byte each.
// `scales` and `minimums`, where a type has them, give those of sub-blocks 4 * g to 4 * g + 3 so.
//
// Where a type keeps its fields is said only here. A kernel that needs a cheaper way to them brings
// its own kind of word (hvx_gemv/planes.h), or asks for their offsets (block_pair.h).

#include "batch/types.h"
#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA::quant {

/// Where word(i) and half(i) lie in a plain block. In a tile, weight_tiles.h says.
HEXLOOM_INLINE constexpr int word_offset(Type type, int i) {
    return static_cast<int>(info(type).head) + 4 * i;
}
HEXLOOM_INLINE constexpr int half_offset(Type type, int i) {
    return (info(type).head > 0 ? 0 : static_cast<int>(info(type).words()) * 4) + 2 * i;
}

/// Bits shift to shift + Bits - 1 of every byte, moved to start at bit `To`.
template <int Bits, int To = 0, class Word> HEXLOOM_INLINE Word in_bytes(Word word, int shift) {
    if constexpr (Isa::shifts_bytes && To == 0 && sizeof(Word) == vector_bytes) {
        if (shift + Bits == 8) {
            return bits_as<Word>(bits_as<U8>(word) >> (8 - Bits));
        }
    }
    const Word moved = shift >= To ? word >> (shift - To) : word << (To - shift);
    return moved & (((1U << Bits) - 1) << To) * 0x01010101U;
}

template <class Word> HEXLOOM_INLINE Word field(Word word, int shift, int bits) {
    return word >> shift & ((1U << bits) - 1);
}

HEXLOOM_INLINE U32 times(U32 small, uint32_t factor) { return Isa::times(small, factor); }
HEXLOOM_INLINE uint32_t times(uint32_t small, uint32_t factor) { return small * factor; }

/// Four neighbouring bits, one to a byte, at bit `To`.
template <int To, class Word> HEXLOOM_INLINE Word spread_bits(Word word, int shift) {
    return in_bytes<1>(times(field(word, shift, 4), 0x00204081U), 0) << To;
}

/// Four neighbouring pairs of bits, one to a byte.
template <class Word> HEXLOOM_INLINE Word spread_crumbs(Word word, int shift) {
    const Word four = field(word, shift, 8);
    const Word halves = four | four << 12;
    return in_bytes<2>(halves | halves << 6, 0);
}

struct Table {
    uint8_t at[16];

    template <class Entry> consteval explicit Table(Entry entry) : at{} {
        for (int i = 0; i < 16; ++i) {
            at[i] = static_cast<uint8_t>(entry(i));
        }
    }
};

HEXLOOM_INLINE U32 lookup(const uint8_t* table, U32 indices) { return Isa::lookup(table, indices); }

HEXLOOM_INLINE uint32_t lookup(const uint8_t* table, uint32_t indices) {
    uint32_t result = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        result |= uint32_t{table[indices >> shift & 0xF]} << shift;
    }
    return result;
}

/// 32 nibbles in four words: the first 16 in the low halves of the bytes.
HEXLOOM_INLINE constexpr int nibble_byte(int column) { return column % 16; }
HEXLOOM_INLINE constexpr int nibble_shift(int column) { return column / 16 * 4; }

template <class Block> HEXLOOM_INLINE auto nibbles(const Block& block, int first_word, int plane) {
    return in_bytes<4>(block.word(first_word + nibble_byte(4 * plane) / 4),
                       nibble_shift(4 * plane));
}

template <Type T, int Largest, int Zero, bool HasMinimum = false, int SubBlock = 32> struct Format {
    static constexpr Type type = T;
    static constexpr int block = info(T).block;
    static constexpr int largest = Largest;
    static constexpr int zero = Zero;
    static constexpr bool has_minimum = HasMinimum;
    static constexpr int sub_block = SubBlock;
    static constexpr bool super = block == 256;
    /// `scale` is unsigned; this much comes off it.
    static constexpr int scale_zero = 0;
    static constexpr int d_half = 0;
    static constexpr int m_half = 1;

    /// The order in which to visit sub-blocks: those that share words go together.
    static constexpr int sub_block_at(int turn) {
        return SubBlock == 32 ? turn
                              : turn / 8 * 8 + turn / 4 % 2 + turn % 2 * 4 + turn / 2 % 2 * 2;
    }

    HEXLOOM_INLINE static auto d(const auto& b) { return b.half(d_half); }
    HEXLOOM_INLINE static auto m(const auto& b) { return super ? -b.half(m_half) : b.half(m_half); }
};

struct Q8_0 : Format<Type::Q8_0, 255, 128> {
    static constexpr int quants_word = 0;
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return b.word(quants_word + p) ^ 0x80808080U;
    }
};

/// A type with no zero has a minimum.
///
///   [d][m, if it has one][32 fifth bits, if it has them][16 bytes of two nibbles]
template <Type T, int Largest, int Zero> struct Linear : Format<T, Largest, Zero, Zero == 0> {
    static constexpr bool has_fifth_bits = Largest > 15;
    static constexpr int fifth_bits_word = 0;
    static constexpr int quants_word = has_fifth_bits ? 1 : 0;

    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        if constexpr (has_fifth_bits) {
            return nibbles(b, quants_word, p) | spread_bits<4>(b.word(fifth_bits_word), 4 * p);
        } else {
            return nibbles(b, quants_word, p);
        }
    }
};
struct Q4_0 : Linear<Type::Q4_0, 15, 8> {};
struct Q4_1 : Linear<Type::Q4_1, 15, 0> {};
struct Q5_0 : Linear<Type::Q5_0, 31, 16> {};
struct Q5_1 : Linear<Type::Q5_1, 31, 0> {};

/// The non-linear levels of both IQ4 types, plus 128.
inline constexpr uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                           129, 141, 153, 166, 181, 197, 217, 241};

template <Type T, int QuantsWord> struct NonLinear : Format<T, 255, 128> {
    static constexpr int quants_word = QuantsWord;

    HEXLOOM_INLINE static auto codes(const auto& b, int p) {
        return nibbles(b, quants_word + p / 8 * 4, p % 8);
    }
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return lookup(iq4_levels, codes(b, p));
    }
    /// The same less 128, for no more work.
    HEXLOOM_INLINE static auto signed_quants(const auto& b, int p) {
        static constexpr Table levels([](int code) { return iq4_levels[code] ^ 0x80; });
        return lookup(levels.at, codes(b, p));
    }
};
struct IQ4_NL : NonLinear<Type::IQ4_NL, 0> {};

struct MXFP4 : Format<Type::MXFP4, 24, 12> {
    /// Twice the values of E2M1, plus 12.
    static constexpr uint8_t levels[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                           12, 11, 10, 9,  8,  6,  4,  0};
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return lookup(levels, nibbles(b, 0, p));
    }
    HEXLOOM_INLINE static auto signed_quants(const auto& b, int p) {
        static constexpr Table centred([](int code) { return levels[code] - zero; });
        return lookup(centred.at, nibbles(b, 0, p));
    }
    /// 2^(byte - 128), which is subnormal for the two smallest.
    HEXLOOM_INLINE static auto d(const auto& b) {
        const auto exponent = b.byte();
        return b.as_float(exponent < 2U ? (exponent + 1U) << 21 : (exponent - 1U) << 23);
    }
};

struct Q1_0 : Format<Type::Q1_0, 2, 1> {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return spread_bits<1>(b.word(p / 8), p % 8 * 4);
    }
};

struct Q2_0 : Format<Type::Q2_0, 3, 1> {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return spread_crumbs(b.word(p / 4), p % 4 * 8);
    }
};

/// 256 two-bit numbers in 16 words: each 32 bytes hold 128, in four layers.
template <int To = 0> HEXLOOM_INLINE auto crumbs(const auto& b, int first_word, int p) {
    return in_bytes<2, To>(b.word(first_word + p / 32 * 8 + p % 8), p / 8 % 4 * 2);
}

struct Q2_K : Format<Type::Q2_K, 3, 0, true, 16> {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) { return crumbs(b, 4, p); }
    HEXLOOM_INLINE static auto scale(const auto& b, int s) {
        return field(b.word(s / 4), s % 4 * 8, 4);
    }
    HEXLOOM_INLINE static auto minimum(const auto& b, int s) {
        return field(b.word(s / 4), s % 4 * 8 + 4, 4);
    }
    HEXLOOM_INLINE static auto scales(const auto& b, int g) { return in_bytes<4>(b.word(g), 0); }
    HEXLOOM_INLINE static auto minimums(const auto& b, int g) { return in_bytes<4>(b.word(g), 4); }
};

struct Q3_K : Format<Type::Q3_K, 7, 4, false, 16> {
    static constexpr int scale_zero = 32;
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return crumbs(b, 8, p) | in_bytes<1, 2>(b.word(p % 8), p / 8);
    }
    HEXLOOM_INLINE static auto scales(const auto& b, int g) {
        return in_bytes<4>(b.word(24 + g % 2), g / 2 * 4) | in_bytes<2, 4>(b.word(26), g * 2);
    }
    HEXLOOM_INLINE static auto scale(const auto& b, int s) {
        return field(scales(b, s / 4), s % 4 * 8, 8);
    }
};

/// Eight scales and eight minimums of six bits, in three words.
struct SixBitScales {
    HEXLOOM_INLINE static auto unpack(const auto& b, int which, int g) {
        return g == 0 ? in_bytes<6>(b.word(which), 0)
                      : in_bytes<4>(b.word(2), which * 4) | in_bytes<2, 4>(b.word(which), 6);
    }
    HEXLOOM_INLINE static auto scales(const auto& b, int g) { return unpack(b, 0, g); }
    HEXLOOM_INLINE static auto minimums(const auto& b, int g) { return unpack(b, 1, g); }
    HEXLOOM_INLINE static auto scale(const auto& b, int s) {
        return field(scales(b, s / 4), s % 4 * 8, 8);
    }
    HEXLOOM_INLINE static auto minimum(const auto& b, int s) {
        return field(minimums(b, s / 4), s % 4 * 8, 8);
    }
    HEXLOOM_INLINE static auto low_bits(const auto& b, int first_word, int p) {
        return in_bytes<4>(b.word(first_word + p / 16 * 8 + p % 8), p / 8 % 2 * 4);
    }
};

struct Q4_K : Format<Type::Q4_K, 15, 0, true>, SixBitScales {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) { return low_bits(b, 3, p); }
};

struct Q5_K : Format<Type::Q5_K, 31, 0, true>, SixBitScales {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return low_bits(b, 11, p) | in_bytes<1, 4>(b.word(3 + p % 8), p / 8);
    }
};

struct Q6_K : Format<Type::Q6_K, 63, 32, false, 16> {
    static constexpr int scale_zero = 128;
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return in_bytes<4>(b.word(p / 32 * 16 + p % 16), p / 16 % 2 * 4) | crumbs<4>(b, 32, p);
    }
    HEXLOOM_INLINE static auto scales(const auto& b, int g) { return b.word(48 + g) ^ 0x80808080U; }
    HEXLOOM_INLINE static auto scale(const auto& b, int s) {
        return field(scales(b, s / 4), s % 4 * 8, 8);
    }
};

struct IQ4_XS : NonLinear<Type::IQ4_XS, 1> {
    static constexpr int scale_zero = 32;
    HEXLOOM_INLINE static auto scale(const auto& b, int s) {
        return field(b.word(0), s * 4, 4) | field(b.half_bits(1), s * 2, 2) << 4;
    }
};

template <class... Formats> struct List {
    /// Calls use(Format{}) with the format of a quantised type.
    template <class Use> HEXLOOM_INLINE static void with(Type type, const Use& use) {
        static_cast<void>(((type == Formats::type && (use(Formats{}), true)) || ...));
    }
};

using All = List<Q4_K, Q6_K, Q4_0, Q8_0, Q5_K, Q5_0, Q4_1, Q5_1, IQ4_NL, MXFP4, Q1_0, Q2_0, Q2_K,
                 Q3_K, IQ4_XS>;
/// Those of a KV cache, which are also written. Each names the words that hold its quants.
using CacheFormats = List<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL>;

} // namespace hexloom::HEXLOOM_ISA::quant
