// A span of tiles as right tiles of bare quants, with its factors apart.

#include "device/kernels/matmul/hvx_gemv/diagonal.h"
#include "device/kernels/matmul/hvx_gemv/planes.h"
#include "device/kernels/quant/codebook_pipeline.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The low bits that a sub-block's sum must lose to fit a signed half.
template <class Shape> constexpr uint32_t dropped_bits() {
    uint32_t dropped = 0;
    while (Shape::sub_block * 127 * larger(Shape::zero, Shape::largest - Shape::zero) >> dropped >=
           INT16_MAX) {
        ++dropped;
    }
    return dropped;
}

/// Takes a span's planes, and writes the conversions of their products.
template <class Shape> class RightRuns {
public:
    static constexpr int products = 32 / Shape::sub_block;
    static constexpr int planes = span_columns / 4 / products;
    static constexpr uint32_t dropped = dropped_bits<Shape>();
    static constexpr float unit = 1 << dropped; ///< of a sum

    explicit RightRuns(U32* to) : to_(to) {}

    HEXLOOM_INLINE void put(int plane, U32 quants) {
        nth(to_, plane) = words_of(bits_as<U8>(quants) - uint8_t{Shape::zero});
        add(plane, quants);
    }
    /// All of that but the writing. It may take a product's quants in any order.
    HEXLOOM_INLINE void add(int plane, U32 quants) {
        I32& sum = sums_[plane / planes];
        zero_ = Shape::zero;
        sum = Isa::Dot<255>::step(sum, quants, 0x01010101U);
    }

    /// The same for quants less their zero, a sub-block's in order. Their sum stays in bytes while
    /// it fits.
    HEXLOOM_INLINE void put_centred(int plane, U32 quants) {
        constexpr int together = Shape::largest == 255 ? 1
                                 : Shape::largest > 24 ? 4
                                                       : Shape::sub_block / 4;
        nth(to_, plane) = quants;
        bytes_ = bits_as<U8>(quants) + (plane % together == 0 ? U8{} : bytes_);
        if (plane % together == together - 1) {
            sums_[plane / planes] = add_bytes(sums_[plane / planes], words_of(bytes_));
        }
    }

    HEXLOOM_INLINE I32& first_sum() { return sums_[0]; }

    /// The bias takes off the 128 that each left byte has. Ties go up and down in turn: with one
    /// bit dropped they are half of all sums, and would add up along a row.
    HEXLOOM_INLINE void convert(uint32_t span, Conversion* to) const {
        unrolled<products>([&](int i) HEXLOOM_LAMBDA {
            const int32_t rounding = dropped == 0 ? 0 : (1 << dropped >> 1) - (span + i) % 2;
            unrolled<2>([&](int plane) HEXLOOM_LAMBDA {
                auto* words = reinterpret_cast<U32*>(to + 2 * i + plane);
                words[0] = U32{} + byte_control(plane, dropped);
                words[1] = words_of(zero_ * 4 * planes * 128 + rounding - sums_[i] * 128);
            });
        });
    }

private:
    U32* to_;
    I32 sums_[products] = {};
    U8 bytes_{};
    int32_t zero_ = 0; ///< that each quant had as it was summed
};

/// The largest of all the halves of four vectors that belong to a row, in both of its halves.
HEXLOOM_INLINE U16 largest_of(const U32 (&pairs)[4], uint32_t mask) {
    U32 largest = pairs[0] & mask;
    unrolled<3>([&](int i) HEXLOOM_LAMBDA { see_halves(largest, pairs[i + 1] & mask); });
    const VectorPair both = swap_runs<2>(largest, largest);
    return bits_as<U16>(larger_as<U16>(both.first, both.second));
}

