#pragma once

// Quantised weights go through fixed point, 64 to a vector, and never through F32. A first pass
// over a chunk's scales finds each row's largest possible weight, which becomes at most 2^15. Then
// a weight is one rounded product of its quant with its step, plus its minimum, and is within 2^-15
// of that largest before it is rounded to a half or a byte, or split into two bytes.

#include "device/kernels/matmul/hmx_gemm/gemm.h"
#include "device/kernels/matmul/weight_sources.h"

namespace hexloom::HEXLOOM_ISA {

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

/// Keeps the compiler from putting off the work that leads to a value.
HEXLOOM_INLINE void finish_here([[maybe_unused]] I16& value) {
#ifdef __HVX__
    __asm__ volatile("" : "+v"(value) : : "memory");
#endif
}

HEXLOOM_INLINE I16 fixed_point(F32 value, F32 factor) {
    constexpr float magic = 0x1.8p23F;
    return narrowed_twice<guard_bits>(bits_as<I32>(bits(fma(value, factor, magic)) - bits(magic)));
}

/// A row's bound is at least this, so that the factors made from it stay finite.
inline constexpr float least_bound = 0x1p-90F;

/// Fills `steps`, and returns a bound on each row's weights.
template <class Q>
__attribute__((noinline)) static F32 find_steps(Tiles<Q> tiles, uint32_t blocks,
                                                F32* __restrict steps) {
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
            if constexpr (Q::type == Type::Q2_0) {
                finish_here(ahead[0]); // its many constants would spill a qfloat on the way
            }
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
__attribute__((noinline)) static F32 unpack_halves(Tiles<Q> tiles, uint32_t blocks, F32* steps,
                                                   U32* __restrict to) {
    const PowerScale<weight_exponent + guard_bits, 0> scale(
        larger_magnitude(least_bound, find_steps(tiles, blocks, steps)));
    each_plane(
        tiles, blocks, steps, scale.down,
        [&](int plane, I16 even, I16 odd) HEXLOOM_LAMBDA {
            to[2 * plane] = halves_of_integers<gemm_weight_shift>(even);
            to[2 * plane + 1] = halves_of_integers<gemm_weight_shift>(odd);
        },
        [&]() HEXLOOM_LAMBDA { to += Q::block / 2; });
    return scale.up;
}

template <TileFormat Format, class Q>
__attribute__((noinline)) static F32 unpack_integers(Tiles<Q> tiles, uint32_t blocks, F32* steps,
                                                     U32* __restrict to, Conversion* conversions) {
    const ByteScale scale(larger_magnitude(least_bound, find_steps(tiles, blocks, steps)),
                          127 << (8 + guard_bits));
    const size_t low = size_t{split_tiles(blocks * Q::block)} / 2 * vectors_per_tile;
    IntegerRun<Format> run;
    each_plane(
        tiles, blocks, steps, scale.down,
        [&](int plane, I16 even, I16 odd) HEXLOOM_LAMBDA { run.put(to + plane, low, even, odd); },
        [&]() HEXLOOM_LAMBDA { to += Q::block / 4; });
    run.convert(conversions, 128);
    return scale.up * joined_unit;
}

/// As `unpack_weights`, for the types of formats.h that have minimums, or for those that have none.
/// The factors come as bits, which clang does not copy by memcpy.
template <bool Minimums>
U32 unpack_quantised(const WeightChunk& chunk, const uint8_t* tiles, TileFormat format, F32* steps,
                     U32* to, Conversion* conversions) {
    U32 up{};
    quant::All::with(chunk.type, [&]<class Q>(Q) {
        if constexpr (Q::has_minimum == Minimums) {
            const uint32_t blocks = chunk.columns / Q::block;
            const Tiles<Q> from{tiles};
            if (format == TileFormat::Bytes) {
                up = bits(unpack_integers<TileFormat::Bytes>(from, blocks, steps, to, conversions));
            } else if (format == TileFormat::SplitIntegers) {
                up = bits(unpack_integers<TileFormat::SplitIntegers>(from, blocks, steps, to,
                                                                     conversions));
            } else {
                up = bits(unpack_halves(from, blocks, steps, to));
            }
        }
    });
    return up;
}

// Each takes long to compile, and so has a file of its own.
extern template U32 unpack_quantised<true>(const WeightChunk&, const uint8_t*, TileFormat, F32*,
                                           U32*, Conversion*);
extern template U32 unpack_quantised<false>(const WeightChunk&, const uint8_t*, TileFormat, F32*,
                                            U32*, Conversion*);

} // namespace hexloom::HEXLOOM_ISA
