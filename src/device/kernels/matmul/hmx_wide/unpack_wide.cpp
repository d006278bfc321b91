// Weights as wide right tiles. As in hmx_gemm/unpack.h, a first pass bounds each row, and a weight
// is then its quant times a step in fixed point, plus the weight of the quants' centre.

#include "device/kernels/matmul/hmx_gemm/unpack.h"
#include "device/kernels/matmul/hmx_wide/wide.h"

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

/// Keeps an address in a register of its own. A vector's access reaches only 8 vectors from one,
/// and the compiler would spend a slot on each that is further.
template <class T> HEXLOOM_INLINE T* in_register(T* address) {
#ifdef __HVX__
    __asm__("" : "+r"(address));
#endif
    return address;
}

/// Turns planes of quants into planes of bytes, and adds those up.
template <class Q, bool Remainders> struct Rounder {
    static constexpr bool has_nibbles = Q::largest == 15;
    /// Then a product can be rounded to a byte as it is made, from a quant that is 256 times less.
    static constexpr bool rounds_at_once = has_nibbles && !Q::has_minimum;

    U32 levels = words_of(lane_numbers() - 8) << (rounds_at_once ? 4 : 12);
    I32 sum{};

    HEXLOOM_INLINE static U32 read(const TileBlock<Q>& block, int plane) {
        if constexpr (has_nibbles) {
            return Q::quants(UnmaskedBlock<Q>{block}, plane).word;
        } else {
            return Centred<Q>::bytes(block, plane);
        }
    }

    HEXLOOM_INLINE U32 bytes(U32 plane, I16 step, I16 middle) {
        const VectorPair quants =
            has_nibbles ? look_up_nibbles(levels, plane) : swap_runs<1>(U32{}, plane);
        const auto weights = [&](U32 some, I16 more) HEXLOOM_LAMBDA {
            const I16 product = multiply_q15(bits_as<I16>(some), step);
            return Q::has_minimum ? add_saturated(product, more) : product;
        };
        const I16 rounding = add_saturated(middle, I16{} + 128);
        const I16 even = weights(quants.first, rounding);
        const I16 odd = weights(quants.second, rounding);
        const VectorPair both = swap_runs<1>(words_of(even), words_of(odd));
        U32 result = Q::has_minimum   ? both.second
                     : rounds_at_once ? both.first
                                      : rounded_bytes(even, odd);
        if constexpr (Remainders) {
            const auto left_over = [&](U32 some, U32 taken) HEXLOOM_LAMBDA {
                const U32 whole = rounds_at_once ? words_of(bits_as<U16>(some) << 8) : some;
                const U16 rest = bits_as<U16>(weights(whole, middle)) - bits_as<U16>(taken);
                return words_of(lane_smaller(bits_as<I16>(rest), I16{} + 127));
            };
            const VectorPair taken = swap_runs<1>(U32{}, result);
            result = swap_runs<1>(left_over(quants.first, taken.first),
                                  left_over(quants.second, taken.second))
                         .first;
        }
        sum = add_bytes(sum, result);
        return result;
    }
};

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
        U32* places[4];
        unrolled<4>([&](int tile) HEXLOOM_LAMBDA {
            ahead[tile] = rounder.read(own.block, plane_of(0, tile));
        });
        unrolled<turns>([&](int turn) HEXLOOM_LAMBDA {
            U32 bytes[4];
            unrolled<4>([&](int tile) HEXLOOM_LAMBDA {
                const int sub = plane_of(turn, tile) * 4 / Q::sub_block;
                bytes[tile] =
                    rounder.bytes(ahead[tile], S::of(own.steps, sub), S::of(own.middles, sub));
                ahead[tile] = rounder.read(own.block, plane_of(smaller(turn + 1, turns - 1), tile));
            });
            unrolled<4>([&](int tile) HEXLOOM_LAMBDA {
                if (turn % tile_planes == 0) {
                    places[tile] = in_register(to + 2 * plane_of(turn, tile));
                }
                places[tile][turn % tile_planes] = bytes[tile];
            });
        });
        to += Q::block / 2;
    });
    return bounds;
}

/// The same with the steps that `find_steps` has left. Each sub-block is read during the one
/// before, so the last reads too far, as `each_plane` does.
template <class Q, bool Remainders>
HEXLOOM_INLINE U32 round_blocks(Tiles<Q> tiles, uint32_t blocks, const F32* steps, F32 down,
                                Rounder<Q, Remainders>& rounder, U32* __restrict to) {
    using C = Centred<Q>;
    static_assert(Q::sub_block == matrix_side);
    const F32 step_down = from_bits(bits(down) + ((7 - C::shift) << 23));
    I16 ahead[2] = {fixed_point(steps[0], step_down), fixed_point(steps[C::kept - 1], down)};
    U32 quants[tile_planes];
    unrolled<tile_planes>([&](int p)
                              HEXLOOM_LAMBDA { quants[p] = rounder.read(tiles.at(0, 0), p); });
    U32 bounds{};
    loop<true>(blocks, [&](uint32_t i) HEXLOOM_LAMBDA {
        unrolled<C::sub_blocks>([&](int sub) HEXLOOM_LAMBDA {
            const I16 step = ahead[0];
            const I16 middle = ahead[1];
            bounds += words_of(magnitudes(step) + (Q::has_minimum ? magnitudes(middle) : U16{})) &
                      0xFFFFU;
            steps += C::kept;
            ahead[0] = fixed_point(steps[0], step_down);
            ahead[1] = Q::has_minimum ? fixed_point(steps[1], down) : middle;
            if constexpr (Q::has_minimum) { // or a qfloat would be moved on its way there
                finish_here(ahead[0]);
                finish_here(ahead[1]);
            }
            const bool is_last = sub + 1 == C::sub_blocks;
            U32 next[tile_planes];
            unrolled<tile_planes>([&](int p) HEXLOOM_LAMBDA {
                next[p] = rounder.read(tiles.at(is_last ? i + 1 : i, 0),
                                       is_last ? p : (sub + 1) * tile_planes + p);
            });
            unrolled<tile_planes>([&](int p) HEXLOOM_LAMBDA {
                to[p] = rounder.bytes(quants[p], step, middle);
                quants[p] = next[p];
            });
            to += vectors_per_tile;
        });
    });
    return bounds;
}

template <bool Remainders, class Q>
__attribute__((noinline)) void unpack_bytes(Tiles<Q> tiles, uint32_t blocks, F32* steps, U32* to,
                                            ByteRows& rows) {
    constexpr bool has_packed_scales = requires { Q::scales(tiles.at(0, 0), 0); };
    F32 bound;
    if constexpr (has_packed_scales) {
        bound = from_bits(bound_super_blocks(tiles, blocks));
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
        bounds = round_blocks(tiles, blocks, steps, scale.down, rounder, to);
    }
    rows.sum = rounder.sum;
    rows.envelope = bounds / (256 / Q::sub_block);
}

} // namespace

void unpack_wide(const WeightChunk& chunk, bool remainders, F32* steps, U32* to, ByteRows& rows) {
    quant::All::with(chunk.type, [&]<class Q>(Q) {
        (remainders ? unpack_bytes<true, Q> : unpack_bytes<false, Q>)({chunk.piece.data},
                                                                      chunk.columns / Q::block,
                                                                      steps, to, rows);
    });
}

} // namespace hexloom::HEXLOOM_ISA