/// Writes a span's eight halves in fixed point, so that a row's largest has 15 bits. Returns their
/// unit, times 2^places, or NaN if one is not finite.
HEXLOOM_INLINE F32 fix_halves(const U32 (&pairs)[4], uint32_t places, U32* to) {
    constexpr uint16_t one = 15 << 10;
    constexpr uint16_t top = (15 + 14) << 10;
    const U16 exponent = largest_of(pairs, 0x7C007C00U);
    // A half holds a factor of up to 2^15. The product is then normal, and its exponent takes the
    // rest.
    const U16 whole = uint16_t{top + one} - exponent;
    const U16 factor = lane_smaller(whole, U16{} + uint16_t{30 << 10});
    unrolled<4>([&](int i) HEXLOOM_LAMBDA {
        const auto raised = bits_as<U16>(multiply_halves(pairs[i], words_of(factor)));
        to[i] = words_of(integers_of_halves(raised + (whole - factor)));
    });
    const U32 unit = (words_of(exponent) >> 3 & 0x1FU << 23) + ((127 - 15 - 14 + places) << 23);
    return from_bits(words_of(exponent) == 0x7C007C00U ? bits(not_a_number) : unit);
}

/// The same for MXFP4's exponents.
HEXLOOM_INLINE F32 fix_powers(const U32 (&pairs)[4], uint32_t places, U32* to) {
    const U16 largest = largest_of(pairs, 0x00FF00FFU);
    unrolled<4>([&](int i) HEXLOOM_LAMBDA {
        to[i] = words_of((U16{} + 0x4000) >>
                         lane_smaller<U16>(largest - bits_as<U16>(pairs[i]), U16{} + 15));
    });
    return from_bits(((words_of(largest) & 0xFFU) + (places - 1 - 14)) << 23);
}

template <class Q>
HEXLOOM_INLINE void unpack_span(const uint8_t* tiles, RightRuns<Q>& runs, SpanFactors& factors) {
    constexpr int subs = span_columns / Q::sub_block;
    constexpr int planes = Q::sub_block / 4;
    const auto tile_of = [&](int sub) HEXLOOM_LAMBDA {
        const auto at = [&](int each) HEXLOOM_LAMBDA {
            const size_t tile = each * Q::sub_block / Q::block;
            const size_t near = Q::super ? 0 : tile | 1;
            return rebased(tiles, near * Tiles<Q>::pitch) - (near - tile) * Tiles<Q>::pitch;
        };
        return GemvTile<Q>{{at(sub & ~2), at(sub | 2)}, Q::super ? 0 : sub / 2 % 2, Q::super};
    };
    if constexpr (Q::super) {
        const GemvTile<Q> tile = tile_of(0);
        unrolled<subs / 4>([&](int quad) HEXLOOM_LAMBDA {
            factors.scales[quad] =
                words_of(bits_as<U8>(four_scales(tile, quad)) - uint8_t{Q::scale_zero});
            if constexpr (Q::has_minimum) {
                factors.minimums[2 * quad] = alternate_bytes(Q::minimums(tile, quad), 0, 0);
                factors.minimums[2 * quad + 1] = alternate_bytes(Q::minimums(tile, quad), 1, 0);
            }
        });
        factors.d = rounded(Q::d(tile)) * runs.unit;
        if constexpr (Q::has_minimum) {
            factors.m = rounded(Q::m(tile));
        }
    } else {
        const auto fix = [&](size_t half, uint32_t places, U32* to) HEXLOOM_LAMBDA {
            U32 pairs[4];
            unrolled<4>([&](int i) HEXLOOM_LAMBDA {
                const GemvTile<Q> both = tile_of(i / 2 * 4 + i % 2);
                pairs[i] = Q::type == Type::MXFP4 ? both.bytes() : both.halves(half);
            });
            return Q::type == Type::MXFP4 ? fix_powers(pairs, places, to)
                                          : fix_halves(pairs, places, to);
        };
        factors.d = fix(Q::d_half, 15 + runs.dropped, factors.scales);
        if constexpr (Q::has_minimum) {
            factors.m = fix(Q::m_half, small_sum_shift, factors.minimums);
        }
    }
    unrolled_grid<subs, planes>([&](int turn, int step) HEXLOOM_LAMBDA {
        const int sub = Q::super ? Q::sub_block_at(turn) : turn;
        const int plane = sub * planes + step;
        if constexpr (requires { centred_bytes_of(tile_of(sub), 0); }) {
            runs.put_centred(plane, centred_bytes_of(tile_of(sub), plane % (Q::block / 4)));
        } else {
            runs.put(plane, plane_bytes_of(tile_of(sub), plane % (Q::block / 4)));
        }
    });
}

