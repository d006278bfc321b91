// The wide GEMM: two digits on either side, and its ways around outliers.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "batch/plans/hmx_wide.h"
#include "host/machine/costs.h"
#include "support/wide_gemm.h"

namespace hexloom::test::wide_gemm_cases {
namespace {

constexpr ggml_type q4 = GGML_TYPE_Q4_0;
constexpr ggml_type q8 = GGML_TYPE_Q8_0;
constexpr const char* kernel = "matmul-hmx-wide";
constexpr int64_t depth = 512;
constexpr int64_t tokens = 67;

class WideGemm : public WithWideGemm {
protected:
    /// Of a graph that is one op.
    static WideGemmPlan plan_of(const Plan& plan) {
        EXPECT_EQ(plan.ops.size(), 1U) << describe(plan);
        return std::any_cast<const WideGemmParams&>(plan.ops.back().solution.params);
    }

    /// Expects each sum within `share` of the length of its row times that of its token, over
    /// the columns from `first` on.
    static void expect_close(const Fill& weights, const Fill& activations, int64_t first,
                             double share) {
        const Backend backend = wide();
        const Values rows =
            Program::reference([&](Builder& g) {
                g.output(ggml_cast(g, g.weight(q8, {depth, 64}, weights), GGML_TYPE_F32));
            })[0]
                .values;
        const std::vector<Values> results = run(backend, [&](Builder& g) {
            ggml_tensor* weight = g.weight(q8, {depth, 64}, weights);
            g.output(ggml_mul_mat(g, weight, g.state(GGML_TYPE_F32, {depth, tokens}, activations)));
        });
        plan_of(backend.plan());
        for (int64_t i = 0; i < 64 * tokens; ++i) {
            const float* row = &rows[i % 64 * depth];
            const float* token = &results[0][i / 64 * depth];
            double exact = 0;
            double squares[2] = {};
            for (int64_t k = 0; k < depth; ++k) {
                exact += double{row[k]} * token[k];
                squares[0] += k >= first ? row[k] * row[k] : 0;
                squares[1] += k >= first ? token[k] * token[k] : 0;
            }
            ASSERT_NEAR(results[1][i], exact, share * std::sqrt(squares[0] * squares[1])) << i;
        }
    }
};

/// Six deviations of a sum of uniform numbers, as such a share. Weights have 238 steps either side
/// of zero, and the other errors are those of activations with 1,200.
const double digit_rounding = 6 * std::hypot(0.5 / 238, 0.5 / 1200) / std::sqrt(double{depth});

/// The types whose levels fill a digit.
std::vector<ggml_type> wide_types() {
    std::vector<ggml_type> types;
    std::ranges::copy_if(weight_types, std::back_inserter(types), [](ggml_type type) {
        return ggml_is_quantized(type) && type != GGML_TYPE_Q1_0 && type != GGML_TYPE_Q2_0 &&
               type != GGML_TYPE_MXFP4;
    });
    return types;
}

Fill normal(float deviation) {
    return [=](int64_t, Random& random) {
        const float radius = deviation * std::sqrt(-2 * std::log(random.real(0x1p-24F, 1)));
        return radius * std::cos(random.real(0, 2 * std::numbers::pi_v<float>));
    };
}

/// Student's t with six degrees of freedom.
Fill heavy_tailed(float scale) {
    return [=](int64_t i, Random& random) {
        float product = 1; // of uniform numbers, whose logarithms add up to a chi-squared one
        for (int k = 0; k < 3; ++k) {
            product *= random.real(0x1p-24F, 0.999F);
        }
        return normal(scale)(i, random) / std::sqrt(-std::log(product) / 3);
    };
}

using Times = std::function<ggml_tensor*(int64_t rows, ggml_tensor* x)>;

/// The squared error of some layers over that of ggml's CPU backend, both against the same weights
/// in F32. No outlier makes ggml's rounding coarser, so this is the hardest case for the bound.
double error_over_ggmls(const Backend& backend, ggml_type type, int64_t width,
                        ggml_tensor* (*layers)(Builder&, const Times&, ggml_tensor*),
                        Fill (*weights)(float) = normal) {
    const auto build = [&](bool in_floats) {
        return [&, in_floats](Builder& g) {
            const Times times = [&](int64_t rows, ggml_tensor* x) {
                const float deviation = 1 / std::sqrt(static_cast<float>(x->ne[0]));
                ggml_tensor* weight = g.weight(type, {x->ne[0], rows}, weights(deviation));
                return ggml_mul_mat(g, in_floats ? ggml_cast(g, weight, GGML_TYPE_F32) : weight, x);
            };
            g.output(layers(g, times, g.input({width, 64}, normal(1))));
        };
    };
    const Values exact = Program::reference(build(true))[0].values;
    const auto error = [&](const Values& values) {
        double sum = 0;
        for (size_t i = 0; i < exact.size(); ++i) {
            sum += std::pow(values[i] - exact[i], 2);
        }
        return sum;
    };
    const double ours = error(run(backend, build(false))[0]);
    EXPECT_EQ(count_kernel(backend.plan(), kernel), backend.plan().ops.size());
    return ours / error(Program::reference(build(false))[0].values);
}

/// As in tests/e2e/divergence.py.
constexpr double allowed_ratio = 1.25;

TEST_F(WideGemm, KeepsTheAccuracyBoundOnTheLongestRowsOfEveryType) {
    const Backend backend = wide();
    const auto product = [](Builder&, const Times& times, ggml_tensor* x) { return times(64, x); };
    for (const ggml_type type : wide_types()) {
        EXPECT_LE(error_over_ggmls(backend, type, max_wide_chunk, product), allowed_ratio)
            << ggml_type_name(type);
    }
    for (const ggml_type type : {q4, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}) {
        EXPECT_LE(error_over_ggmls(backend, type, max_wide_chunk, product, heavy_tailed),
                  allowed_ratio)
            << ggml_type_name(type) << " with heavy tails";
    }
}

TEST_F(WideGemm, MultipliesTheRemaindersOfEveryType) {
    const auto product = [](Builder&, const Times& times, ggml_tensor* x) { return times(64, x); };
    const auto one_in_each_row = [](float deviation) -> Fill {
        return [=](int64_t i, Random& random) {
            return i % 1024 == 7 ? 40 * deviation : normal(deviation)(i, random);
        };
    };
    const Backend backend = wide();
    for (const ggml_type type : wide_types()) {
        EXPECT_LE(error_over_ggmls(backend, type, 1024, product, one_in_each_row), allowed_ratio)
            << ggml_type_name(type);
    }
}

TEST_F(WideGemm, KeepsTheAccuracyBoundOnAWideRandomLayer) {
    const auto feed_forward = [](Builder& g, const Times& times, ggml_tensor* x) {
        ggml_tensor* gates = times(512, x);
        return times(256, ggml_swiglu_split(g, gates, times(512, x)));
    };
    const Backend backend = wide();
    EXPECT_LE(error_over_ggmls(backend, q4, 2048, feed_forward), allowed_ratio);
    EXPECT_TRUE(std::any_cast<const WideGemmParams&>(backend.plan().ops.back().solution.params)
                    .source_factors);
}

TEST_F(WideGemm, MultipliesEveryTypeThatFillsADigit) {
    const Backend backend = wide();
    for (const ggml_type type : wide_types()) {
        plan_of(check(backend, [&](Builder& g) {
            g.output(ggml_mul_mat(g, g.weight(type, {768, 64}), g.input({768, tokens})));
        }));
    }
}

TEST_F(WideGemm, AddsChunksToAResidualInRounds) {
    const WideGemmPlan plan =
        plan_of(check(wide({{"VTCM_SIZE", "2M"}, {"NHVX", "8"}}), [](Builder& g) {
            ggml_tensor* sums = ggml_mul_mat(g, g.weight(q4, {2624, 128}), g.input({2624, 545}));
            sums = ggml_add(g, sums, g.state(GGML_TYPE_F32, {128, 545}, cycle({0, -INFINITY, 1})));
            g.output(ggml_scale(g, sums, 2));
        }));
    EXPECT_GT(plan.chunks, 1U);
    EXPECT_LT(plan.round_rows * wide_panel_tokens, 545U);
    EXPECT_EQ(plan.folded_steps, 1U);
}

TEST_F(WideGemm, ReadsAroundTheCacheWhatAnEarlierOpWrote) {
    const Plan plan = check(wide(), [](Builder& g) {
        ggml_tensor* x = g.output(ggml_neg(g, g.input({4096, 512})));
        g.output(ggml_mul_mat(g, g.weight(q4, {4096, 64}), x));
    });
    const auto& params = std::any_cast<const WideGemmParams&>(plan.ops.back().solution.params);
    EXPECT_EQ(params.flushes, 1U);
    EXPECT_GT(params.other_slots + params.panel_slots, 1U);
}

TEST_F(WideGemm, GivesTheSameBitsWithAnyCrew) {
    const Build build = [](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(q4, {1024, 128}), g.input({1024, 300})));
    };
    const Backend many = wide({{"VTCM_SIZE", "2M"}, {"NHVX", "8"}});
    const Values sums = run(many, build)[0];
    EXPECT_LT(plan_of(many.plan()).crew, 8U);
    EXPECT_EQ(sums, run(wide({{"VTCM_SIZE", "2M"}, {"NHVX", "1"}}), build)[0]);
}

