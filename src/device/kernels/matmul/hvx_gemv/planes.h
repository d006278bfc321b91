#pragma once

// How the GEMV gets the bytes that it multiplies from a tile. formats.h says where each type keeps
// them, and is given Fields for its words. A packet has four slots but one shifter, and so a Field
// has its own, cheaper way to the same sums.

#include "device/kernels/matmul/micro_kernel.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {

/// Bits that stay where they lie in their bytes, and so are 2^excess times too large. A dot product
/// is linear, so one shift of its sum takes the place of a shift for each plane.
struct Field {
    U32 bytes;
    int excess = 0;

    static constexpr int terms = 1;
    [[nodiscard]] HEXLOOM_INLINE Field term(int /*number*/) const { return *this; }
    /// For an excess that is not negative.
    [[nodiscard]] HEXLOOM_INLINE U32 shifted() const { return bytes >> excess; }

    HEXLOOM_INLINE Field operator^(uint32_t flips) const { return {shifted() ^ flips}; }
    HEXLOOM_INLINE Field operator>>(int places) const { return {bytes, excess + places}; }
    HEXLOOM_INLINE Field operator<<(int places) const { return {bytes, excess - places}; }
    HEXLOOM_INLINE Field operator&(uint32_t mask) const {
        return {bytes & (excess >= 0 ? mask << excess : mask >> -excess), excess};
    }
};

/// The low and the high bits of a quant. Multiplying each costs less than joining them.
struct TwoFields {
    Field low;
    Field high;

    static constexpr int terms = 2;
    [[nodiscard]] HEXLOOM_INLINE Field term(int number) const { return number == 0 ? low : high; }
};

HEXLOOM_INLINE TwoFields operator|(Field low, Field high) { return {low, high}; }
/// With bits that are already in their place.
HEXLOOM_INLINE Field operator|(Field low, U32 high) { return {low.shifted() | high}; }

HEXLOOM_INLINE Field lookup(const uint8_t* table, Field indices) {
    return {Isa::lookup(table, indices.shifted())};
}

/// Gives byte i of each word `value` if the word's byte `byte` has the bit that is byte i of
/// `bits`. No such bit may be less than the value.
HEXLOOM_INLINE U32 where_set(U32 words, int byte, uint32_t bits, uint8_t value) {
    return words_of(lane_smaller(bits_as<U8>(repeat_byte(words, byte) & bits), U8{} + value));
}

// As in formats.h, for a `shift` that is a multiple of four, and of eight.
template <int To> HEXLOOM_INLINE auto spread_bits(Field word, int shift) {
    if constexpr (To == 4) {
        return where_set(word.bytes << (4 - shift % 8), shift / 8, 0x80402010U, 16);
    } else {
        return Field{where_set(word.bytes, shift / 8, 0x08040201U << shift % 8, 1), -To};
    }
}
HEXLOOM_INLINE Field spread_crumbs(Field word, int shift) {
    return {where_set(word.bytes, shift / 8, 0x40100401U, 1) |
            where_set(word.bytes, shift / 8, 0x80200802U, 2)};
}

/// A Block of formats.h: one of two tiles, whose scales share the instructions that convert them.
template <class Q> struct GemvTile {
    const uint8_t* both[2];
    int which;

    [[nodiscard]] HEXLOOM_INLINE U32 word(size_t i) const {
        return read_aligned<U32>(both[which] + plane_of(Q::type, i) * plane_bytes);
    }
    [[nodiscard]] HEXLOOM_INLINE Unrounded half(size_t i) const {
        return finite_half(halves(i), which != 0);
    }
    [[nodiscard]] HEXLOOM_INLINE U32 half_bits(size_t i) const {
        return halves(i) >> 16 * which & 0xFFFFU;
    }
    [[nodiscard]] HEXLOOM_INLINE U32 byte() const {
        return zip<2>(zip<1>(scales(0), scales(1)).first, U32{}).first >> 8 * which & 0xFFU;
    }
    HEXLOOM_INLINE static Unrounded as_float(U32 word) { return unrounded(from_bits(word)); }

private:
    [[nodiscard]] HEXLOOM_INLINE U32 scales(int tile) const {
        return read_aligned<U32>(both[tile] + TileBlock<Q>::scales_at);
    }
    [[nodiscard]] HEXLOOM_INLINE U32 halves(size_t i) const {
        const VectorPair zipped = zip<2>(scales(0), scales(1));
        return i == 0 ? zipped.first : zipped.second;
    }
};

template <class Q> struct FieldsOf {
    const GemvTile<Q>& tile;
    [[nodiscard]] HEXLOOM_INLINE Field word(size_t i) const { return {tile.word(i)}; }
};

/// Columns 4 * plane to 4 * plane + 3 of a tile, as a Field or TwoFields.
template <class Q> HEXLOOM_INLINE auto plane_fields(const GemvTile<Q>& tile, int plane) {
    return Q::quants(FieldsOf<Q>{tile}, plane);
}

} // namespace hexloom::HEXLOOM_ISA