/// Puts the quants of a type with a codebook.
template <class Shape> struct RunsWriter : quant::PipelineUser {
    quant::PlaneWriter<Shape::zero> planes;
    RightRuns<Shape>& runs;

    HEXLOOM_INLINE Made take(int step, int half, int column, U32 quants) {
        runs.add(8 * step, quants);
        return planes.take(step, half, column, quants);
    }
};

template <class Q>
HEXLOOM_INLINE void put_factors(const GemvTile<Q>& block, F32 d, SpanFactors& factors) {
    unrolled<span_columns / Q::Shape::sub_block / 4>([&](int quad) HEXLOOM_LAMBDA {
        factors.scales[quad] =
            swap_runs<1>(scale_pair(block, 2 * quad), scale_pair(block, 2 * quad + 1)).first;
    });
    factors.d = d * RightRuns<typename Q::Shape>::unit;
}

template <class Q, class Shape>
void unpack_spans(const uint8_t* __restrict tiles, uint32_t first, uint32_t spans,
                  const U32* __restrict codebook, U32* __restrict quants,
                  Conversion* __restrict conversions, SpanFactors* __restrict factors) {
    static_assert(has_short_sub_blocks(Q::type) == (Shape::sub_block == 16));
    constexpr bool coded = info(Q::type).entries > 0;
    [[maybe_unused]] auto pipeline = [&]() HEXLOOM_LAMBDA {
        if constexpr (coded) {
            return quant::CodebookPipeline<Q>(codebook, tiles);
        } else {
            return nullptr;
        }
    }();
#ifdef __HVX__
#pragma clang loop pipeline(disable) // it would take long, and gain nothing
#endif
#pragma GCC unroll 1
    for (uint32_t span = first; span < first + spans; ++span) {
        RightRuns<Shape> runs(quants);
        [[maybe_unused]] const GemvTile<Q> block{{tiles, tiles}, 0, true};
        if constexpr (coded) {
            RunsWriter<Shape> user{{}, quant::PlaneWriter<Shape::zero>(quants), runs};
            pipeline.run_tile(span + 1 < first + spans ? tiles + Tiles<Q>::pitch : tiles, user);
            put_factors(block, rounded(coded_d<Q>(coded_half<Q>(block))), *factors++);
        } else if constexpr (is_expanded(Q::type)) {
            each_ternary_plane(block, runs.first_sum(), [&](int plane, U32 quants) HEXLOOM_LAMBDA {
                runs.put(plane, quants);
            });
            put_factors(block, Q::d(TileBlock<Q>{aligned_in_scratchpad(tiles), 0}), *factors++);
        } else {
            unpack_span<Q>(tiles, runs, *factors++);
        }
        runs.convert(span, conversions);
        tiles += span_columns / Shape::block * Tiles<Q>::pitch;
        quants += span_columns / 4;
        conversions += 2 * runs.products;
    }
}

} // namespace

DiagonalFormat diagonal_format_of(Type weights) {
    DiagonalFormat found{};
    quant::All::with(weights, [&]<class Q>(Q)
                                  HEXLOOM_LAMBDA { found = {unpack_spans<Q, Q>, Q::has_minimum}; });
    quant::Expanded::with(weights, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        if constexpr (has_gemv(Q::type)) {
            found = {unpack_spans<Q, typename Q::Shape>, false};
        }
    });
    return found;
}

} // namespace hexloom::HEXLOOM_ISA
