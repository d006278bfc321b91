#pragma once

// Two neighbouring blocks of a KV cache, as ggml lays them out, with a 16-bit lane for each of
// their 64 numbers. formats.h reads such a block by scalar loads, which stall in the NPU's
// scratchpad: counted, they are over a quarter of the packets of a token's attention.

#include "device/kernels/quant/formats.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA::quant {

template <class Q> struct BlockPair {
    static_assert(is_cache_block(Q::type));
    static constexpr int block_bytes = info(Q::type).bytes;

    U32 bytes;

    /// As halves, in each lane of their block.
    [[nodiscard]] HEXLOOM_INLINE U32 d() const { return spread_bytes<half_at<Q::d_half>>(bytes); }
    [[nodiscard]] HEXLOOM_INLINE U32 m() const { return spread_bytes<half_at<Q::m_half>>(bytes); }

    /// What d multiplies.
    [[nodiscard]] HEXLOOM_INLINE I16 levels() const {
        if constexpr (Q::type == Type::Q8_0) {
            return bits_as<I16>(spread_bytes<bytes_at>(bytes)) >> 8;
        } else {
            const auto both = bits_as<U16>(spread_bytes<nibbles_at>(bytes));
            const U16 shifts =
                vector_of<U16>([](int i) HEXLOOM_LAMBDA { return nibble_shift(i % Q::block); });
            U16 quants = both >> shifts & 15;
            if constexpr (Q::type == Type::IQ4_NL) {
                quants = bits_as<U16>(lookup(iq4_levels, words_of(quants))) & 0xFF;
            } else if constexpr (Q::has_fifth_bits) {
                const auto fifths = bits_as<U16>(spread_bytes<fifth_bits_at>(bytes));
                const U16 own = vector_of<U16>([](int i) HEXLOOM_LAMBDA { return 1 << i % 8; });
                quants = (fifths & own) != 0 ? quants + 16 : quants;
            }
            return bits_as<I16>(quants) - int16_t{Q::zero};
        }
    }

private:
    /// Byte i of a vector belongs to this column of its block, which starts at `block_of`.
    static constexpr int column_of(int i) { return i / 2 % Q::block; }
    static constexpr int block_of(int i) { return i / 2 / Q::block * block_bytes; }

    template <int Half> static constexpr int half_at(int i) {
        return block_of(i) + half_offset(Q::type, Half) + i % 2;
    }
    /// For the high byte of each lane, or else the low one: a byte from a word on.
    static constexpr int byte_at(int i, bool high, int word, int byte) {
        return (i % 2 != 0) == high ? block_of(i) + word_offset(Q::type, word) + byte : any_byte;
    }
    static constexpr int bytes_at(int i) { return byte_at(i, true, Q::quants_word, column_of(i)); }
    static constexpr int nibbles_at(int i) {
        return byte_at(i, false, Q::quants_word, nibble_byte(column_of(i)));
    }
    static constexpr int fifth_bits_at(int i) {
        return byte_at(i, false, Q::fifth_bits_word, column_of(i) / 8);
    }
};

} // namespace hexloom::HEXLOOM_ISA::quant
