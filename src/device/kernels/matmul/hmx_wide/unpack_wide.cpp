// Weights as wide right tiles. As in hmx_gemm/unpack.h, a first pass bounds each row, and a weight
// is then its quant times a step in fixed point, plus the weight of the quants' centre.

#include "device/kernels/matmul/hmx_gemm/unpack.h"
#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr int tile_planes = matrix_side / 4;

/// A word whose fields need no mask, since `look_up_nibbles` sees only the low half of a byte.
struct Unmasked {
    U32 word;

    HEXLOOM_INLINE Unmasked operator>>(int shift) const { return {word >> shift}; }
    HEXLOOM_INLINE Unmasked operator<<(int shift) const { return {word << shift}; }
    HEXLOOM_INLINE Unmasked operator&(uint32_t /*mask*/) const { return *this; }
};

template <class Q> struct UnmaskedBlock {
    TileBlock<Q> block;

    [[nodiscard]] HEXLOOM_INLINE Unmasked word(size_t i) const { return {block.word(i)}; }
};

/// Turns planes of quants into planes of both digits, and adds those up.
template <class Q, bool Remainders> struct Rounder {
    static constexpr bool has_nibbles = Q::largest == 15;

    U32 levels = words_of(lane_numbers() - 8) << 12;
    I32 sum{};
    I16 recent[2] = {}; ///< what `sum` lacks, of 256 columns at most

    HEXLOOM_INLINE static U32 read(const TileBlock<Q>& block, int plane) {
        if constexpr (has_nibbles) {
            return Q::quants(UnmaskedBlock<Q>{block}, plane).word;
        } else {
            return Centred<Q>::bytes(block, plane);
        }
    }

    HEXLOOM_INLINE VectorPair digits(U32 plane, I16 step, I16 middle) {
        const VectorPair quants =
            has_nibbles ? look_up_nibbles(levels, plane) : swap_runs<1>(U32{}, plane);
        I16 weights[2]; // w * 256, of the even columns and of the odd ones
        I16 totals[2];
        unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
            const I16 product =
                multiply_q15(bits_as<I16>(i == 0 ? quants.first : quants.second), step);
            weights[i] = Q::has_minimum ? add_saturated(product, middle) : product;
            totals[i] = multiply_q15(weights[i], I16{} + int16_t{256 - 128 / wide_radix});
        });
        const U32 first = rounded_bytes(weights[0], weights[1]);
        const U32 total = swap_runs<1>(words_of(totals[0]), words_of(totals[1])).first;
        const U32 second = words_of(bits_as<U8>(total) - bits_as<U8>(first));
        if constexpr (Remainders) {
            const I16 less = I16{} + int16_t{32768 - 32768 / wide_radix};
            return {
                left_over(weights[0], weights[1], first),
                left_over(multiply_q15(weights[0], less), multiply_q15(weights[1], less), second)};
        }
        // Nothing saturates, but the compiler would put plain additions off, and spill their terms.
        unrolled<2>([&](size_t i)
                        HEXLOOM_LAMBDA { recent[i] = add_saturated(recent[i], totals[i]); });
        return {first, second};
    }

    HEXLOOM_INLINE U32 left_over(I16 even, I16 odd, U32 digits) {
        const VectorPair taken = swap_runs<1>(U32{}, digits);
        const auto rest = [](I16 exact, U32 rounded) HEXLOOM_LAMBDA {
            return bits_as<I16>((bits_as<U16>(exact) - bits_as<U16>(rounded)) << remainder_bits);
        };
        const U32 bytes = rounded_bytes(rest(even, taken.first), rest(odd, taken.second));
        sum = add_bytes(sum, bytes);
        return bytes;
    }

    HEXLOOM_INLINE void end_block() {
        sum = add_dot_pairs(sum, words_of(recent[0] + recent[1]), 0x00010001);
        recent[0] = recent[1] = I16{};
    }
};

/// Counting planes from some tile of columns on.
HEXLOOM_INLINE void put(VectorPair digits, U32* to, size_t plane) {
    const size_t at = plane / tile_planes * 2 * vectors_per_tile + plane % tile_planes;
    nth(to, at) = digits.first;
    nth(to, at + vectors_per_tile) = digits.second;
}

