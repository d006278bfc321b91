#pragma once

// How the GEMV gets the bytes that it multiplies from a tile. formats.h says what each type means,
// and most types take their bytes straight from there. A packet has four slots but one shifter, so
// the others have a cheaper way to the same sums.

#include "batch/weight_tiles.h"
#include "device/kernels/quant/formats.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {

/// Bits that stay where they lie in their bytes, and so are 2^excess times too large. A dot product
/// is linear, so one shift of its sum takes the place of a shift for each plane.
struct Field {
    U32 bytes;
    int excess = 0;

    static constexpr int terms = 1;
    [[nodiscard]] HEXLOOM_INLINE Field term(int /*number*/) const { return *this; }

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
        return read_aligned<U32>(both[tile] + size_t{info(Q::type).words()} * plane_bytes);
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

/// Gives byte i of each word `value` if the word's byte `byte` has the bit that is byte i of
/// `bits`. No such bit may be less than the value.
HEXLOOM_INLINE U32 where_set(U32 words, int byte, uint32_t bits, uint8_t value) {
    return words_of(lane_smaller(bits_as<U8>(repeat_byte(words, byte) & bits), U8{} + value));
}

/// Columns 4 * plane to 4 * plane + 3 of a tile, as a Field or TwoFields.
template <class Q> HEXLOOM_INLINE auto plane_fields(const GemvTile<Q>& tile, int plane) {
    constexpr Type type = Q::type;
    if constexpr (type == Type::Q4_0 || type == Type::Q4_1 || type == Type::Q2_K ||
                  type == Type::Q3_K || type == Type::Q4_K || type == Type::Q5_K ||
                  type == Type::Q6_K) {
        return Q::quants(FieldsOf<Q>{tile}, plane);
    } else if constexpr (type == Type::Q5_0 || type == Type::Q5_1) {
        const U32 fifth_bits = plane % 2 == 0 ? tile.word(0) << 4 : tile.word(0);
        return Field{quant::nibbles(tile, 1, plane) |
                     where_set(fifth_bits, plane / 2, 0x80402010U, 16)};
    } else if constexpr (type == Type::Q1_0) {
        return Field{
            where_set(tile.word(plane / 8), plane / 2 % 4, 0x08040201U << plane % 2 * 4, 1), -1};
    } else if constexpr (type == Type::Q2_0) {
        const U32 words = tile.word(plane / 4);
        return Field{where_set(words, plane % 4, 0x40100401U, 1) |
                     where_set(words, plane % 4, 0x80200802U, 2)};
    } else {
        return Field{Q::quants(tile, plane)};
    }
}

} // namespace hexloom::HEXLOOM_ISA
