#pragma once

// The types whose numbers take too much work to decode inside a product: those with a codebook, the
// ternary ones and NVFP4. A matmul expands their tiles into a panel of bytes, so they share a few
// micro-kernels; only the NPU's and Arm's GEMVs take the planes as they come. As in formats.h, `b`
// is one plain block or a vector of rows in a tile. The NPU reads a codebook's tiles by
// codebook_step.h.
//
// Each type gives, for run r of 16 columns, four planes of quants and a scale:
//
//   weight = d * scale(r) * (quant - Shape::zero)

#include "batch/codebook.h"
#include "device/kernels/quant/formats.h"
#include "device/simd/table_lookup.h"

namespace hexloom::HEXLOOM_ISA::quant {

/// All that a micro-kernel knows of a panel. The type only stands for a block of 256.
template <int Largest, int SubBlock>
using PanelShape = Format<Type::TQ2_0, Largest, (Largest + 1) / 2, false, SubBlock>;

template <class Word> struct Planes {
    Word at[4];
};

template <class Word> HEXLOOM_INLINE Word moved(Word word, int from, int to) {
    return from >= to ? word >> (from - to) : word << (to - from);
}

/// Of the nibble at `shift` in each byte.
template <class Word>
HEXLOOM_INLINE Word lookup_nibbles(const uint8_t* table, Word bytes, int shift = 0) {
#ifdef __HVX__
    if constexpr (sizeof(Word) == vector_bytes) {
        return lookup_low_nibbles(table, bytes >> shift);
    }
#endif
    return lookup(table, in_bytes<4>(bytes, shift));
}

/// Two fields of `bits` bits that are `step` apart, at bit `to` of each half.
template <class Word>
HEXLOOM_INLINE Word in_halves(Word word, int first, int step, int bits, int to = 0) {
    const uint32_t mask = ((1U << bits) - 1) << to;
#ifdef HEXLOOM_NEON
    if constexpr (sizeof(Word) == vector_bytes) { // whose halves can each have their own shift
        const int second = first + step;
        const int from = first % 16 + step + bits <= 16 ? first / 16 * 16 : first / 8 * 8;
        const int at = second + bits - from <= 16 ? from : second / 8 * 8;
        const Word both = pick_bytes(word, from / 8, from / 8 + 1, at / 8, at / 8 + 1);
        const U32 shifts = U32{} + (((to - first + from) & 0xFF) | (to - second + at) << 16);
        return bits_as<U32>(vshlq_u16(bits_as<uint16x8_t>(both), bits_as<int16x8_t>(shifts))) &
               mask * 0x10001U;
    }
#endif
    return (moved(word, first, to) & mask) | (moved(word, first + step, to + 16) & mask << 16);
}

HEXLOOM_INLINE F32 float_of_half(U32 bits) {
    const auto halves = __builtin_convertvector(bits, LaneU16);
    return load_half(&halves);
}
HEXLOOM_INLINE float float_of_half(uint32_t bits) {
    const LaneU16 halves = LaneU16{} + static_cast<uint16_t>(bits);
    return first_lane(load_half(&halves));
}

/// Where some bits lie in a block.
struct BitField {
    int word;
    int first;
    int bits;
};

/// A run has two groups of eight columns, one in each half of a word. The type gives their
/// `indices` (for entries of four columns, two words: the groups' first entries, then their
/// second), their `signs` as a byte in each half, and the `scale_field` of the run.
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): it has only static members
template <Type T, int Largest, int SubBlock, class Self> struct Coded {
    static constexpr Type type = T;
    using Shape = PanelShape<Largest, SubBlock>;
    static constexpr Levels levels = levels_of(T);
    /// Words of indices, and then of entries, in a run.
    static constexpr int words = 8 / levels.columns;

    template <int Zero>
    static constexpr Table table{[](int nibble) { return levels.of_nibble(nibble) + Zero; }};

    HEXLOOM_INLINE static auto d(const auto& b) { return b.half(0) * levels.unit; }
    HEXLOOM_INLINE static auto scale(const auto& b, int r) {
        const BitField at = Self::scale_field(r);
        return field(b.word(at.word), at.first, at.bits) << 1 | 1U;
    }

    /// A product of signed bytes may ask for another zero.
    template <int Zero = Shape::zero, class Word>
    HEXLOOM_INLINE static Planes<Word> planes(const auto& b, int r, const Word* entries) {
        // Nibble n of a half is to hold a code and its sign: of column 0, 4, 1, 5 in `front`, and
        // of two columns on in `back`.
        const Word signs = repeated_7_up<Word>(Self::signs(b, r));
        Word front;
        Word back;
        if constexpr (words == 1) {
            front = merged<0x33333333U, 0x44444444U>(entries[0], signs << 2);
            back = merged<0x33333333U, 0x44444444U>(entries[0] >> 2, signs);
        } else {
            front = merged<0x0F0F0F0FU, 0xF0F0F0F0U>(entries[0], entries[1] << 4);
            back = merged<0x0F0F0F0FU, 0xF0F0F0F0U>(entries[0] >> 4, entries[1]);
            front = merged<~0U, 0x88888888U>(front, signs << 3);
            back = merged<~0U, 0x88888888U>(back, signs << 1);
        }
        const auto quants = [](Word nibbles, int shift) HEXLOOM_LAMBDA {
            // With codes of two bits no byte has its top bit.
            const bool as_they_are = words == 1 && Isa::lookup_ignores_bits_4_to_6;
            return as_they_are ? lookup(table<Zero>.at, nibbles >> shift)
                               : lookup_nibbles(table<Zero>.at, nibbles, shift);
        };
        const Word first = low_halves(front, back);
        const Word second = high_halves(front, back);
        return {{quants(first, 0), quants(first, 4), quants(second, 0), quants(second, 4)}};
    }
};

