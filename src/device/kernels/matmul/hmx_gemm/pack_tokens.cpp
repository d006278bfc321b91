// F32 activations as left tiles.

#include "device/kernels/matmul/hmx_gemm/gemm.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Calls body(Constant<n>, first vector, n vectors), for even n. Those past the row's end are zero.
template <int Group = 16, class Body>
HEXLOOM_INLINE void in_groups(const float* values, uint32_t columns, const Body& body) {
    const auto* vectors = reinterpret_cast<const F32*>(values);
    const uint32_t groups = columns / (Group * lanes);
#pragma GCC unroll 1
    for (uint32_t number = 0; number < groups; ++number) {
        const uint32_t at = number * Group;
        F32 some[Group];
        unrolled<Group>([&](int i) HEXLOOM_LAMBDA { some[i] = vectors[at + i]; });
        body(Constant<Group>{}, at, some);
    }
#pragma GCC unroll 1
    for (uint32_t at = groups * Group; at * lanes < columns; at += 2) {
        const uint32_t left = columns - at * lanes;
        const F32 two[2] = {first_lanes_or(vectors[at], left, 0.0F),
                            left > lanes ? first_lanes_or(vectors[at + 1], left - lanes, 0.0F)
                                         : 0.0F};
        body(Constant<2>{}, at, two);
    }
}

/// One conversion serves two tiles. An even token leaves its halves for both in the first, where
/// the odd one finds them.
template <bool Swapped, bool Odd, bool Low = false>
void pack_halves(const float* values, uint32_t columns, F32 factor, U32* __restrict to) {
    in_groups<Low ? 4 : 16>(
        values, columns, [&]<int N>(Constant<N>, size_t at, const F32* some) HEXLOOM_LAMBDA {
            U32* first = to + at * vectors_per_tile;
            U32 halves[N / 2 + 1] = {};
            unrolled<N / 2>([&](size_t i) HEXLOOM_LAMBDA {
                const FloatPair two{some[2 * i], some[2 * i + 1]};
                halves[i] = Low ? low_halves(two, factor) : scaled_halves(two, {factor, factor});
            });
            unrolled<Swapped ? (N + 2) / 4 : 0>([&](size_t i) HEXLOOM_LAMBDA {
                const VectorPair swapped = swap_middle_words(halves[2 * i], halves[2 * i + 1]);
                halves[2 * i] = swapped.first;
                halves[2 * i + 1] = swapped.second;
            });
            VectorPair pairs[N / 2];
            unrolled<N / 2>([&](size_t i) HEXLOOM_LAMBDA {
                const U32 both = halves[i];
                pairs[i] = Odd ? swap_runs<2>(first[2 * i * vectors_per_tile], both)
                               : VectorPair{both, swap_runs<2>(both, both).second};
            });
            unrolled<N / 2>([&](size_t i) HEXLOOM_LAMBDA {
                first[2 * i * vectors_per_tile] = pairs[i].first;
                first[(2 * i + 1) * vectors_per_tile] = pairs[i].second;
            });
        });
}

/// Bytes are offset by 128. A sum with 1.5 * 2^23 leaves each in the second byte of its word.
void pack_bytes(const float* values, uint32_t columns, F32 factor, uint32_t place,
                U32* __restrict to) {
    const uint32_t own = 0xFFU << 8 * place;
    in_groups(values, columns, [&]<int N>(Constant<N>, size_t at, const F32* some) HEXLOOM_LAMBDA {
        U32* first = to + at * vectors_per_tile;
        store_group<N>(first, vectors_per_tile, [&](size_t i) HEXLOOM_LAMBDA {
            const U32 fixed = bits(fma(some[i], factor, 0x1.8p23F + 128.5F * 256));
            return (first[i * vectors_per_tile] & ~own) | (fixed >> 8 << 8 * place & own);
        });
    });
}

/// Both bytes are offset by 128, so the low one is as often below zero as above.
void pack_split(const float* values, uint32_t columns, F32 factor, uint32_t place,
                U32* __restrict to) {
    const F32 raised = factor * float{1 << guard_bits};
    const auto own = bits_as<U8>(U32{} + (0xFFU << 8 * place));
    const auto merged = [&](U32 others, U32 byte) HEXLOOM_LAMBDA {
        return words_of(own != 0 ? bits_as<U8>(byte << 8 * place) : bits_as<U8>(others));
    };
    const size_t low = size_t{split_tiles(columns)} * vectors_per_tile;
    in_groups(values, columns, [&]<int N>(Constant<N>, size_t at, const F32* some) HEXLOOM_LAMBDA {
        U32 fixed[N];
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            fixed[i] = bits(fma(some[i], raised, 0x1.8p23F + (0x8080 + 0.5F) * (1 << guard_bits)));
        });
        unrolled<2>([&](int high) HEXLOOM_LAMBDA {
            U32* first = to + at * vectors_per_tile + (high != 0 ? 0 : low);
            store_group<N>(first, vectors_per_tile, [&](size_t i) HEXLOOM_LAMBDA {
                return merged(first[i * vectors_per_tile], fixed[i] >> (guard_bits + 8 * high));
            });
        });
    });
}