TEST_F(WideGemm, RunsProloguesAndEpilogues) {
    const Backend backend = wide();
    const auto rows = [](Builder& g) { return g.state(GGML_TYPE_F32, {depth, tokens}); };
    const auto times = [](Builder& g, ggml_tensor* x, ggml_type type = q4) {
        return ggml_mul_mat(g, g.weight(type, {depth, 64}, uniform(-0.1F, 0.1F)), x);
    };
    const auto normed = [&](Builder& g) {
        return ggml_mul(g, ggml_rms_norm(g, rows(g), 1e-6F), g.weight(GGML_TYPE_F32, {depth}));
    };
    plan_of(check(backend, [&](Builder& g) {
        g.output(ggml_add(g, times(g, ggml_silu(g, rows(g))), g.weight(GGML_TYPE_F32, {64})));
    }));
    plan_of(check(backend, [&](Builder& g) {
        ggml_tensor* x = normed(g);
        g.output(times(g, x, GGML_TYPE_Q4_K));
        g.output(times(g, x, GGML_TYPE_Q6_K));
    }));
    for (const auto gate : {ggml_swiglu_split, ggml_geglu_split}) {
        plan_of(check(backend, [&](Builder& g) {
            ggml_tensor* x = normed(g);
            ggml_tensor* gates = times(g, x);
            g.output(gate(g, gates, times(g, x, q8)));
        }));
    }
}

