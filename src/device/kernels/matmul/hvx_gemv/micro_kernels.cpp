// The GEMV's inner loops, one for each weight type. Weights come from the scratchpad by vector
// loads, and activations from the cache by scalar loads, straight into the dot product's scalar
// operand.

#include "device/exec/stream.h"
#include "device/kernels/matmul/expand.h"
#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/matmul/hvx_gemv/planes.h"
#include "device/kernels/quant/expanded_formats.h"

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
            Unrounded term = rounds_d ? product(to_float(dots) * scales[sub], rounded(Q::d(tile)))
                                      : product(to_float(dots), scales[sub]) * Q::d(tile);
            if constexpr (Q::has_minimum) {
                term = term + product(to_float(I32{} + sums[sub]), scales[sub]) * Q::m(tile);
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

/// Bytes 0 and 2, or 1 and 3, less `zero`, as signed halves.
HEXLOOM_INLINE U32 alternate_bytes(U32 four, int odd, int16_t zero) {
    return bits_as<U32>(bits_as<I16>(four >> 8 * odd & 0x00FF00FFU) - zero);
}

/// For blocks of 256, whose sums stay in integers.
template <class Q>
HEXLOOM_INLINE void one_strip(const GemvOperands& in, const uint8_t* tiles, float* results) {
    constexpr int subs = Q::block / Q::sub_block;
    F32 total = read_aligned<Floats>(results);
#pragma GCC unroll 1
    for (size_t block = 0; block < in.blocks; ++block) {
        const uint8_t* own = tiles + block * Tiles<Q>::pitch;
        const GemvTile<Q> tile{{own, own}, 0};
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

/// For the types of quant/expanded_formats.h that have blocks of 256.
template <int SubBlock>
__attribute__((noinline)) void expanded_strips(const GemvOperands& in, Type type) {
    using Dot = Isa::Dot<255>;
    Expand* const expand = expansion_of(type);
    Panel& panel = *reinterpret_cast<Panel*>(in.panel);
    const size_t tile_pitch = streamed_pitch(tile_bytes(type));
    const uint8_t* tile = in.tiles;
    for (size_t strip = 0; strip < in.strips; ++strip) {
        float* results = in.results + strip * tile_rows;
        for (size_t block = 0; block < in.blocks; ++block, tile += tile_pitch) {
            expand(tile, span_columns, in.codebook, panel);
            const int8_t* values = in.values + block * span_columns;
            I32 whole{};
            unrolled<span_columns / SubBlock>([&](size_t sub) HEXLOOM_LAMBDA {
                I32 dots{};
                unrolled<SubBlock / 4>([&](size_t step) HEXLOOM_LAMBDA {
                    const size_t plane = sub * (SubBlock / 4) + step;
                    const uint32_t four = four_values(values, static_cast<int>(plane));
                    dots = Dot::step(dots, panel.quants[plane][0], four);
                });
                whole += Dot::widen(dots, panel.factors[sub][0]);
            });
            unrolled<span_columns / SubBlock / 2>([&](size_t pair) HEXLOOM_LAMBDA {
                const auto* two =
                    reinterpret_cast<const uint32_t*>(in.sums) + block * span_scales + 2 * pair;
                const uint32_t sums =
                    SubBlock == half_sum_columns
                        ? read_aligned<uint32_t>(in.half_sums + block * span_half_sums + 2 * pair)
                        : low_halves(two[0], two[1]);
                whole = add_dot_pairs(whole, panel.offsets[pair][0], sums);
            });
            write_aligned(results,
                          fma(to_float(whole) * panel.d[0][0], in.scales[block * span_scales],
                              read_aligned<Floats>(results))
                              .v);
        }
    }
}

} // namespace

GemvMicroKernel* gemv_micro_kernel_for(Type weights) {
    GemvMicroKernel* found = nullptr;
    quant::All::with(weights, [&]<class Q>(Q) HEXLOOM_LAMBDA { found = gemv_micro_kernel<Q>; });
    quant::Expanded::with(weights, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        if constexpr (has_gemv(Q::type)) {
            found = [](const GemvOperands& in) {
                expanded_strips<Q::Shape::sub_block>(in, Q::type);
            };
        }
    });
    return found;
}

} // namespace hexloom::HEXLOOM_ISA