/// Seven sign bits in each half; the eighth makes the number of negative weights even.
template <class Word> HEXLOOM_INLINE Word with_parity(Word seven) {
#ifdef HEXLOOM_NEON
    if constexpr (sizeof(Word) == vector_bytes) {
        const auto bytes = bits_as<uint8x16_t>(seven);
        return bits_as<U32>(vsliq_n_u8(bytes, vcntq_u8(bytes), 7));
    }
#endif
    static constexpr uint8_t odd[16] = {0,   128, 128, 0,   128, 0,   0,   128,
                                        128, 0,   0,   128, 0,   128, 128, 0};
    return seven | lookup(odd, (seven ^ seven >> 4) & 0x000F000FU);
}

/// The two of a word's four bytes that belong to a run.
template <class Word> HEXLOOM_INLINE Word two_bytes(Word word, int r) {
#ifdef HEXLOOM_NEON
    if constexpr (sizeof(Word) == vector_bytes) {
        return pick_bytes(word, r % 2 * 2, no_byte, r % 2 * 2 + 1, no_byte);
    }
#endif
    return in_halves(word, r % 2 * 16, 8, 8);
}

HEXLOOM_INLINE BitField nibble_at(int first_word, int i) {
    return {first_word + i / 8, i % 8 * 4, 4};
}

struct IQ1_S : Coded<Type::IQ1_S, 31, 32, IQ1_S> {
    /// For each 32 columns, 16 bits: four times three high bits of an index, a scale and a sign.
    HEXLOOM_INLINE static auto rest(const auto& b, int r) { return b.word(8 + r / 4); }
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int /*word*/) {
        return two_bytes(b.word(r / 2), r) |
               in_halves(rest(b, r), r / 2 % 2 * 16 + r % 2 * 6, 3, 3, 8);
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        return (0U - field(rest(b, r), r / 2 % 2 * 16 + 15, 1)) & 0x00FF00FFU;
    }
    HEXLOOM_INLINE static BitField scale_field(int r) {
        return {8 + r / 4, r / 2 % 2 * 16 + 12, 3};
    }
};

