// From the unit's results to F32, or to scaled halves.

#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/nonfinite.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The 16 bits of tokens 2 * pair and 2 * pair + 1, from a vector of the first plane on.
HEXLOOM_INLINE I16 pair_of_planes(const U32* low, const U32* high, size_t pair) {
    const VectorPair four = swap_runs<1>(low[pair / 2], high[pair / 2]);
    return bits_as<I16>(pair % 2 == 0 ? four.first : four.second);
}

template <bool Adds> HEXLOOM_INLINE void join(const Tile* planes, I32 exponents, Tile* to) {
    const auto power = [&](int more) HEXLOOM_LAMBDA {
        const U32 half = words_of(exponents + (15 + more)) << 10;
        return half | half << 16;
    };
    const U32 factors[2] = {power(0), power(16)};
    const U32* from = vectors_of(planes);
    U32* halves = vectors_of(to);
#pragma GCC unroll 1
    for (uint32_t i = 0; i < vectors_per_tile; ++i, ++from, ++halves) {
        const VectorPair wraps = widened_bytes(from[2 * vectors_per_tile]);
        store_group<2>(halves, vectors_per_tile, [&](size_t pair) HEXLOOM_LAMBDA {
            const U32 low = halves_of_integers(pair_of_planes(from, from + vectors_per_tile, pair));
            const U32 top =
                halves_of_integers(bits_as<I16>(pair == 0 ? wraps.first : wraps.second));
            const auto value = [&](bool odd) HEXLOOM_LAMBDA {
                const Unrounded sum =
                    half_product(low, factors[0], odd) + half_product(top, factors[1], odd);
                return Adds ? sum + finite_half(halves[pair * vectors_per_tile], odd) : sum;
            };
            const Unrounded odd = value(true);
            return pack_pair(value(false), odd);
        });
    }
}

/// Some strips' results side by side, which are of the same tokens.
template <int Sides, bool Halves, bool Adds> void drain(const WideSums* sums, F32* __restrict to) {
    constexpr size_t group = 8;
    constexpr size_t together = group / Sides; ///< tokens
    const F32 columns[2] = {*sums[0].columns, *sums[Sides - 1].columns};
    const U32* from[2][2];
    unrolled_grid<Sides, 2>([&](size_t side, size_t tile) HEXLOOM_LAMBDA {
        from[side][tile] = rebased(vectors_of(sums[side].tiles), tile * matrix_tile_bytes);
    });
    const U32* tokens = sums->tokens;
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += together / 4) {
        store_group<group>(to, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const size_t token = i / Sides;
            const U32* const* tiles = from[i % Sides];
            const U32 both = Halves ? tiles[token / 2 % 2][first + token / 4]
                                    : halves_of_integers(pair_of_planes(
                                          tiles[0] + first, tiles[1] + first, token / 2));
            const Unrounded sum = finite_half(both, token % 2 != 0) *
                                  product(columns[i % Sides], from_bits(tokens[token]));
            // What is infinite, as a mask is, must stay so.
            return Adds ? select(is_nonfinite(to[i]), to[i], rounded(sum + to[i])) : rounded(sum);
        });
        tokens += together;
        to += group;
    }
}

/// What 2^15 stands for in a gate of fixed point. From 9.75 on, its sigmoid is 0 or 1.
constexpr float widest_gate = 12;

/// The sigmoid in 15 bits, as cubics through Chebyshev's nodes: [power][n % 16] is for the gates
/// that are nearest to n * 2^12, and its variable runs from -1 to 1 among those.
alignas(vector_bytes) constexpr int32_t sigmoid_cubics[4][lanes] = {
    {16384, 26786, 31215, 32408, 32687, 32750, 32764, 32767, 0, 0, 4, 18, 81, 360, 1553, 5982},
    {6142, 3666, 1110, 267, 61, 14, 3, 0, 0, 0, 3, 14, 61, 267, 1110, 3666},
    {0, -841, -385, -102, -24, -5, -1, 0, 0, 0, 1, 5, 24, 102, 385, 841},
    {-273, 29, 75, 24, 6, 1, 0, 0, 0, 0, 0, 1, 6, 24, 75, 29},
};

/// For two vectors of gates, each below 7.5 * 2^12 in size.
HEXLOOM_INLINE void take_sigmoids(I16* both) {
    const U32 tops = swap_runs<1>(words_of(both[0]), words_of(both[1])).second;
    const U32 nearest = words_of(bits_as<U8>(tops) + 8) >> 4;
    const auto factors = [&](int power) HEXLOOM_LAMBDA {
        return look_up_nibbles(read_aligned<U32>(sigmoid_cubics[power]), nearest);
    };
    unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
        const auto own = [&](int power) HEXLOOM_LAMBDA {
            return bits_as<I16>(i == 0 ? factors(power).first : factors(power).second);
        };
        const auto within = bits_as<I16>(bits_as<U16>(both[i]) << 4);
        I16 sum = own(3);
        unrolled<3>([&](int step) HEXLOOM_LAMBDA {
            sum = add_saturated(multiply_q15(sum, within), own(2 - step));
        });
        both[i] = sum;
    });
}