/// The scales of a block of 256, two sub-blocks to a word, as fractions with 15 bits. So all of
/// its steps take a few multiplications of halfwords, where floats would take several each.
template <class Q> struct SuperBlock {
    using C = Centred<Q>;
    static constexpr int pairs = C::sub_blocks / 2;
    /// No scale or minimum is beyond this. Quantisers make the largest of a block about as much.
    static constexpr int full_scale = !Q::has_minimum      ? Q::scale_zero
                                      : Q::sub_block == 32 ? 64
                                                           : 16;
    static constexpr int rise = 15 - __builtin_ctz(full_scale);

    F32 widest_step; ///< as far as a quant reaches from the centre
    F32 widest_minimum = 0.0F;
    TileBlock<Q> block;
    I16 steps[pairs];
    I16 middles[pairs] = {};

    HEXLOOM_INLINE explicit SuperBlock(const TileBlock<Q>& of)
        : widest_step(of.d() * float{full_scale * C::reach}), block(of) {
        if constexpr (Q::has_minimum) {
            widest_minimum = of.m() * float{full_scale};
        }
    }

    /// Pair 2 * g has sub-blocks 4 * g and 4 * g + 2, and the next has the odd ones.
    HEXLOOM_INLINE static I16 fractions(U32 four, int pair) {
        return bits_as<I16>(
            bits_as<U16>(pair % 2 == 0 ? four & 0x00FF00FFU : four >> 8 & 0x00FF00FFU) << rise);
    }

    HEXLOOM_INLINE void scale_by(F32 down) {
        const I16 step = fixed_point(widest_step, down);
        const I16 minimum = fixed_point(widest_minimum, down);
        unrolled<pairs>([&](int pair) HEXLOOM_LAMBDA {
            const I16 scales = fractions(Q::scales(block, pair / 2), pair);
            steps[pair] = multiply_q15(Q::has_minimum ? scales : scales ^ int16_t{INT16_MIN}, step);
            if constexpr (Q::has_minimum) {
                middles[pair] = add_saturated(
                    steps[pair],
                    multiply_q15(fractions(Q::minimums(block, pair / 2), pair), minimum));
            }
        });
    }

    [[nodiscard]] HEXLOOM_INLINE U16 bounds(int pair) const {
        return magnitudes(steps[pair]) + (Q::has_minimum ? magnitudes(middles[pair]) : U16{});
    }

    /// One sub-block's, in both halves of each word.
    HEXLOOM_INLINE static I16 of(const I16* all, int sub) {
        const U32 pair = words_of(all[sub / 4 * 2 + sub % 2]);
        const VectorPair twice = swap_runs<2>(pair, pair);
        return bits_as<I16>(sub / 2 % 2 == 0 ? twice.first : twice.second);
    }

    /// On the block's weights, and on its widest step and minimum.
    HEXLOOM_INLINE F32 bound() {
        const F32 widest = larger_magnitude(abs(widest_step), widest_minimum);
        if constexpr (Q::has_minimum) {
            const PowerScale<12 + guard_bits, 12> scale(widest);
            scale_by(scale.down);
            U16 most{};
            unrolled<pairs>([&](int pair)
                                HEXLOOM_LAMBDA { most = lane_larger(most, bounds(pair)); });
            const U32 both = lane_larger(words_of(most) & 0xFFFFU, words_of(most) >> 16);
            return larger_magnitude(widest, to_float(bits_as<I32>(both)) * scale.up);
        }
        return widest;
    }
};

template <class Q>
__attribute__((noinline)) U32 bound_super_blocks(Tiles<Q> tiles, uint32_t blocks) {
    F32 largest = 0.0F;
    in_blocks<2, 1>(blocks, [&]<int N>(Constant<N>, uint32_t first) HEXLOOM_LAMBDA {
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            largest = larger_magnitude(largest, SuperBlock<Q>(tiles.at(first + i, 0)).bound());
        });
    });
    return bits(largest);
}

