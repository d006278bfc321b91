// Weights as right tiles.
//
// Quantised weights go through fixed point, 64 to a vector, and never through F32. A first pass
// over a chunk's scales finds each row's largest possible weight, which becomes at most 2^15. Then
// a weight is one rounded product of its quant with its step, plus its minimum, and is within 2^-15
// of that largest before it is rounded to a half or a byte.

#ifdef HEXLOOM_SCRATCHPAD

#include "device/kernels/matmul/expand.h"
#include "device/kernels/matmul/hmx_gemm/gemm.h"
#include "device/kernels/matmul/retile.h"
#include "device/kernels/quant/expanded_formats.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A format's quants as signed bytes that use their top bits: (quant - centre) * 128 / reach.
template <class Q> struct Centred {
    static constexpr uint32_t centre = Q::has_minimum ? (Q::largest + 1) / 2 : Q::zero;
    static constexpr uint32_t reach =
        1U << (32 - __builtin_clz(larger<uint32_t>(centre - 1, Q::largest - centre)));
    static constexpr int shift = 7 - __builtin_ctz(reach);
    static constexpr int sub_blocks = Q::block / Q::sub_block;
    /// In `steps`, a sub-block has its step, and perhaps the weight of its centre.
    static constexpr size_t kept = Q::has_minimum ? 2 : 1;

    HEXLOOM_INLINE static U32 bytes(const TileBlock<Q>& block, int plane) {
        return words_of(bits_as<U8>(Q::quants(block, plane) << shift) -
                        static_cast<uint8_t>(centre << shift));
    }
};

/// Calls body(i) for each i below `count`. A long body schedules well as it is, and clang's
/// software pipeliner would take seconds over it.
template <bool Long, class Body> HEXLOOM_INLINE void loop(uint32_t count, const Body& body) {
#ifdef __HVX__
    if constexpr (Long) {
#pragma clang loop unroll(disable) pipeline(disable)
        for (uint32_t i = 0; i < count; ++i) {
            body(i);
        }
        return;
    }
#endif
#pragma GCC unroll 1
    for (uint32_t i = 0; i < count; ++i) {
        body(i);
    }
}

/// Fixed-point numbers are rounded from floats with this many more bits, since a sum with
/// 1.5 * 2^23 is off by one in qfloat.
constexpr int guard_bits = 6;

HEXLOOM_INLINE I16 fixed_point(F32 value, F32 factor) {
    constexpr float magic = 0x1.8p23F;
    return narrowed_twice<guard_bits>(bits_as<I32>(bits(fma(value, factor, magic)) - bits(magic)));
}

/// Fills `steps`, and returns a bound on each row's weights.
template <class Q>
__attribute__((noinline)) F32 find_steps(Tiles<Q> tiles, uint32_t blocks, F32* __restrict steps) {
    using C = Centred<Q>;
    constexpr float reach = C::reach;
    F32 largest = 0.0F;
    const auto some = [&]<int Blocks>(Constant<Blocks>, uint32_t first) HEXLOOM_LAMBDA {
        unrolled<Blocks * C::sub_blocks>([&](int i) HEXLOOM_LAMBDA {
            const TileBlock<Q> block = tiles.at(first + i / C::sub_blocks, 0);
            const int sub = i % C::sub_blocks;
            if (Q::type == Type::Q2_K && sub % 4 == 0) {
                __asm__ volatile("" ::: "memory"); // all sixteen at once would spill a qfloat
            }
            F32 step = block.d();
            if constexpr (Q::super) {
                step = step * to_float(bits_as<I32>(Q::scale(block, sub)) - Q::scale_zero);
            }
            *steps++ = step;
            if constexpr (Q::has_minimum) {
                F32 minimum = block.m();
                if constexpr (Q::super) {
                    minimum = minimum * to_float(bits_as<I32>(Q::minimum(block, sub)));
                }
                const F32 half_range = step * reach;
                const F32 middle = *steps++ = half_range + minimum;
                largest = larger_magnitude(largest, abs(half_range) + abs(middle));
            } else {
                largest = larger_magnitude(largest, step);
            }
        });
    };
    constexpr int group = C::sub_blocks > 1 ? 1 : 8;
    loop<true>(blocks / group,
               [&](uint32_t i) HEXLOOM_LAMBDA { some(Constant<group>{}, i * group); });
    loop<true>(blocks % group,
               [&](uint32_t i) HEXLOOM_LAMBDA { some(Constant<1>{}, blocks / group * group + i); });
    // In integers, so that a bound that is a power of two stays one.
    const U32 raised = bits(largest) + (Q::has_minimum ? 0 : (7 - C::shift) << 23);
    return from_bits(lane_smaller(raised, U32{} + 0x7F800000U));
}