/// Also gives the values' sums of squares, by lane. The products are about to be rounded to halves,
/// so they need none of the general step's care for ties and infinities.
HEXLOOM_INLINE F32 multiply_rows(const F32* values, const F32* weights, uint32_t vectors, F32* to) {
    F32 squares = 0.0F;
    in_blocks<16, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        Unrounded sum = unrounded(squares);
        store_group<N>(to + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const F32 x = values[at + i];
            sum = sum + product(x, x);
            return x * weights[at + i];
        });
        squares = rounded(sum);
    });
    return squares;
}

} // namespace

TrailingNorm::TrailingNorm(const Call& call, const RowProgram& program, const RowPieces& pieces)
    : steps_before(program.steps.count) {
    if (program.steps.count == 0 || program.steps.back().op != StepOp::Mul ||
        pieces.chunk < program.shape[0] || program.shape[0] % (2 * lanes) != 0) {
        return;
    }
    const Tensor operand = call.tensor(program.steps.back().operand);
    const uint32_t one_row[4] = {program.shape[0], 1, 1, 1};
    if (operand.shape(0) == program.shape[0] && has_even_rows(operand, one_row) &&
        reinterpret_cast<uintptr_t>(operand.data) % vector_bytes == 0) {
        weights = reinterpret_cast<const F32*>(operand.data);
        --steps_before;
        if (steps_before > 0 && program.steps.at[steps_before - 1].op == StepOp::RmsNorm) {
            rms_norm = &program.steps.at[--steps_before];
        }
    }
}

U32 weigh_token(const Step* rms_norm, const F32* weights, const float* values, uint32_t columns,
                float* to) {
    for (;; rms_norm = nullptr, values = to) {
        const F32 squares = multiply_rows(reinterpret_cast<const F32*>(values), weights,
                                          columns / lanes, reinterpret_cast<F32*>(to));
        if (F32 factor = 1.0F; rms_norm != nullptr
                                   ? find_rms_factor(*rms_norm, columns, lane_sum(squares), factor)
                                   : !any_lane(is_nonfinite(squares))) {
            return bits(factor);
        }
        if (has_nonfinite(values, columns)) {
            return bits(not_a_number);
        }
        if (rms_norm == nullptr) {
            return bits(1.0F);
        }
        norm_step(*rms_norm, columns, values, to);
    }
}

U32 largest_of(const float* values, uint32_t columns) {
    F32 largest[2] = {0.0F, 0.0F};
    in_groups(values, columns, [&]<int N>(Constant<N>, uint32_t, const F32* some) HEXLOOM_LAMBDA {
        unrolled<N>([&](int i) HEXLOOM_LAMBDA {
            largest[i % 2] = larger_magnitude(largest[i % 2], some[i]);
        });
    });
    return bits(across_lanes(larger_magnitude(largest[0], largest[1]), larger_magnitude));
}

U32 pack_token(TileFormat format, bool swapped, const float* values, uint32_t columns,
               uint32_t token, Tile* panel) {
    const F32 largest = from_bits(largest_of(values, columns));
    if (is_integer(format)) {
        const ByteScale scale(largest, 127 * 256);
        (format == TileFormat::Bytes ? pack_bytes : pack_split)(
            values, columns, scale.down, token % 4, vectors_of(panel) + token / 4);
        return bits(scale.up);
    }
    const PowerScale<token_exponent> scale(largest);
    const bool odd = token % 2 != 0;
    const auto pack = swapped ? (odd ? pack_halves<true, true> : pack_halves<true, false>)
                              : (odd ? pack_halves<false, true> : pack_halves<false, false>);
    pack(values, columns, scale.down, vectors_of(panel) + token / 2);
    if (format == TileFormat::SplitHalves) {
        (odd ? pack_halves<false, true, true>
             : pack_halves<false, false, true>)(values, columns, scale.down,
                                                vectors_of(panel + split_tiles(columns)) +
                                                    token / 2);
    }
    return bits(scale.up);
}

} // namespace hexloom::HEXLOOM_ISA
