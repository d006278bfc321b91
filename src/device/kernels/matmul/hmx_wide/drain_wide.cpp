// From the unit's results to F32.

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
        from[side][tile] = vectors_of(sums[side].tiles + tile);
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

/// Beyond this, the sigmoid is 0 or 1 in 15 bits.
constexpr float widest_gate = 11;

/// 1 / (1 + e^x), for x from 0 to `widest_gate` in 15 bits. Its eighth root is nearly a polynomial.
HEXLOOM_INLINE I16 lower_sigmoid(I16 x) {
    constexpr int16_t factors[] = {-3450, 3850, -10879, 16514};
    const auto centred = bits_as<I16>((bits_as<U16>(x) + bits_as<U16>(x)) ^ 0x8000);
    I16 root = I16{} - 4639;
    unrolled<4>([&](int i) HEXLOOM_LAMBDA { root = multiply_q15(root, centred) + factors[i]; });
    unrolled<3>([&](int) HEXLOOM_LAMBDA { root = multiply_q15(root, root); });
    return root;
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

// The sigmoid takes 64 gates at once, in 16 bits. All factors are positive, and only the last
// product needs their range.
void gate_wide(const WideSums& gates, const WideSums& ups, F32* __restrict to) {
    constexpr int pairs = 4;
    const auto below_2_to_15 = [](U32 halves) HEXLOOM_LAMBDA {
        return lane_smaller(bits_as<U16>(halves), U16{} + 0x77FF);
    };
    const F32 to_fixed = *gates.columns * (32768 / widest_gate);
    const F32 columns = *gates.columns * *ups.columns;
    const U32* planes[4] = {vectors_of(gates.tiles), vectors_of(gates.tiles + 1),
                            vectors_of(ups.tiles), vectors_of(ups.tiles + 1)};
    const auto* tokens = reinterpret_cast<const F32*>(gates.tokens);
    const F32* squares = tokens + wide_panel_tokens;
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += pairs / 2) {
        U32 gated[pairs];
        unrolled<pairs>([&](size_t i) HEXLOOM_LAMBDA {
            const I16 sums = pair_of_planes(planes[0] + first, planes[1] + first, i);
            const U16 factors = below_2_to_15(
                scaled_halves({to_fixed, to_fixed}, {tokens[2 * i], tokens[2 * i + 1]}));
            const I16 lower = lower_sigmoid(integers_of_halves(below_2_to_15(
                multiply_halves(halves_of_integers(sums), words_of(factors)) & 0x7FFF7FFFU)));
            gated[i] = halves_of_integers(multiply_q15(sums, sums < 0 ? lower : lower ^ 0x7FFF));
        });
        store_group<2 * pairs>(to, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const U32 up =
                halves_of_integers(pair_of_planes(planes[2] + first, planes[3] + first, i / 2));
            return rounded(half_product(gated[i / 2], up, i % 2 != 0) *
                           product(columns, squares[i]));
        });
        tokens += 2 * pairs;
        squares += 2 * pairs;
        to += 2 * pairs;
    }
}

} // namespace hexloom::HEXLOOM_ISA