struct IQ1_M : Coded<Type::IQ1_M, 31, 16, IQ1_M> {
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int /*word*/) {
        return two_bytes(b.word(r / 2), r) | in_halves(b.word(8 + r / 4), r % 4 * 8, 4, 3, 8);
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        const auto set = in_halves(b.word(8 + r / 4), r % 4 * 8 + 3, 4, 1);
        return (set << 8) - set;
    }
    HEXLOOM_INLINE static BitField scale_field(int r) {
        return {12 + r / 8, r / 4 % 2 * 16 + r % 4 * 3, 3};
    }
    /// Its bits are the top nibbles of the four halfwords of scales.
    HEXLOOM_INLINE static auto d_bits(const auto& b) {
        const auto byte = [&](int i) HEXLOOM_LAMBDA {
            return field(b.word(12 + i), 12, 4) | field(b.word(12 + i), 28, 4) << 4;
        };
        return byte(0) | byte(1) << 8;
    }
    HEXLOOM_INLINE static auto d(const auto& b) { return float_of_half(d_bits(b)) * levels.unit; }
};

struct IQ2_XXS : Coded<Type::IQ2_XXS, 127, 32, IQ2_XXS> {
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int /*word*/) {
        return two_bytes(b.word(r / 2 * 2), r);
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        return with_parity(in_halves(b.word(r | 1), r % 2 * 14, 7, 7));
    }
    HEXLOOM_INLINE static BitField scale_field(int r) { return {r | 1, 28, 4}; }
};

struct IQ2_XS : Coded<Type::IQ2_XS, 127, 16, IQ2_XS> {
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int /*word*/) {
        return b.word(r) & 0x01FF01FFU;
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        return with_parity(b.word(r) >> 9 & 0x007F007FU);
    }
    HEXLOOM_INLINE static BitField scale_field(int r) { return nibble_at(16, r); }
};

struct IQ2_S : Coded<Type::IQ2_S, 127, 16, IQ2_S> {
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int /*word*/) {
        return two_bytes(b.word(r / 2), r) | in_halves(b.word(16 + r / 8), r % 8 * 4, 2, 2, 8);
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        return two_bytes(b.word(8 + r / 2), r);
    }
    HEXLOOM_INLINE static BitField scale_field(int r) { return nibble_at(18, r); }
};

struct IQ3_XXS : Coded<Type::IQ3_XXS, 127, 32, IQ3_XXS> {
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int word) {
        return b.word(r) >> word * 8 & 0x00FF00FFU;
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        return with_parity(in_halves(b.word(16 + r / 2), r % 2 * 14, 7, 7));
    }
    HEXLOOM_INLINE static BitField scale_field(int r) { return {16 + r / 2, 28, 4}; }
};

struct IQ3_S : Coded<Type::IQ3_S, 31, 32, IQ3_S> {
    HEXLOOM_INLINE static auto indices(const auto& b, int r, int word) {
        return (b.word(r) >> word * 8 & 0x00FF00FFU) |
               in_halves(b.word(16 + r / 8), r % 8 * 4 + word, 2, 1, 8);
    }
    HEXLOOM_INLINE static auto signs(const auto& b, int r) {
        return two_bytes(b.word(18 + r / 2), r);
    }
    HEXLOOM_INLINE static BitField scale_field(int r) { return nibble_at(26, r / 2); }
};

/// A type without a codebook gives `quants` for one plane at a time.
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): it has only static members
template <Type T, class PanelFormat, class Self> struct Uncoded {
    static constexpr Type type = T;
    using Shape = PanelFormat;
    static constexpr int words = 0;

    template <int Zero = Shape::zero, class Word>
    HEXLOOM_INLINE static Planes<Word> planes(const auto& b, int r, const Word* /*entries*/) {
        static_assert(Zero == Shape::zero);
        return {{Self::quants(b, 4 * r), Self::quants(b, 4 * r + 1), Self::quants(b, 4 * r + 2),
                 Self::quants(b, 4 * r + 3)}};
    }
};

// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): it has only static members
template <Type T, class Self> struct Ternary : Uncoded<T, Format<Type::TQ2_0, 3, 1>, Self> {
    HEXLOOM_INLINE static auto d(const auto& b) { return b.half(0); }
    HEXLOOM_INLINE static auto scale(const auto& b, int /*r*/) {
        return decltype(b.word(0)){} + 1U;
    }
};

struct TQ2_0 : Ternary<Type::TQ2_0, TQ2_0> {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) { return crumbs(b, 0, p); }
};

/// Five digits of base three in a byte, as a fraction of 256. Runs of 32, 16 and 4 bytes give all
/// their first digits, then their second, and so on.
struct TQ1_0 : Ternary<Type::TQ1_0, TQ1_0> {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        const int word = p < 40 ? p % 8 : (p < 60 ? 8 + p % 4 : 12);
        const int digit = p < 40 ? p / 8 : (p < 60 ? (p - 40) / 4 : p - 60);
        constexpr uint32_t powers[] = {1, 3, 9, 27, 81};
#ifdef HEXLOOM_NEON
        if constexpr (sizeof(b.word(0)) == vector_bytes) { // the top two bits of 3/4 of a fraction
            const auto fraction = bits_as<U8>(b.word(word)) * static_cast<uint8_t>(powers[digit]);
            return bits_as<U32>(vhaddq_u8(fraction, fraction >> 1) >> 6);
        }
#endif
        const auto leading = [&](auto bytes) HEXLOOM_LAMBDA {
            const auto fraction = times_halves(bytes & 0x00FF00FFU, powers[digit]) & 0x00FF00FFU;
            return times_halves(fraction, 3);
        };
        return (leading(b.word(word)) >> 8 & 0x00030003U) |
               (leading(b.word(word) >> 8) & 0x03000300U);
    }

private:
    /// No product leaves its half.
    HEXLOOM_INLINE static uint32_t times_halves(uint32_t a, uint32_t factor) { return a * factor; }
    HEXLOOM_INLINE static U32 times_halves(U32 a, uint32_t factor) {
        return bits_as<U32>(bits_as<U16>(a) * static_cast<uint16_t>(factor));
    }
};

/// Its runs have a float each, `step`, in place of d and a scale.
struct NVFP4 : Uncoded<Type::NVFP4, Format<Type::NVFP4, 24, 12, false, 16>, NVFP4> {
    HEXLOOM_INLINE static auto quants(const auto& b, int p) {
        return lookup(MXFP4::levels, in_bytes<4>(b.word(1 + p / 4 * 2 + p % 2), p / 2 % 2 * 4));
    }
    /// Half of an unsigned E4M3, since the levels are doubled. ggml takes its NaN for zero.
    HEXLOOM_INLINE static auto step(const auto& b, int r) {
        using Word = decltype(b.word(0));
#ifdef HEXLOOM_NEON
        if constexpr (sizeof(Word) ==
                      vector_bytes) { // seven bits up, it is a half, subnormal or not
            const auto bytes = bits_as<U8>(b.word(0));
            const U32 codes = bits_as<U32>(bytes & 0x7F & ~bits_as<U8>(bytes == 0x7F));
            return float_of_half(moved(codes, r * 8, 7) & 0x3F80U) * 0x1p7F;
        }
#endif
        const Word byte = field(b.word(0), r * 8, 8);
        const Word code = byte == 0x7FU ? Word{} : byte & 0x7FU;
        const auto normal = b.as_float((code << 20) + (119U << 23));
        return choose(code < 8U, small_float(code) * 0x1p-10F, normal);
    }

private:
    HEXLOOM_INLINE static float small_float(uint32_t a) { return static_cast<float>(a); }
    HEXLOOM_INLINE static F32 small_float(U32 a) { return to_float(bits_as<I32>(a)); }
    HEXLOOM_INLINE static float choose(bool first, float a, float b) { return first ? a : b; }
    HEXLOOM_INLINE static F32 choose(I32 first, F32 a, F32 b) { return select(first, a, b); }
};

using Expanded = List<IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M, IQ1_S, TQ1_0, TQ2_0, NVFP4>;

} // namespace hexloom::HEXLOOM_ISA::quant
