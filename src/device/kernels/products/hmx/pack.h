#pragma once

// Between rows of memory and the matrix unit's tiles: what all of its kernels share.

#include "device/simd/halfwords.h"
#include "device/units/tiles.h"

namespace hexloom::HEXLOOM_ISA {

static_assert(lanes == matrix_side);
inline constexpr uint32_t vectors_per_tile = matrix_tile_bytes / vector_bytes;

HEXLOOM_INLINE U32* vectors_of(Tile* tile) { return reinterpret_cast<U32*>(tile); }
HEXLOOM_INLINE const U32* vectors_of(const Tile* tile) {
    return reinterpret_cast<const U32*>(tile);
}

/// The largest half, at which the unit saturates.
inline constexpr uint16_t saturated_half = 0x7BFF;

/// A vector in cached memory, from which a lane can be broadcast by a quick scalar load.
struct Lanes {
    alignas(vector_bytes) float at[lanes];

    Lanes() = default;
    HEXLOOM_INLINE explicit Lanes(F32 values) { store(at, values); }
    [[nodiscard]] HEXLOOM_INLINE F32 vector() const { return load(at); }
};

/// Magnitudes order as their bits do, and a NaN wins.
HEXLOOM_INLINE F32 larger_magnitude(F32 largest, F32 value) {
    return from_bits(larger_as<I32>(bits(largest), bits(abs(value))));
}

/// Keeps the largest magnitude that each 16-bit lane has had.
HEXLOOM_INLINE void see_halves(U32& largest, U32 halves) {
    largest = larger_as<U16>(largest, halves & 0x7FFF7FFFU);
}

/// Fixed-point numbers are rounded from floats with this many more bits, since a sum with
/// 1.5 * 2^23 is off by one in qfloat.
inline constexpr int guard_bits = 6;

/// The power of two that brings `largest` to between 2^Top and twice that, and the one that turns
/// 2^Back into its binade again: NaN if `largest` is not finite.
template <uint32_t Top, uint32_t Back = Top> struct PowerScale {
    F32 down;
    F32 up;

    HEXLOOM_INLINE explicit PowerScale(F32 largest) {
        const U32 exponent = lane_larger(bits(largest) >> 23, U32{} + (Top + 1));
        down = from_bits((254U + Top - exponent) << 23);
        up = select(exponent == 255U, __builtin_nanf(""), from_bits((exponent - Back) << 23));
    }
};

/// The factor that brings `largest` to `top`, and the one that turns 127 back into `largest`.
struct ByteScale {
    F32 down;
    F32 up;

    HEXLOOM_INLINE ByteScale(F32 largest, float top) {
        const F32 bounded = larger_magnitude(0x1p-100F, largest);
        down = F32(top) / bounded;
        up = select(bits(largest) >= 0x7F800000U, __builtin_nanf(""), bounded * (1.0F / 127));
    }
};

/// As TileConstants::write makes `undo`. A tile's diagonal is halves 0 and 3 of its first vector,
/// and four further on in each next.
HEXLOOM_INLINE void write_undo(Tile& undo, int shift) {
    const U16 undone = U16{} + static_cast<uint16_t>(half_power(shift) | 0x8000U);
    const I16 places = lane_numbers<I16>();
    unrolled<vectors_per_tile>([&](int16_t i) HEXLOOM_LAMBDA {
        const I16 own = places - static_cast<int16_t>(4 * i);
        vectors_of(&undo)[i] = words_of(((own == 0) | (own == 3)) != 0 ? undone : U16{});
    });
}

/// Makes the unit give three bytes of each sum plus its bias, rounded, from bit `shift` up.
HEXLOOM_INLINE void set_conversions(Conversion* to, uint32_t shift, I32 bias) {
    for (uint32_t plane = 0; plane < byte_planes; ++plane) {
        auto* words = reinterpret_cast<U32*>(to + plane);
        words[0] = U32{} + byte_control(plane, shift);
        words[1] = words_of(bias + static_cast<int32_t>(1U << shift >> 1));
    }
}

/// Writes a run of right tiles of integers, and then the conversions of its products.
template <TileFormat Format> class IntegerRun {
public:
    /// From the even and the odd ones of four rows. `low` counts vectors to the run of low bytes.
    HEXLOOM_INLINE void put(U32* to, size_t low, I16 even, I16 odd) {
        const U32 high_bytes = *to = rounded_bytes(even, odd);
        high_sums_ = add_bytes(high_sums_, high_bytes);
        if constexpr (Format == TileFormat::SplitIntegers) {
            const U32 low_bytes = to[low] = swap_runs<1>(words_of(even), words_of(odd)).first;
            low_sums_ = add_bytes(low_sums_, low_bytes);
        }
    }

    /// Left bytes have no sign. The bias takes off the `offset` that each of them has.
    HEXLOOM_INLINE void convert(Conversion* to, int32_t offset) const {
        set_conversions(to, dropped_sum_bits, high_sums_ * -offset);
        if constexpr (Format == TileFormat::SplitIntegers) {
            set_conversions(to + byte_planes, dropped_mixed_bits,
                            (high_sums_ + low_sums_) * -offset);
        }
    }

private:
    I32 high_sums_{};
    I32 low_sums_{};
};

/// What a joined sum counts, in products of high bytes: the planes fill a word's top three bytes.
inline constexpr float joined_unit = 1.0F / (256 >> dropped_sum_bits);

/// The sums of four rows of a product of integers.
struct FourSums {
    I32 rows[4];
};

/// From one vector of each of a result's three planes.
HEXLOOM_INLINE FourSums join_planes(const Tile* tile, size_t plane_tiles, size_t vector) {
    const VectorPair low = swap_runs<1>(U32{}, vectors_of(tile)[vector]);
    const VectorPair high = swap_runs<1>(vectors_of(tile + plane_tiles)[vector],
                                         vectors_of(tile + 2 * plane_tiles)[vector]);
    const VectorPair even = swap_runs<2>(low.first, high.first);
    const VectorPair odd = swap_runs<2>(low.second, high.second);
    return {{bits_as<I32>(even.first), bits_as<I32>(odd.first), bits_as<I32>(even.second),
             bits_as<I32>(odd.second)}};
}

/// The same from all the planes of a format.
template <TileFormat Format>
HEXLOOM_INLINE FourSums join_integers(const Tile* tile, size_t plane_tiles, size_t vector) {
    FourSums sums = join_planes(tile, plane_tiles, vector);
    if constexpr (Format == TileFormat::SplitIntegers) {
        const FourSums mixed = join_planes(tile + byte_planes * plane_tiles, plane_tiles, vector);
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            sums.rows[i] += mixed.rows[i] >> (8 + dropped_sum_bits - dropped_mixed_bits);
        });
    }
    return sums;
}

