// Weights as right tiles: floats and the expanded types here, and the others in unpack.h.

#include "device/kernels/matmul/expand.h"
#include "device/kernels/matmul/hmx_gemm/unpack.h"
#include "device/kernels/matmul/retile.h"
#include "device/kernels/quant/expanded_formats.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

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
    F32 largest = least_bound;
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
                *to++ = halves_of_integers<gemm_weight_shift>(
                    multiply_q15(bits_as<I16>(raised.first), step));
                *to++ = halves_of_integers<gemm_weight_shift>(
                    multiply_q15(bits_as<I16>(raised.second), step));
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
    U32 highest{};
    for (uint32_t i = 0; i < pairs; ++i) {
        const U32 wanted = first_halves(chunk.columns - i * 2 * lanes);
        transpose_halves([&](uint32_t row)
                             HEXLOOM_LAMBDA { return piece.row<U32>(row)[i] & wanted; },
                         to + 2 * i, highest);
    }
    const auto widened = [](U32 both) HEXLOOM_LAMBDA {
        return T == Type::F16 ? floats_of_halves(both)
                              : FloatPair{from_bits(both << 16), from_bits(both & 0xFFFF0000U)};
    };
    const U32 top = lane_larger(highest & 0xFFFFU, highest >> 16);
    const I32 finite = top < (T == Type::F16 ? 0x7C00U : 0x7F80U);
    // Halves take one product in place of three, by a factor that a half can hold.
    constexpr bool by_halves = T == Type::F16 && gemm_sum_shift == weight_exponent;
    const PowerScale<gemm_sum_shift, 0> scale(
        larger_magnitude(by_halves ? 0.5F : 0.0F, select(finite, widened(top).even, 0.0F)));
    const U32 half = ((bits(scale.down) >> 23) - (127 - 15)) << 10;
    const U32 factor = half | half << 16;
    for (U32 *at = vectors_of(to), *end = vectors_of(to + 2 * pairs); at != end; at += 8) {
        store_group<8>(at, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const U32 both = at[i] & words_of(finite);
            return by_halves ? multiply_halves(both, factor)
                             : scaled_halves(widened(both), {scale.down, scale.down});
        });
    }
    return select(finite, scale.up, __builtin_nanf(""));
}

/// F32 rows go to `room` as two halves each, in alternate vectors, and from there into two runs.
F32 unpack_singles(const WeightChunk& chunk, U32* room, Tile* to) {
    const size_t vectors = split_tiles(chunk.columns);
    const Piece halves{reinterpret_cast<uint8_t*>(room), chunk.piece.rows, 0,
                       vectors * vector_bytes};
    F32 factors = 0.0F;
    for (uint32_t row = halves.rows; row-- > 0;) {
        const auto* values = chunk.piece.row<F32>(row);
        const PowerScale<gemm_sum_shift, 0> scale(
            from_bits(largest_of(chunk.piece.row<float>(row), chunk.columns)));
        factors = first_lanes_or(scale.up, row + 1, factors);
        const U32 finite = ~words_of(is_nonfinite(scale.up));
        in_blocks<4, 2>(vectors, [&]<int N>(Constant<N>, uint32_t first) HEXLOOM_LAMBDA {
            store_group<N>(room + row * vectors + first, 1, [&](uint32_t i) HEXLOOM_LAMBDA {
                const auto wanted = [&](uint32_t at) HEXLOOM_LAMBDA {
                    const I32 is_there =
                        lane_numbers() < static_cast<int32_t>(chunk.columns - at * lanes);
                    return from_bits(bits(values[at]) & finite & words_of(is_there));
                };
                const FloatPair two{wanted(first + i / 2 * 2), wanted(first + i / 2 * 2 + 1)};
                const VectorPair apart = unzip<2>(scaled_halves(two, {scale.down, scale.down}),
                                                  low_halves(two, scale.down));
                const VectorPair ordered = swap_runs<vector_bytes / 2>(apart.first, apart.second);
                return i % 2 == 0 ? ordered.first : ordered.second;
            });
        });
    }
    U32 unused{};
    for (size_t i = 0; i < vectors; ++i) {
        transpose_halves([&](uint32_t row) HEXLOOM_LAMBDA { return halves.row<U32>(row)[i]; },
                         to + i % 2 * vectors + i / 2 * 2, unused);
    }
    return factors;
}

} // namespace

F32 unpack_weights(const Call& call, const GemmPlan& params, const WeightChunk& chunk, Tile* to,
                   Conversion* conversions) {
    if (chunk.type == Type::F32) {
        return unpack_singles(chunk, call.scratch<U32>(params.retiled), to);
    }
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
        up = unpack_quantised<Q::has_minimum>(chunk, tiles, params.format, steps, vectors_of(to),
                                              conversions);
    });
    return from_bits(up);
}

} // namespace hexloom::HEXLOOM_ISA
