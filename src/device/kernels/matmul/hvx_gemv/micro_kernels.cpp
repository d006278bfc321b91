// The GEMV's inner loops, one for each weight type. Weights come from the scratchpad by vector
// loads, and activations from the cache by scalar loads, straight into the dot product's scalar
// operand.

#include "device/exec/stream.h"
#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/matmul/hvx_gemv/planes.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A row of activations has a scale and a sum for each 32 columns, and a sum for each 16 too.
constexpr int scaled_columns = 32;
constexpr int half_sum_columns = 16;
constexpr size_t span_scales = span_columns / scaled_columns;
constexpr size_t span_half_sums = span_columns / half_sum_columns;
/// Sub-blocks whose scales share a word, a byte each.
constexpr int word_scales = 4;

/// The activations of one plane. Two planes share a load of eight bytes.
HEXLOOM_INLINE uint32_t four_values(const int8_t* values, int plane) {
    const auto eight = read_aligned<uint64_t>(values + static_cast<size_t>(plane / 2) * 8);
    return static_cast<uint32_t>(eight >> plane % 2 * 32);
}

/// `to_float` for a number below 2^24. Before v73 that is done in software, and half of the work
/// is a rounding that such a number does not need.
HEXLOOM_INLINE F32 small_to_float(I32 a) {
#if defined(__HVX__) && __HVX_ARCH__ < 73
    const HVX_Vector magnitude = Q6_Vw_vabs_Vw(raw(a));
    const auto zeros = bits_as<I32>(Q6_Vuw_vcl0_Vuw(magnitude));
    const auto digits = bits_as<I32>(Q6_Vw_vasl_VwVw(magnitude, raw(zeros - 8)));
    const I32 word = add_shifted(digits, 157 - zeros, -23) | (a & INT32_MIN);
    return from_bits(words_of(a == 0 ? a : word));
#else
    return to_float(a);
#endif
}

/// The dot product of one sub-block's quants with their activations.
template <class Q>
HEXLOOM_INLINE I32 sub_block_dots(const GemvTile<Q>& tile, int sub, const int8_t* block_values) {
    constexpr int planes = Q::sub_block / 4;
    using Fields = decltype(plane_fields(tile, 0));
    I32 total{};
    bool empty = true;
    unrolled<Fields::terms>([&](int term) HEXLOOM_LAMBDA {
        // A chain of steps runs for as long as the planes have one excess.
        I32 chain{};
        int excess = 0;
        const auto close = [&]() HEXLOOM_LAMBDA {
            if (empty) {
                total = excess >= 0 ? chain >> excess : chain * (1 << -excess);
            } else {
                total = excess == 0 ? total + chain : add_shifted(total, chain, excess);
            }
            empty = false;
        };
        unrolled<planes>([&](int step) HEXLOOM_LAMBDA {
            const int plane = sub * planes + step;
            const Field field = plane_fields(tile, plane).term(term);
            const uint32_t four = four_values(block_values, plane);
            if (step > 0 && field.excess == excess) {
                chain = Isa::Dot<255>::step(chain, field.bytes, four);
                return;
            }
            if (step > 0) {
                close();
            }
            chain = dot_bytes(field.bytes, four);
            excess = field.excess;
        });
        close();
    });
    return total;
}

/// For blocks below 256. Two strips go together, and share all that is done with the activations.
template <class Q>
HEXLOOM_INLINE void two_strips(const GemvOperands& in, const uint8_t* first, const uint8_t* second,
                               float* const (&results)[2]) {
    constexpr int subs = Q::block / scaled_columns;
    // A d that several sub-blocks share would be spilled, which a qfloat must not be.
    constexpr bool rounds_d = subs > 1;
    Unrounded totals[2] = {unrounded(read_aligned<Floats>(results[0])),
                           unrounded(read_aligned<Floats>(results[1]))};
    const int8_t* values = in.values;
    const float* scales = in.scales;
    const int32_t* sums = in.sums;
#pragma GCC unroll 1
    for (uint32_t left = in.blocks; left > 0; --left) {
        unrolled<2 * subs>([&](int i) HEXLOOM_LAMBDA {
            const int sub = i / 2;
            const GemvTile<Q> tile{{first, second}, i % 2};
            const I32 dots = sub_block_dots(tile, sub, values) - Q::zero * sums[sub];
            Unrounded term = rounds_d
                                 ? product(small_to_float(dots) * scales[sub], rounded(Q::d(tile)))
                                 : product(small_to_float(dots), scales[sub]) * Q::d(tile);
            if constexpr (Q::has_minimum) {
                term = term + product(small_to_float(I32{} + sums[sub]), scales[sub]) * Q::m(tile);
            }
            totals[i % 2] = totals[i % 2] + term;
        });
        first += Tiles<Q>::pitch;
        second += Tiles<Q>::pitch;
        values += Q::block;
        scales += subs;
        sums += subs;
    }
    write_aligned(results[0], rounded(totals[0]).v);
    write_aligned(results[1], rounded(totals[1]).v);
}

