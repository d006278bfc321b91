#include "device/kernels/products/hmx/scaled_halves.h"

#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {

HalvesPanel::Related HalvesPanel::relate(U32* to) const {
    U32 largest{};
    U32 inverted{}; // the least, with its bits inverted
    in_blocks<8, 1>(vectors_, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            const U32 own = bits(abs((columns_ + at)[i]));
            largest = larger_as<I32>(largest, own);
            inverted = larger_as<I32>(inverted, own ^ 0x7FFFFFFFU);
        });
    });
    const auto across = [](U32 words) HEXLOOM_LAMBDA {
        return across_words(words,
                            [](U32 a, U32 b) HEXLOOM_LAMBDA { return larger_as<I32>(a, b); });
    };
    const PowerScale<0> scale(from_bits(across(largest)));
    const F32 down = scale.down * 0.5F;
    in_blocks<8, 2>(vectors_, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        store_group<N>(to + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const F32* two = columns_ + at + i / 2 * 2;
            const U32 both = scaled_halves({two[0], two[1]}, {down, down});
            const VectorPair twice = swap_runs<2>(both, both);
            return i % 2 == 0 ? twice.first : twice.second;
        });
    });
    return {2 * first_lane(scale.up), first_lane(from_bits(across(inverted) ^ 0x7FFFFFFFU) * down)};
}

void HalvesPanel::expand(const U32* pair, uint32_t even_token, uint32_t odd_token, F32* even,
                         F32* odd) const {
    const FloatPair tokens{tokens_[even_token], tokens_[odd_token]};
    const F32* columns = columns_;
    in_blocks<4, 1>(vectors_, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        FloatPair values[N];
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            const F32 column = (columns + at)[i];
            const FloatPair two = rescaled<false>((pair + at)[i], column, tokens, {});
            values[i] = {keep_nonfinite(column, two.even), keep_nonfinite(column, two.odd)};
        });
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            (even + at)[i] = values[i].even;
            (odd + at)[i] = values[i].odd;
        });
    });
}

} // namespace hexloom::HEXLOOM_ISA