/// Calls put(plane of the block, even columns, odd ones) with fixed-point weights, and next() after
/// each block. `down` has the guard bits.
template <class Q, class Put, class Next>
HEXLOOM_INLINE void each_plane(Tiles<Q> tiles, uint32_t blocks, const F32* steps, F32 down,
                               const Put& put, const Next& next) {
    using C = Centred<Q>;
    constexpr int planes = Q::sub_block / 4;
    const F32 step_down = from_bits(bits(down) + ((7 - C::shift) << 23));
    // A sub-block's factors and quants are read during the one before, so the last reads a block
    // too far. More of the scratch follows the tiles, and `steps` has one to spare.
    I16 ahead[2] = {fixed_point(steps[0], step_down), fixed_point(steps[C::kept - 1], down)};
    U32 bytes[planes];
    unrolled<planes>([&](int p) HEXLOOM_LAMBDA { bytes[p] = C::bytes(tiles.at(0, 0), p); });
    loop<(C::sub_blocks > 1)>(blocks, [&](uint32_t i) HEXLOOM_LAMBDA {
        const TileBlock<Q> block = tiles.at(i, 0);
        unrolled<C::sub_blocks>([&](int sub) HEXLOOM_LAMBDA {
            const I16 step = ahead[0];
            const I16 middle = ahead[1];
            steps += C::kept;
            ahead[0] = fixed_point(steps[0], step_down);
            ahead[1] = Q::has_minimum ? fixed_point(steps[1], down) : middle;
            const auto weights = [&](U32 quants) HEXLOOM_LAMBDA {
                const I16 product = multiply_q15(bits_as<I16>(quants), step);
                return Q::has_minimum ? add_saturated(product, middle) : product;
            };
            unrolled<planes>([&](int p) HEXLOOM_LAMBDA {
                const VectorPair raised = swap_runs<1>(U32{}, bytes[p]);
                put(sub * planes + p, weights(raised.first), weights(raised.second));
                bytes[p] = sub + 1 < C::sub_blocks ? C::bytes(block, (sub + 1) * planes + p)
                                                   : C::bytes(tiles.at(i + 1, 0), p);
            });
        });
        next();
    });
}

template <class Q>
__attribute__((noinline)) F32 unpack_halves(Tiles<Q> tiles, uint32_t blocks, F32* steps,
                                            U32* __restrict to) {
    const PowerScale<weight_exponent + guard_bits, 0> scale(
        larger_magnitude(0x1p-90F, find_steps(tiles, blocks, steps)));
    each_plane(
        tiles, blocks, steps, scale.down,
        [&](int plane, I16 even, I16 odd) HEXLOOM_LAMBDA {
            to[2 * plane] = halves_of_integers(even);
            to[2 * plane + 1] = halves_of_integers(odd);
        },
        [&]() HEXLOOM_LAMBDA { to += Q::block / 2; });
    return scale.up;
}

template <class Q>
__attribute__((noinline)) F32 unpack_bytes(Tiles<Q> tiles, uint32_t blocks, F32* steps,
                                           U32* __restrict to, Conversion* conversions) {
    const ByteScale scale(larger_magnitude(0x1p-90F, find_steps(tiles, blocks, steps)),
                          127 << (8 + guard_bits));
    I32 sums[2] = {};
    each_plane(
        tiles, blocks, steps, scale.down,
        [&](int plane, I16 even, I16 odd) HEXLOOM_LAMBDA {
            const U32 bytes = to[plane] = rounded_bytes(even, odd);
            sums[plane % 2] = add_bytes(sums[plane % 2], bytes);
        },
        [&]() HEXLOOM_LAMBDA { to += Q::block / 4; });
    // The bias takes off the tokens' offset.
    set_conversions(conversions, planes_of(TileFormat::Bytes), dropped_sum_bits,
                    (sums[0] + sums[1]) * -128);
    return scale.up * (1.0F / (256 >> dropped_sum_bits)); // the planes fill a word's top bytes
}

/// The step of each run of 16 columns of an expanded type.
template <class Q> void find_run_steps(Tiles<Q> tiles, uint32_t columns, F32* steps) {
    constexpr int runs = info(Q::type).block / 16;
    loop<true>(columns / info(Q::type).block, [&](uint32_t i) HEXLOOM_LAMBDA {
        const TileBlock<Q> block = tiles.at(i, 0);
        if constexpr (Q::Shape::super) {
            const F32 d = Q::d(block);
            unrolled<runs>([&](int run) HEXLOOM_LAMBDA {
                *steps++ = d * to_float(bits_as<I32>(Q::scale(block, run)));
            });
        } else {
            unrolled<runs>([&](int run) HEXLOOM_LAMBDA { *steps++ = Q::step(block, run); });
        }
    });
}

