// The fast Walsh-Hadamard transform, with ggml's order of sums.

#include "device/kernels/rows/steps.h"
#include "device/simd/halfwords.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Transforms `Count` pairs of vectors, each by itself. A stage takes neighbours, and puts their
/// sums before their differences; after the last one, all are back in their order.
template <int Count> HEXLOOM_INLINE void within_pairs(FloatPair* pairs) {
    unrolled<__builtin_ctz(2 * lanes)>([&](int) HEXLOOM_LAMBDA {
        unrolled<Count>([&](int i) HEXLOOM_LAMBDA {
            const auto [even, odd] = unzip<4>(bits(pairs[i].even), bits(pairs[i].odd));
            pairs[i] = {from_bits(even) + from_bits(odd), from_bits(even) - from_bits(odd)};
        });
    });
}

/// Qfloat takes an input that is not finite for a huge number. The transform keeps a run's length,
/// so such a run has a huge result, and becomes NaN as a matmul's would.
void spoil_huge_runs(uint32_t run, uint32_t count, float* results) {
    for (uint32_t first = 0; first < count; first += run) {
        I32 huge{};
        for (uint32_t at = first; at < first + run; at += lanes) {
            huge |= bits(abs(load(results + at))) >= bits(F32(0x1p110F));
        }
        if (any_lane(huge)) {
            fill(results + first, run, not_a_number);
        }
    }
}

} // namespace

void hadamard_step(const Step& step, uint32_t count, const float* in, float* out) {
    static_assert(least_hadamard_run % (2 * lanes) == 0);
    const auto run = static_cast<uint32_t>(step.a);
    U32 largest{}; // exponent and mantissa, moved up past the sign
    const F32 scale = step.b;
    const auto some = [&]<int Count>(Constant<Count>, size_t first) HEXLOOM_LAMBDA {
        FloatPair pairs[Count];
        unrolled<Count>([&](size_t i) HEXLOOM_LAMBDA {
            const float* from = in + (first + i) * 2 * lanes;
            const auto scaled = [&](F32 x) HEXLOOM_LAMBDA {
                largest = larger_as<U16>(largest, bits(x) + bits(x));
                return x * scale;
            };
            pairs[i] = {scaled(load(from)), scaled(load(from + lanes))};
        });
        within_pairs<Count>(pairs);
        unrolled<Count>([&](size_t i) HEXLOOM_LAMBDA {
            float* to = out + (first + i) * 2 * lanes;
            store(to, pairs[i].even);
            store(to + lanes, pairs[i].odd);
        });
    };
    in_blocks<4, 1>(count / (2 * lanes), some);
    for (uint32_t distance = 2 * lanes; distance < run; distance *= 2) {
        for (uint32_t half = 0; half < count / 2; half += 2 * lanes) {
            float* low = out + half + (half & -distance);
            F32 x[4];
            unrolled_grid<2, 2>([&](size_t high, size_t i) HEXLOOM_LAMBDA {
                x[2 * high + i] = load(low + high * distance + i * lanes);
            });
            unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
                store(low + i * lanes, x[i] + x[2 + i]);
                store(low + distance + i * lanes, x[i] - x[2 + i]);
            });
        }
    }
    if (Isa::qfloat && any_lane(largest >= 0xFF000000U)) {
        spoil_huge_runs(run, count, out);
    }
}

} // namespace hexloom::HEXLOOM_ISA
