#pragma once

// How the GEMV gets the bytes that it multiplies from a tile. formats.h says where each type keeps
// them, and is given Fields for its words. A packet has four slots but one shifter, and so a Field
// has its own, cheaper way to the same sums.

#include "device/kernels/matmul/weight_sources.h"
#include "device/kernels/quant/expanded_formats.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {

/// Bits that stay where they lie in their bytes, and so are 2^excess times too large. A dot product
/// is linear, so one shift of its sum takes the place of a shift for each plane.
struct Field {
    U32 bytes;
    int excess = 0;
    U32 unmasked = bytes;
    uint32_t kept = UINT32_MAX; ///< the mask

    static constexpr int terms = 1;
    [[nodiscard]] HEXLOOM_INLINE Field term(int /*number*/) const { return *this; }
    /// For an excess that is not negative.
    [[nodiscard]] HEXLOOM_INLINE U32 shifted() const { return bytes >> excess; }

    HEXLOOM_INLINE Field operator^(uint32_t flips) const { return {shifted() ^ flips}; }
    HEXLOOM_INLINE Field operator>>(int places) const { return {bytes, excess + places}; }
    HEXLOOM_INLINE Field operator<<(int places) const { return {bytes, excess - places}; }
    HEXLOOM_INLINE Field operator&(uint32_t mask) const {
        const uint32_t moved = excess >= 0 ? mask << excess : mask >> -excess;
        return {bytes & moved, excess, bytes, moved};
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

HEXLOOM_INLINE Field lookup(const uint8_t* table, Field nibbles) {
    return {quant::lookup_nibbles(table, nibbles.unmasked >> nibbles.excess)};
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
    bool rebases = false; ///< saves additions, where there are registers to spare

    [[nodiscard]] HEXLOOM_INLINE U32 word(size_t i) const {
        return vector(which, plane_of(Q::type, i) * plane_bytes);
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

    // Of both tiles, in the two halves of each word.
    [[nodiscard]] HEXLOOM_INLINE U32 halves(size_t i) const {
        const VectorPair zipped = zip<2>(scales(0), scales(1));
        return i == 0 ? zipped.first : zipped.second;
    }
    [[nodiscard]] HEXLOOM_INLINE U32 bytes() const {
        return zip<2>(zip<1>(scales(0), U32{}).first, zip<1>(scales(1), U32{}).first).first;
    }

private:
    [[nodiscard]] HEXLOOM_INLINE U32 vector(int tile, size_t at) const {
        // With an index, clang would keep this whole object in memory.
        const auto* vectors = reinterpret_cast<const U32*>(tile == 0 ? both[0] : both[1]);
        return rebases ? nth(vectors, at / vector_bytes) : vectors[at / vector_bytes];
    }
    [[nodiscard]] HEXLOOM_INLINE U32 scales(int tile) const {
        return vector(tile, TileBlock<Q>::scales_at);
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

/// The same as plain bytes.
template <class Q> HEXLOOM_INLINE U32 plane_bytes_of(const GemvTile<Q>& tile, int plane) {
    if constexpr (Q::type == Type::Q5_0 || Q::type == Type::Q5_1 || Q::type == Type::Q2_0) {
        return plane_fields(tile, plane).shifted();
    } else if constexpr (Q::type == Type::Q1_0) {
        const U32 bit = plane_fields(tile, plane).bytes;
        return bit + bit;
    } else {
        return Q::quants(tile, plane);
    }
}

/// One lookup masks the high bits, moves them and takes off the zero.
HEXLOOM_INLINE U32 joined(TwoFields fields, int zero) {
    const Field high = fields.high;
    const int skipped = (high.kept & 0xF) != 0 ? 0 : 4;
    uint8_t table[16];
    unrolled<16>([&](uint32_t nibble) HEXLOOM_LAMBDA {
        table[nibble] = static_cast<uint8_t>(
            quant::moved(nibble << skipped & high.kept, high.excess, 0) - zero);
    });
    return words_of(bits_as<U8>(quant::lookup_nibbles(table, high.unmasked >> skipped)) +
                    bits_as<U8>(fields.low.shifted()));
}

/// For a type whose quants less their zero take no more work than its quants, or less.
template <class Q>
HEXLOOM_INLINE U32 centred_bytes_of(const GemvTile<Q>& tile, int plane)
    requires(Q::type == Type::Q4_0 || Q::type == Type::MXFP4 || Q::largest == 255 ||
             decltype(plane_fields(tile, plane))::terms == 2)
{
    if constexpr (Q::type == Type::Q8_0) {
        return Q::quants(tile, plane) ^ 0x80808080U;
    } else if constexpr (decltype(plane_fields(tile, plane))::terms == 2) {
        return joined(plane_fields(tile, plane), Q::zero);
    } else if constexpr (Q::type == Type::Q4_0) {
        static constexpr quant::Table levels([](int quant) { return quant - Q::zero; });
        return lookup(levels.at, plane_fields(tile, plane)).bytes;
    } else {
        return Q::signed_quants(FieldsOf<Q>{tile}, plane).bytes;
    }
}

/// The scales of sub-blocks 4 * group to 4 * group + 3, a byte each.
template <class Q> HEXLOOM_INLINE U32 four_scales(const GemvTile<Q>& tile, int group) {
    if constexpr (requires { Q::scales(tile, group); }) {
        return Q::scales(tile, group);
    } else {
        U32 four{};
        unrolled<4>([&](int i) HEXLOOM_LAMBDA { four |= Q::scale(tile, 4 * group + i) << 8 * i; });
        return four;
    }
}

/// Bytes 0 and 2, or 1 and 3, less `zero`, as signed halves. Clang would fold a shift and a mask
/// into those that made the bytes, and then spill all the constants.
HEXLOOM_INLINE U32 alternate_bytes(U32 four, int odd, int16_t zero) {
    const VectorPair both = swap_runs<1>(four, U32{});
    return bits_as<U32>(bits_as<I16>(odd == 0 ? both.first : both.second) - zero);
}

/// Calls use(plane, quants) for each plane of a tile of a ternary type, in order. That adds to
/// `sum`, which clang would put off until it had expanded the whole tile, and spilled it.
template <class Q, class Use>
HEXLOOM_INLINE void each_ternary_plane(const GemvTile<Q>& block, [[maybe_unused]] I32& sum,
                                       const Use& use) {
    constexpr int runs = 8;
    unrolled<span_columns / 16 / runs>([&](int group) HEXLOOM_LAMBDA {
        unrolled<runs>([&](int i) HEXLOOM_LAMBDA {
            const int run = group * runs + i;
            const quant::Planes<U32> planes =
                Q::template planes<Q::Shape::zero, U32>(block, run, nullptr);
            unrolled<4>([&](int step) HEXLOOM_LAMBDA { use(4 * run + step, planes.at[step]); });
        });
#ifdef __HVX__
        __asm__ volatile("" : "+v"(sum) : : "memory");
#endif
    });
}

// Q::d of a type with a codebook, in two steps: the half that is stored, and one product.
template <class Q> HEXLOOM_INLINE U32 coded_half(const auto& tile) {
    if constexpr (Q::type == Type::IQ1_M) {
        return Q::d_bits(tile);
    } else {
        const U32 halves = tile.word(info(Q::type).words());
        return zip<2>(halves, halves).first;
    }
}
template <class Q> HEXLOOM_INLINE Unrounded coded_d(U32 half) {
    const uint32_t unit = (bits_as<uint32_t>(Q::levels.unit) - ((127 - 15) << 23)) >> 13;
    return half_product(half, U32{} + unit, false);
}

/// The scales of two sub-blocks of an expanded type, as halves: 0 and 2, 1 and 3, 4 and 6, ...
template <class Q> HEXLOOM_INLINE U32 scale_pair(const GemvTile<Q>& block, int pair) {
    constexpr int runs = Q::Shape::sub_block / 16;
    const int sub = pair / 2 * 4 + pair % 2;
    return low_halves(Q::scale(block, sub * runs), Q::scale(block, (sub + 2) * runs));
}

} // namespace hexloom::HEXLOOM_ISA