/// For blocks of 256, whose sums stay in integers.
template <class Q>
HEXLOOM_INLINE void one_strip(const GemvOperands& in, const uint8_t* tiles, float* results) {
    constexpr int subs = Q::block / Q::sub_block;
    // Counted: from v79, quants of two fields would spill more than that saves.
#if __HVX_ARCH__ >= 79
    constexpr bool rebases = decltype(plane_fields(GemvTile<Q>{}, 0))::terms == 1;
#else
    constexpr bool rebases = true;
#endif
    F32 total = read_aligned<Floats>(results);
#if __HVX_ARCH__ >= 79
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
    for (size_t block = 0; block < in.blocks; ++block) {
        const uint8_t* own = tiles + block * Tiles<Q>::pitch;
        const GemvTile<Q> tile{{own, own}, 0, rebases};
        const auto sum_of = [&](int sub) HEXLOOM_LAMBDA -> uint32_t {
            if constexpr (Q::sub_block == half_sum_columns) {
                const int16_t* four = in.half_sums + block * span_half_sums + sub / 4 * size_t{4};
                return read_aligned<uint64_t>(four) >> sub % 4 * 16;
            } else {
                const int32_t* two = in.sums + block * span_scales + sub / 2 * size_t{2};
                return read_aligned<uint64_t>(two) >> sub % 2 * 32;
            }
        };
        I32 whole{};
        I32 offset{}; // the sums of the activations, weighted by the minimums or else by the scales
        unrolled<subs>([&](int turn) HEXLOOM_LAMBDA {
            // All of Q3_K's even sub-blocks share four words of high bits.
            const int sub = Q::sub_block_at(
                Q::type == Type::Q3_K ? turn % 4 + turn / 8 * 4 + turn / 4 % 2 * 8 : turn);
            const U32 factors =
                alternate_bytes(four_scales(tile, sub / word_scales), sub % 2, Q::scale_zero);
            whole =
                add_times_low_half(whole, sub_block_dots(tile, sub, in.values + block * Q::block),
                                   factors >> sub / 2 % 2 * 16);
            // Sub-blocks two apart share a word of factors, so the first adds the offsets of both.
            if (const bool first_of_two = sub % word_scales < 2; first_of_two) {
                U32 weights = factors;
                if constexpr (Q::has_minimum) {
                    weights = alternate_bytes(Q::minimums(tile, sub / word_scales), sub % 2, 0);
                }
                offset =
                    add_dot_pairs(offset, weights, (sum_of(sub) & 0xFFFFU) | sum_of(sub + 2) << 16);
            }
        });
        F32 term;
        if constexpr (Q::has_minimum) {
            term = rounded(product(to_float(whole), rounded(Q::d(tile))) +
                           product(to_float(offset), rounded(Q::m(tile))));
        } else {
            term = to_float(whole - offset * Q::zero) * rounded(Q::d(tile));
        }
        total = fma(term, in.scales[block * span_scales], total);
    }
    write_aligned(results, total.v);
}

template <class Q> void gemv_micro_kernel(const GemvOperands& operands) {
    const GemvOperands in = operands;
    const size_t strip_bytes = in.blocks * Tiles<Q>::pitch;
#pragma GCC unroll 1
    for (size_t strip = 0; strip < in.strips; strip += Q::super ? 1 : 2) {
        const uint8_t* tiles = in.tiles + strip * strip_bytes;
        float* results = in.results + strip * tile_rows;
        if constexpr (Q::super) {
            one_strip<Q>(in, tiles, results);
        } else {
            const size_t other = strip + 1 < in.strips ? 1 : 0; // an odd one is done twice
            two_strips<Q>(in, tiles, tiles + other * strip_bytes,
                          {results, results + other * tile_rows});
        }
    }
}

template <class Q> void ternary_strips(const GemvOperands& operands) {
    using Shape = typename Q::Shape;
    constexpr int planes = Shape::sub_block / 4;
    const GemvOperands in = operands;
    const uint8_t* tile = in.tiles;
#pragma GCC unroll 1
    for (size_t strip = 0; strip < in.strips; ++strip) {
        F32 total = read_aligned<Floats>(in.results + strip * tile_rows);
#ifdef __HVX__
#pragma clang loop pipeline(disable) // it would take long, and gain nothing
#endif
#pragma GCC unroll 1
        for (size_t at = 0; at < in.blocks; ++at, tile += Tiles<Q>::pitch) {
            const GemvTile<Q> block{{tile, tile}, 0, true};
            I32 whole{};
            I32 dots{};
            each_ternary_plane(block, whole, [&](int plane, U32 quants) HEXLOOM_LAMBDA {
                const int sub = plane / planes;
                if (plane % planes == 0) {
                    dots = I32{} - Shape::zero * in.sums[at * span_scales + sub];
                }
                dots = Isa::Dot<255>::step(dots, quants,
                                           four_values(in.values + at * span_columns, plane));
                if (plane % planes == planes - 1) {
                    whole = add_times_low_half(whole, dots, Q::scale(block, plane / 4));
                }
            });
            const F32 d = Q::d(TileBlock<Q>{aligned_in_scratchpad(tile), 0});
            total = fma(to_float(whole) * d, in.scales[at * span_scales], total);
        }
        write_aligned(in.results + strip * tile_rows, total.v);
    }
}

} // namespace

GemvMicroKernel* gemv_micro_kernel_for(Type weights) {
    GemvMicroKernel* found = codebook_micro_kernel_for(weights);
    quant::All::with(weights, [&]<class Q>(Q) HEXLOOM_LAMBDA { found = gemv_micro_kernel<Q>; });
    quant::Expanded::with(weights, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        if constexpr (has_gemv(Q::type) && Q::words == 0) {
            found = ternary_strips<Q>;
        }
    });
    return found;
}

} // namespace hexloom::HEXLOOM_ISA