/// As `unpack_halves`, by way of a panel of bytes that are `zero` too large. Centred, they leave
/// `shift` bits free.
__attribute__((noinline)) F32 unpack_expanded(const WeightChunk& chunk, const uint8_t* tiles,
                                              const F32* steps, uint32_t zero, uint32_t shift,
                                              U32* __restrict to) {
    F32 largest = 0x1p-90F;
    for (uint32_t run = 0; run < chunk.columns / 16; ++run) {
        largest = larger_magnitude(largest, steps[run]);
    }
    const uint32_t reach = (7 - shift) << 23; // as an exponent
    const PowerScale<weight_exponent + guard_bits, 0> scale(
        from_bits(lane_smaller(bits(largest) + reach, U32{} + 0x7F800000U)));
    const F32 step_down = from_bits(bits(scale.down) + reach);
    const auto centre = bits_as<U8>(U32{} + (zero << shift) * 0x01010101U);
    const size_t span_bytes =
        span_columns / info(chunk.type).block * size_t{streamed_pitch(tile_bytes(chunk.type))};
    Expand* const expand = expansion_of(chunk.type);
    Panel panel;
    for (uint32_t left = 0; left < chunk.columns; left += span_columns, tiles += span_bytes) {
        const uint32_t columns = smaller(span_columns, chunk.columns - left);
        expand(tiles, columns, chunk.codebook, panel);
        loop<true>(columns / 16, [&](uint32_t run) HEXLOOM_LAMBDA {
            const I16 step = fixed_point(*steps++, step_down);
            unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                const U8 bytes = bits_as<U8>(panel.quants[4 * run + i][0] << shift) - centre;
                const VectorPair raised = swap_runs<1>(U32{}, words_of(bytes));
                *to++ = halves_of_integers(multiply_q15(bits_as<I16>(raised.first), step));
                *to++ = halves_of_integers(multiply_q15(bits_as<I16>(raised.second), step));
            });
        });
    }
    return scale.up;
}

/// Transposes rows of 16-bit floats, and then scales them where they lie. A row that is not finite
/// becomes zeros, so that it cannot reach other rows' sums, and its factor NaN.
template <Type T> F32 unpack_floats(const WeightChunk& chunk, Tile* to) {
    const uint32_t pairs = ceil_div(chunk.columns, 2 * lanes);
    const Piece piece = chunk.piece;
    U16 highest{};
    for (uint32_t i = 0; i < pairs; ++i) {
        const U32 wanted = first_halves(chunk.columns - i * 2 * lanes);
        transpose_halves(
            [&](uint32_t row) HEXLOOM_LAMBDA {
                const uint8_t* from = piece.data + smaller(row, piece.rows - 1) * piece.stride;
                return reinterpret_cast<const U32*>(from)[i] & wanted;
            },
            to + 2 * i,
            [&](U32 both) HEXLOOM_LAMBDA {
                highest = lane_larger(highest, bits_as<U16>(both & 0x7FFF7FFFU));
            });
    }
    const auto widened = [](U32 both) HEXLOOM_LAMBDA {
        return T == Type::F16 ? floats_of_halves(both)
                              : FloatPair{from_bits(both << 16), from_bits(both & 0xFFFF0000U)};
    };
    const U32 top = lane_larger(words_of(highest) & 0xFFFFU, words_of(highest) >> 16);
    const I32 finite = top < (T == Type::F16 ? 0x7C00U : 0x7F80U);
    const PowerScale<weight_exponent, 0> scale(select(finite, widened(top).even, 0.0F));
    for (U32 *at = vectors_of(to), *end = vectors_of(to + 2 * pairs); at != end; at += 8) {
        U32 some[8];
        unrolled<8>([&](int i) HEXLOOM_LAMBDA {
            some[i] = scaled_halves(widened(at[i] & words_of(finite)), {scale.down, scale.down});
        });
        unrolled<8>([&](int i) HEXLOOM_LAMBDA { at[i] = some[i]; });
    }
    return select(finite, scale.up, __builtin_nanf(""));
}

} // namespace

F32 unpack_weights(const Call& call, const GemmParams& params, const WeightChunk& chunk, Tile* to,
                   Conversion* conversions) {
    if (is_float(chunk.type)) {
        return (chunk.type == Type::F16 ? unpack_floats<Type::F16>
                                        : unpack_floats<Type::BF16>)(chunk, to);
    }
    const uint8_t* tiles =
        chunk.tiled ? chunk.piece.data
                    : retile(chunk.type, chunk.piece, call.scratch<uint8_t>(params.retiled));
    F32* steps = call.scratch<F32>(params.steps);
    U32 up{}; // as bits, which clang does not copy by memcpy
    quant::Expanded::with(chunk.type, [&]<class Q>(Q) {
        using C = Centred<typename Q::Shape>;
        find_run_steps(Tiles<Q>{tiles}, chunk.columns, steps);
        up = bits(unpack_expanded(chunk, tiles, steps, C::centre, C::shift, vectors_of(to)));
    });
    quant::All::with(chunk.type, [&]<class Q>(Q) {
        const uint32_t blocks = chunk.columns / Q::block;
        up = bits(params.format == TileFormat::Bytes
                      ? unpack_bytes(Tiles<Q>{tiles}, blocks, steps, vectors_of(to), conversions)
                      : unpack_halves(Tiles<Q>{tiles}, blocks, steps, vectors_of(to)));
    });
    return from_bits(up);
}

} // namespace hexloom::HEXLOOM_ISA

#endif