TEST_F(WideGemm, GatesOverTheWholeRange) {
    const Values gates = {-3e4F, -90, -11, -7.5F, -3, -1.25F, -0.01F, 0.3F, 2.5F, 6, 11, 90, 3e4F};
    const Backend backend = wide();
    // All activations of a token are the same. So many weights are 1, and the others cancel. If all
    // are, the sums are the largest that there are, and wrap.
    for (const int64_t ones : {int64_t{64}, depth}) {
        const Fill weights = [&](int64_t i, Random&) {
            return i % depth < ones || i / 32 % 2 == 0 ? 1.0F : -1.0F;
        };
        const Fill activations = [&](int64_t i, Random&) {
            return gates[i / depth % gates.size()] / static_cast<float>(ones);
        };
        const Values results =
            run(backend, [&](Builder& g) {
                ggml_tensor* x = g.state(GGML_TYPE_F32, {depth, tokens}, activations);
                const auto sums = [&] {
                    return ggml_mul_mat(g, g.weight(q4, {depth, 32}, weights), x);
                };
                g.output(ggml_swiglu_split(g, sums(), sums()));
            }).back();
        plan_of(backend.plan());
        for (size_t i = 0; i < results.size(); ++i) {
            const double x = gates[i / 32 % gates.size()];
            const double exact = x * x / (1 + std::exp(-x));
            // Each of the two sums and of the products is rounded to 11 bits, and SiLU is within
            // 1e-3.
            ASSERT_NEAR(results[i], exact, exact * 8 * 0x1p-11 + std::abs(x) * 1e-3) << x;
        }
    }
}