/// Returns the sum of the sub-blocks' bounds. In each half of a block, the same planes of its four
/// tiles share their words, and so go together.
template <class Q, bool Remainders>
HEXLOOM_INLINE U32 round_super_blocks(Tiles<Q> tiles, uint32_t blocks, F32 down,
                                      Rounder<Q, Remainders>& rounder, U32* to) {
    using S = SuperBlock<Q>;
    constexpr int turns = 2 * tile_planes;
    const auto plane_of = [](int turn, int tile) HEXLOOM_LAMBDA {
        return (turn / tile_planes * 4 + tile) * tile_planes + turn % tile_planes;
    };
    U32 bounds{};
    loop<true>(blocks, [&](uint32_t i) HEXLOOM_LAMBDA {
        S own(tiles.at(i, 0));
        own.scale_by(down);
        U16 sum{};
        unrolled<S::pairs>([&](int pair) HEXLOOM_LAMBDA { sum += own.bounds(pair) >> 3; });
        bounds += ((words_of(sum) & 0xFFFFU) + (words_of(sum) >> 16)) << 3;
        U32 ahead[4];
        unrolled<4>([&](int tile) HEXLOOM_LAMBDA {
            ahead[tile] = rounder.read(own.block, plane_of(0, tile));
        });
        unrolled<turns>([&](int turn) HEXLOOM_LAMBDA {
            VectorPair digits[4];
            unrolled<4>([&](int tile) HEXLOOM_LAMBDA {
                const int sub = plane_of(turn, tile) * 4 / Q::sub_block;
                digits[tile] =
                    rounder.digits(ahead[tile], S::of(own.steps, sub), S::of(own.middles, sub));
                ahead[tile] = rounder.read(own.block, plane_of(smaller(turn + 1, turns - 1), tile));
            });
            unrolled<4>([&](int tile)
                            HEXLOOM_LAMBDA { put(digits[tile], to, plane_of(turn, tile)); });
        });
        rounder.end_block();
        to += Q::block;
    });
    return bounds;
}

/// Whether all that a type has beside its quants is a half for each 32 of them.
template <class Q> constexpr bool has_one_half = Q::block == matrix_side && !Q::has_minimum;

/// Those of a tile, in the first half of a vector. The tile's padding is the rest.
template <class Q> HEXLOOM_INLINE U32 scales_at(Tiles<Q> tiles, size_t tile) {
    return read_aligned<U32>(tiles.at(tile, 0).halves(Q::d_half));
}

/// As `find_steps`, which it spares those types.
template <class Q> HEXLOOM_INLINE F32 bound_halves(Tiles<Q> tiles, uint32_t blocks) {
    U32 largest[2] = {};
    in_blocks<16, 2>(blocks, [&]<int N>(Constant<N>, uint32_t first) HEXLOOM_LAMBDA {
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            see_halves(largest[i % 2], scales_at(tiles, first + i));
        });
    });
    const U32 each = zip<2>(larger_as<U16>(largest[0], largest[1]), U32{}).first;
    const U32 bound = bits(rounded(finite_half(each, false)) * float{Centred<Q>::reach});
    return from_bits(each < 0x7C00U ? bound : U32{} + 0x7F800000U);
}

/// Leaves each sub-block's step in fixed point, and perhaps the weight of its centre, in both
/// halves of each word. Returns the sum of the sub-blocks' bounds.
template <class Q>
__attribute__((noinline)) U32 fix_steps(Tiles<Q> tiles, uint32_t blocks, F32* steps, F32 down) {
    using C = Centred<Q>;
    const F32 step_down = from_bits(bits(down) + ((7 - C::shift) << 23));
    auto* fixed = reinterpret_cast<I16*>(steps);
    I32 bounds{};
    in_blocks<has_one_half<Q> ? 16 : 4, 2>(
        blocks * C::sub_blocks, [&]<int N>(Constant<N>, uint32_t first) HEXLOOM_LAMBDA {
            const size_t at = first * C::kept;
            store_group<N * C::kept>(fixed + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                if constexpr (has_one_half<Q>) { // a step of 11 bits is as good as its scale
                    const size_t pair = first + i / 2 * 2;
                    const U32 scales =
                        zip<2>(scales_at(tiles, pair), scales_at(tiles, pair + 1)).first;
                    const Unrounded factor = product(step_down, 1.0F / (1 << guard_bits));
                    const Unrounded odd = finite_half(scales, true) * factor;
                    const I16 both = integers_of_halves(
                        bits_as<U16>(pack_pair(finite_half(scales, false) * factor, odd)));
                    if (i % 2 == 0) {
                        bounds = add_dot_pairs(bounds, words_of(magnitudes(both)), 0x00010001);
                    }
                    const VectorPair twice = swap_runs<2>(words_of(both), words_of(both));
                    return bits_as<I16>(i % 2 == 0 ? twice.first : twice.second);
                } else {
                    const I16 own = fixed_point(steps[at + i], i % C::kept == 0 ? step_down : down);
                    bounds = add_dot_pairs(bounds, words_of(magnitudes(own)), 1);
                    return own;
                }
            });
        });
    return words_of(bounds);
}