/// 1 / a within 1e-5, for `a` from 2^-120 to 2^120: a guess from its bits, and two Newton steps.
HEXLOOM_INLINE F32 rough_inverse(F32 a) {
    F32 inverse = from_bits(0x7EF311C7U - bits(a));
    unrolled<2>([&](int) HEXLOOM_LAMBDA { inverse = inverse * fma(-a, inverse, 2.0F); });
    return inverse;
}

/// The halfwords that the even and the odd bytes name. Entry i is the low half of word i.
HEXLOOM_INLINE VectorPair look_up_nibbles(U32 table, U32 bytes) {
#ifdef __HVX__
    return pair_of(Q6_Wh_vlut16_VbVhR_nomatch(raw(bytes), raw(table), 0));
#else
    U16 found[2];
    for (uint32_t i = 0; i < vector_bytes; ++i) {
        found[i % 2][i / 2] = static_cast<uint16_t>(table[bits_as<U8>(bytes)[i] % 16]);
    }
    return {words_of(found[0]), words_of(found[1])};
#endif
}

/// Ones in the first `count` halves.
HEXLOOM_INLINE U32 first_halves(uint32_t count) {
    return words_of(lane_numbers<I16>() < static_cast<int16_t>(smaller(count, 2 * lanes)));
}

template <int Count, int Run, int Bytes> HEXLOOM_INLINE void transpose_stages(U32* vectors) {
    if constexpr (Run < Count) {
        unrolled<Count / 2>([&](int pair) HEXLOOM_LAMBDA {
            const int i = pair / Run * 2 * Run + pair % Run;
            const VectorPair swapped = swap_runs<Bytes>(vectors[i], vectors[i + Run]);
            vectors[i] = swapped.first;
            vectors[i + Run] = swapped.second;
        });
        transpose_stages<Count, 2 * Run, 2 * Bytes>(vectors);
    }
}

/// Makes two right tiles of 32 rows of 64 halves, row_at(0) to row_at(31): each row is a column.
/// `largest` sees each that it stores. Neither of its passes runs out of registers.
template <class RowAt>
HEXLOOM_INLINE void transpose_halves(const RowAt& row_at, Tile* two, U32& largest) {
    U32* to = vectors_of(two);
#pragma GCC unroll 1
    for (uint32_t top = 0; top < lanes; top += 8) {
        U32 rows[8];
        unrolled<8>([&](uint32_t i) HEXLOOM_LAMBDA { rows[i] = row_at(top + i); });
        transpose_stages<8, 1, 4>(rows);
        unrolled<8>([&](uint32_t i) HEXLOOM_LAMBDA { to[top + i] = rows[i]; });
    }
#pragma GCC unroll 1
    for (uint32_t top = 0; top < 8; top += 2) {
        U32 rows[8];
        const auto place = [&](uint32_t i) HEXLOOM_LAMBDA { return to + top + i / 4 + i % 4 * 8; };
        unrolled<8>([&](uint32_t i) HEXLOOM_LAMBDA { rows[i] = *place(i); });
        transpose_stages<4, 1, 32>(rows);
        transpose_stages<4, 1, 32>(rows + 4);
        unrolled<8>([&](uint32_t i) HEXLOOM_LAMBDA { see_halves(largest, *place(i) = rows[i]); });
    }
}

/// From 256 to 512 a float is a fixed-point number with 15 bits after the point. Added to x, this
/// leaves 127 + x in those bits.
inline constexpr float exp2_fixed_zero = 256 + 127;

/// -2^x within 2e-4, from such a sum. Moved up, its bits are a float; the sum's own exponent makes
/// that negative.
HEXLOOM_INLINE F32 minus_exp2_of_fixed(F32 sum) {
    const U32 fixed = bits(sum);
    return from_bits((fixed - words_of(exp2_correction(bits_as<I16>(fixed & 0x7FFFU)))) << 8);
}

} // namespace hexloom::HEXLOOM_ISA
