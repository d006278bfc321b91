// From tiles of 16-bit results to F32.

#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Some tiles side by side, which are of the same tokens.
template <int Sides, bool Halves, bool Adds> void drain(const WideSums* sums, F32* __restrict to) {
    constexpr int pairs = 4 / Sides;
    const F32 columns[2] = {*sums[0].columns, *sums[Sides - 1].columns};
    const U32* from[2] = {vectors_of(sums[0].tile), vectors_of(sums[Sides - 1].tile)};
    const U32* tokens = sums->tokens;
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += pairs) {
        store_group<8>(to, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const size_t token = i / Sides;
            const U32 stored = from[i % Sides][first + token / 2];
            const U32 both = Halves ? stored : halves_of_integers(bits_as<I16>(stored));
            const Unrounded sum = finite_half(both, token % 2 != 0) *
                                  product(columns[i % Sides], from_bits(tokens[token]));
            // What is infinite, as a mask is, must stay so.
            return Adds ? select(is_nonfinite(to[i]), to[i], rounded(sum + to[i])) : rounded(sum);
        });
        tokens += 2 * pairs;
        to += 8;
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
    constexpr int pairs = 8;
    const auto below_2_to_15 = [](U32 halves) HEXLOOM_LAMBDA {
        return lane_smaller(bits_as<U16>(halves), U16{} + 0x77FF);
    };
    const F32 to_fixed = *gates.columns * (32768 / widest_gate);
    const auto* sums = reinterpret_cast<const I16*>(gates.tile);
    const auto* tokens = reinterpret_cast<const F32*>(gates.tokens);
    U32 gated[vectors_per_tile];
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += pairs) {
        U32 halves[pairs];
        I16 sizes[pairs];
        unrolled<pairs>([&](size_t i) HEXLOOM_LAMBDA {
            halves[i] = halves_of_integers(sums[i]);
            const U16 factors = below_2_to_15(
                scaled_halves({to_fixed, to_fixed}, {tokens[2 * i], tokens[2 * i + 1]}));
            sizes[i] = integers_of_halves(
                below_2_to_15(multiply_halves(halves[i], words_of(factors)) & 0x7FFF7FFFU));
        });
        store_group<pairs>(gated + first, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const I16 lower = lower_sigmoid(sizes[i]);
            const auto sigmoid = bits_as<U16>(
                halves_of_integers(bits_as<I16>(halves[i]) < 0 ? lower : lower ^ 0x7FFF));
            constexpr uint16_t one = half_power(0); // as an exponent, it divides by 2^15
            return multiply_halves(halves[i], words_of(lane_larger(sigmoid, U16{} + one) - one));
        });
        sums += pairs;
        tokens += 2 * pairs;
    }
    const F32 columns = *gates.columns * *ups.columns;
    sums = reinterpret_cast<const I16*>(ups.tile);
#pragma GCC unroll 1
    for (uint32_t first = 0; first < vectors_per_tile; first += 4) { // `tokens` is at their squares
        store_group<8>(to, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const U32 up = halves_of_integers(sums[first + i / 2]);
            return rounded(half_product(gated[first + i / 2], up, i % 2 != 0) *
                           product(columns, tokens[i]));
        });
        tokens += 8;
        to += 8;
    }
}

} // namespace hexloom::HEXLOOM_ISA