// The sigmoid takes 64 gates at once, in 16 bits. All factors are positive, and only the last
// product needs their range.
template <bool InHalves> void gate(const WideSums& gates, const WideSums& ups, F32* __restrict to) {
    constexpr int pairs = InHalves ? 4 : 2; // as many as the registers hold
    constexpr int16_t widest_half = 0x777F; // just under 7.5 * 2^12
    constexpr uint16_t lowest_half = 0x8000 | widest_half;
    const F32 to_fixed = *gates.columns * (32768 / widest_gate);
    const F32 columns = *gates.columns * *ups.columns;
    const U32* lows[2] = {vectors_of(gates.tiles), vectors_of(ups.tiles)};
    const U32* planes[4] = {lows[0], rebased(lows[0], matrix_tile_bytes), lows[1],
                            rebased(lows[1], matrix_tile_bytes)};
    const auto* tokens = reinterpret_cast<const F32*>(gates.tokens);
    const F32* squares = rebased(tokens, size_t{wide_panel_tokens} * vector_bytes);
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += pairs / 2) {
        I16 sums[pairs];
        I16 sigmoids[pairs];
        unrolled<pairs>([&](size_t i) HEXLOOM_LAMBDA {
            sums[i] = pair_of_planes(planes[0] + first, planes[1] + first, i);
            const U16 factors =
                lane_smaller(bits_as<U16>(scaled_halves({to_fixed, to_fixed},
                                                        {tokens[2 * i], tokens[2 * i + 1]})),
                             U16{} + widest_half);
            const auto gate =
                bits_as<I16>(multiply_halves(halves_of_integers(sums[i]), words_of(factors)));
            sigmoids[i] = integers_of_halves(lane_smaller(
                bits_as<U16>(lane_smaller(gate, I16{} + widest_half)), U16{} + lowest_half));
        });
        unrolled<pairs / 2>([&](size_t i) HEXLOOM_LAMBDA { take_sigmoids(sigmoids + 2 * i); });
        const auto gated = [&](size_t i)
                               HEXLOOM_LAMBDA { return multiply_q15(sums[i], sigmoids[i]); };
        const auto up = [&](size_t i) HEXLOOM_LAMBDA {
            return pair_of_planes(planes[2] + first, planes[3] + first, i);
        };
        if constexpr (InHalves) {
            store_group<pairs>(to, 2, [&](size_t i) HEXLOOM_LAMBDA {
                return from_bits(
                    multiply_halves(halves_of_integers<gated_halves_shift - 8>(gated(i)),
                                    halves_of_integers<8>(up(i))));
            });
        } else {
            store_group<2 * pairs>(to, 1, [&](size_t i) HEXLOOM_LAMBDA {
                return rounded(half_product(halves_of_integers(gated(i / 2)),
                                            halves_of_integers(up(i / 2)), i % 2 != 0) *
                               product(columns, squares[i]));
            });
        }
        tokens += 2 * pairs;
        squares += 2 * pairs;
        to += 2 * pairs;
    }
}

} // namespace

U32 find_wraps(const Tile* both, uint32_t tokens) {
    const U32* tops[2] = {vectors_of(both + byte_planes - 1),
                          vectors_of(both + 2 * byte_planes - 1)};
    U32 found{};
    in_blocks<8, 1>(ceil_div(tokens, 4U), [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        unrolled<2 * N>([&](size_t i) HEXLOOM_LAMBDA { found |= tops[i % 2][at + i / 2]; });
    });
    return found;
}

void join_planes(Tile* planes) { join<false>(planes, I32{} - 8, planes); }

void add_planes(const Tile* planes, const I32& exponents, Tile* halves) {
    join<true>(planes, exponents, halves);
}

void drain_side(const WideSums& sums, bool in_halves, F32* to) {
    (in_halves ? drain<1, true, false> : drain<1, false, false>)(&sums, to);
}

void drain_sides(const WideSums (&sums)[2], bool in_halves, bool adds, F32* to) {
    (in_halves ? (adds ? drain<2, true, true> : drain<2, true, false>)
               : (adds ? drain<2, false, true> : drain<2, false, false>))(sums, to);
}

void drain_halves(const Tile* both, U32* __restrict to) {
    const U32* planes[2][2];
    unrolled_grid<2, 2>([&](size_t side, size_t plane) HEXLOOM_LAMBDA {
        planes[side][plane] =
            rebased(vectors_of(both), (side * byte_planes + plane) * matrix_tile_bytes);
    });
    constexpr size_t pairs = 8;
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += pairs / 2, to += 4 * pairs) {
        U32 halves[pairs][2];
        unrolled_grid<pairs, 2>([&](size_t pair, size_t side) HEXLOOM_LAMBDA {
            halves[pair][side] = halves_of_integers(
                pair_of_planes(planes[side][0] + first, planes[side][1] + first, pair));
        });
        unrolled_grid<pairs, 2>([&](size_t pair, size_t side) HEXLOOM_LAMBDA {
            nth(to, 4 * pair + side) = halves[pair][side];
        });
    }
}

void gate_wide(const WideSums& gates, const WideSums& ups, bool in_halves, F32* to) {
    (in_halves ? gate<true> : gate<false>)(gates, ups, to);
}

void shrink_to_halves(F32* rows, size_t pitch, uint32_t count, const F32* tokens, F32& columns) {
    F32 largest = 0.0F;
    in_blocks<4, 1>(count, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        store_group<N>(rows + at * pitch, pitch, [&](size_t i) HEXLOOM_LAMBDA {
            const F32 value = rows[(at + i) * pitch];
            const F32 own = keep_nonfinite(value, value * rough_inverse(tokens[at + i]));
            largest = larger_magnitude(largest, own);
            return own;
        });
    });
    const PowerScale<13> scale(largest);
    columns = scale.up;
#pragma GCC unroll 1
    for (uint32_t token = 0; token < count; token += 2) {
        const FloatPair two{rows[token * pitch], rows[smaller(token + 1, count - 1) * pitch]};
        rows[token * pitch] = from_bits(scaled_halves(two, {scale.down, scale.down}));
    }
}

} // namespace hexloom::HEXLOOM_ISA