TEST_F(WideGemm, KeepsSmallActivationsBesideAnyOutlier) {
    const Fill weights = [](int64_t i, Random& random) {
        return i % depth < 32 ? 0 : random.real(-1, 1);
    };
    for (const float outlier : {1.0F, 1e3F, 1e5F}) {
        const Fill activations = [&](int64_t i, Random& random) {
            return i == 40 * depth + 7 || i == 66 * depth + 9 ? outlier : random.real(-1, 1);
        };
        expect_close(weights, activations, 32, 1.5 * digit_rounding);
    }
    const Fill in_every_token = [](int64_t i, Random& random) {
        return i % depth == 7 ? 200 : random.real(-1, 1);
    };
    expect_close(weights, in_every_token, 32, 1.5 * digit_rounding);
}

TEST_F(WideGemm, KeepsSmallWeightsBesideAnOutlier) {
    const Fill weights = [](int64_t i, Random& random) {
        return i == 37 * depth + 5 ? 60 : random.real(-1, 1);
    };
    const Fill activations = [](int64_t i, Random& random) {
        return i % depth < 32 ? 0 : random.real(-1, 1);
    };
    // Without its remainders, that row would be 60 times as far off.
    expect_close(weights, activations, 32, 1.5 * digit_rounding);
}

TEST_F(WideGemm, TakesTokensOfAnySizeAndKeepsANanInItsOwn) {
    const Values sizes = {1, 0x1p-20F, 0x1p20F, 0x1p-70F, 0x1p70F, 0, NAN};
    const Backend backend = wide();
    const Values sums = run(backend, [&](Builder& g) {
        const Fill fill = [&](int64_t i, Random&) {
            const int64_t token = i / depth;
            return (token % 64 == 1 ? sizes[token / 64] : 1) *
                   static_cast<float>(i % depth % 7 - 2);
        };
        g.output(ggml_mul_mat(g, g.weight(q4, {depth, 64}),
                              g.input({depth, 64 * std::ssize(sizes)}, fill)));
    })[0];
    plan_of(backend.plan());
    // The weights are about 0.58, and the activations 2.24.
    const double bound = 2 * digit_rounding * depth * 0.58 * 2.24;
    for (size_t i = 0; i < sums.size(); ++i) {
        const double size = i / 64 % 64 == 1 ? sizes[i / 64 / 64] : 1;
        ASSERT_EQ(std::isnan(sums[i]), std::isnan(size)) << i;
        ASSERT_FALSE(std::abs(sums[i] - size * sums[i % 64]) > size * bound) << i;
    }
}

TEST_F(WideGemm, TakesALongPromptUnasked) {
    const Backend backend(targets().front());
    run(backend, [](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(q4, {depth, 512}), g.input({depth, 128})));
    });
    Machine machine = backend.plan().machine;
    machine.preferred.reset();
    machine.costs = &costs_of(73);
    EXPECT_STREQ(solve(backend.plan().ops[0].op, machine)->kernel->name, kernel);
}

} // namespace
} // namespace hexloom::test::wide_gemm_cases
