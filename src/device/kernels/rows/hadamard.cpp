// The fast Walsh-Hadamard transform, with ggml's order of sums.

#include "device/kernels/rows/steps.h"
#include "device/simd/halfwords.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Puts the even elements of `Count` vectors before the odd ones.
template <int Count> HEXLOOM_INLINE void deal(F32* x) {
    VectorPair apart[Count / 2];
    unrolled<Count / 2>(
        [&](int i) HEXLOOM_LAMBDA { apart[i] = unzip<4>(bits(x[2 * i]), bits(x[2 * i + 1])); });
    unrolled<Count / 2>([&](int i) HEXLOOM_LAMBDA {
        x[i] = from_bits(apart[i].first);
        x[Count / 2 + i] = from_bits(apart[i].second);
    });
}

/// The first `Stages` stages, within each of `Groups` groups of two or four vectors. A deal moves
/// the lowest bit of an element's place to the top, so after one for each bit all are back in their
/// order. Four vectors take two stages at once, and the NPU converts nothing between those.
template <int Groups, int Count, int Stages>
HEXLOOM_INLINE void within_groups(F32 (*groups)[Count]) {
    constexpr int deals = __builtin_ctz(Count * lanes);
    constexpr int together = Count / 2;
    unrolled_grid<ceil_div(deals, together), Groups>([&](int turn, int group) HEXLOOM_LAMBDA {
        F32* x = groups[group];
        const int first = turn * together;
        const bool twice = together == 2 && first + 1 < deals;
        deal<Count>(x);
        if (twice) {
            deal<Count>(x);
        }
        if constexpr (together == 2) {
            if (twice && first + 1 < Stages) {
                const auto sum = [&](int i)
                                     HEXLOOM_LAMBDA { return unrounded_sum(x[i], x[i + 1]); };
                const auto less = [&](int i) HEXLOOM_LAMBDA {
                    return unrounded_difference(x[i], x[i + 1]);
                };
                const Unrounded y[4] = {sum(0), less(0), sum(2), less(2)};
                unrolled<2>([&](int i) HEXLOOM_LAMBDA {
                    x[i] = rounded(y[i] + y[i + 2]);
                    x[i + 2] = rounded(y[i] - y[i + 2]);
                });
                return;
            }
        }
        if (first < Stages) {
            const int distance = twice ? 1 : together;
            unrolled<together>([&](int pair) HEXLOOM_LAMBDA {
                F32* low = x + (twice ? 2 * pair : pair);
                const F32 sum = low[0] + low[distance];
                low[distance] = low[0] - low[distance];
                low[0] = sum;
            });
        }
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
    // `first` counts pairs of vectors.
    const auto some = [&]<int Pairs, int Stages>(Constant<Pairs>, Constant<Stages>, size_t first)
                          HEXLOOM_LAMBDA {
                              constexpr int size = Pairs == 1 ? 2 : 4;
                              F32 x[2 * Pairs / size][size];
                              unrolled<2 * Pairs>([&](size_t i) HEXLOOM_LAMBDA {
                                  const F32 value = load(in + (2 * first + i) * lanes);
                                  largest = larger_as<U16>(largest, bits(value) + bits(value));
                                  x[i / size][i % size] = value * scale;
                              });
                              within_groups<2 * Pairs / size, size, Stages>(x);
                              unrolled<2 * Pairs>([&](size_t i) HEXLOOM_LAMBDA {
                                  store(out + (2 * first + i) * lanes, x[i / size][i % size]);
                              });
                          };
    constexpr int pair_stages = __builtin_ctz(2 * lanes);
    const uint32_t pairs = count / (2 * lanes);
    if (run > 2 * lanes) {
        in_blocks<4, 2>(pairs, [&](auto many, size_t first) HEXLOOM_LAMBDA {
            some(many, Constant<pair_stages + 1>{}, first);
        });
    } else if constexpr (least_hadamard_run == 2 * lanes) {
        in_blocks<4, 1>(pairs, [&](auto many, size_t first)
                                   HEXLOOM_LAMBDA { some(many, Constant<pair_stages>{}, first); });
    }
    for (uint32_t distance = 4 * lanes; distance < run; distance *= 2) {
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