/// With the steps that `fix_steps` has left. Each sub-block is read during the one before, so the
/// last reads too far, as `each_plane` does.
template <class Q, bool Remainders>
HEXLOOM_INLINE void round_blocks(Tiles<Q> tiles, uint32_t blocks, const I16* steps,
                                 Rounder<Q, Remainders>& rounder, U32* to) {
    using C = Centred<Q>;
    static_assert(Q::sub_block == matrix_side);
    constexpr int together = C::sub_blocks > 1 || Remainders ? 1 : 2;
    I16 ahead[2] = {steps[0], steps[C::kept - 1]};
    U32 quants[tile_planes];
    unrolled<tile_planes>([&](int p)
                              HEXLOOM_LAMBDA { quants[p] = rounder.read(tiles.at(0, 0), p); });
    loop<true>(blocks / together, [&](uint32_t turn) HEXLOOM_LAMBDA {
        unrolled<together * C::sub_blocks>([&](int sub) HEXLOOM_LAMBDA {
            const I16 step = ahead[0];
            const I16 middle = ahead[1];
            steps += C::kept;
            ahead[0] = steps[0];
            ahead[1] = steps[C::kept - 1];
            const TileBlock<Q> block = tiles.at(turn * together + (sub + 1) / C::sub_blocks, 0);
            U32 next[tile_planes];
            unrolled<tile_planes>([&](int p) HEXLOOM_LAMBDA {
                next[p] = rounder.read(block, (sub + 1) % C::sub_blocks * tile_planes + p);
            });
            unrolled<tile_planes>([&](int p) HEXLOOM_LAMBDA {
                put(rounder.digits(quants[p], step, middle), to, sub * tile_planes + p);
                quants[p] = next[p];
            });
        });
        rounder.end_block();
        to += together * Q::block;
    });
}

template <bool Remainders, class Q>
__attribute__((noinline)) void unpack_digits(Tiles<Q> tiles, uint32_t blocks, F32* steps, U32* to,
                                             DigitRows& rows) {
    constexpr bool has_packed_scales = requires { Q::scales(tiles.at(0, 0), 0); };
    F32 bound;
    if constexpr (has_packed_scales) {
        bound = from_bits(bound_super_blocks(tiles, blocks));
    } else if constexpr (has_one_half<Q>) {
        bound = bound_halves(tiles, blocks);
    } else {
        bound = find_steps(tiles, blocks, steps);
    }
    const ByteScale scale(larger_magnitude(least_bound, bound), 127 << (8 + guard_bits));
    rows.step = scale.up;
    Rounder<Q, Remainders> rounder;
    U32 bounds;
    if constexpr (has_packed_scales) {
        bounds = round_super_blocks(tiles, blocks, scale.down, rounder, to);
    } else {
        bounds = fix_steps(tiles, blocks, steps, scale.down);
        round_blocks(tiles, blocks, reinterpret_cast<const I16*>(steps), rounder, to);
    }
    rows.sum = rounder.sum;
    rows.envelope = bounds / (256 / Q::sub_block);
}

} // namespace

void unpack_wide(const WeightChunk& chunk, bool remainders, F32* steps, U32* to, DigitRows& rows) {
    quant::All::with(chunk.type, [&]<class Q>(Q) {
        if constexpr (fills_digits(Q::type)) {
            (remainders ? unpack_digits<true, Q>
                        : unpack_digits<false, Q>)({chunk.piece.data}, chunk.columns / Q::block,
                                                   steps, to, rows);
        }
    });
}

} // namespace hexloom::HEXLOOM_ISA
