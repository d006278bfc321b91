// Row ops at the ends of the range of floats, and where a last bit decides how a result is rounded.

#include <cfloat>
#include <cmath>

#include "support/harness.h"

namespace hexloom::test::extreme_numbers_test {
namespace {

constexpr float few_units = 0x1p-20F;

ON_EVERY_TARGET(ExtremeNumbers);

ggml_tensor* row(Builder& g, const Values& values) {
    return g.input({std::ssize(values)}, cycle(values));
}

/// ggml's values, with a bound of our own: those of `check` grow with the inputs.
void expect_ggmls(const std::vector<Values>& results, const Build& build, float error) {
    std::vector<Estimate> expected = Program::reference(build);
    for (Estimate& estimate : expected) {
        estimate.error = error;
    }
    EXPECT_EQ(difference(results, expected), "");
}

TEST_P(ExtremeNumbers, SineAndCosineTakeAnyAngle) {
    Values angles{INFINITY, -INFINITY, NAN, FLT_MAX, 0};
    Random random(1);
    for (int i = 0; i < 1400; ++i) {
        angles.push_back(std::ldexp(random.real(-1, 1), i / 10 - 12));
    }
    Estimate sines{.error = few_units};
    Estimate cosines = sines;
    for (const double angle : angles) {
        sines.values.push_back(static_cast<float>(std::sin(angle)));
        cosines.values.push_back(static_cast<float>(std::cos(angle)));
    }
    const std::vector<Values> results = run([&](Builder& g) {
        g.output(ggml_sin(g, row(g, angles)));
        g.output(ggml_cos(g, row(g, angles)));
    });
    EXPECT_EQ(difference(results, {sines, cosines}), "");
}

TEST_P(ExtremeNumbers, RopeTakesAnyPosition) {
    const Values positions{7e6F, 3, 4097, 131071, -2e7F, 2e9F};
    const Build build = [&](Builder& g) {
        const int64_t tokens = std::ssize(positions);
        for (const int mode : {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX}) {
            g.output(ggml_rope(g, g.input({64, 1, tokens}, cycle({1, 0})),
                               g.indices({tokens}, cycle(positions)), 64, mode));
        }
    };
    const std::vector<Values> results = run(build);
    expect_ggmls(results, build, few_units);
    EXPECT_EQ(difference({results[0][0], results[0][1]}, {{-0.8029F, -0.5961F}, 1e-4F}), "");
}

TEST_P(ExtremeNumbers, SoftmaxTakesScoresUpToTheLargestFloat) {
    const Build build = [](Builder& g) {
        for (const Values& scores : {Values{-1e38F, -2e38F, -3e38F},
                                     {-FLT_MAX, -INFINITY, -FLT_MAX},
                                     {3e38F, -3e38F, 2e38F}}) {
            g.output(ggml_soft_max(g, row(g, scores)));
            g.output(ggml_soft_max_ext(g, row(g, scores), row(g, {0, -1, 0}), 0.25F, 0));
        }
        for (const Values& mask : {Values{-INFINITY, 0, 0},
                                   {-FLT_MAX, -1e37F, -2e37F},
                                   {-INFINITY, -3e38F, -INFINITY}}) {
            g.output(ggml_soft_max_ext(g, row(g, {2e37F, 1, 2}), row(g, mask), 8, 0));
        }
        for (const float sink : {-2e38F, -1e37F, -INFINITY}) {
            ggml_tensor* shares = ggml_soft_max(g, row(g, {-1e38F, -3e38F}));
            ggml_soft_max_add_sinks(shares, row(g, {sink}));
            g.output(shares);
        }
    };
    const std::vector<Values> results = run(build);
    expect_ggmls(results, build, few_units);
    EXPECT_EQ(difference(results[0], {{1, 0, 0}, few_units}), "");
}

TEST_P(ExtremeNumbers, SoftmaxGivesZerosForARowThatIsAllMaskedAndKeepsANan) {
    const std::vector<Values> results = run([](Builder& g) {
        g.output(ggml_soft_max_ext(g, row(g, {1, 2}), row(g, {-INFINITY, -INFINITY}), 1, 0));
        g.output(ggml_soft_max(g, row(g, {1, NAN})));
    });
    EXPECT_EQ(results[0], (Values{0, 0}));
    EXPECT_TRUE(std::isnan(results[1][0]));
}

// ggml's own sums overflow for some of these. A norm does not depend on the scale of its row.
TEST_P(ExtremeNumbers, NormsTakeRowsWhoseSquaresOverflow) {
    const auto norms = [](float size, const Fill& fill) {
        return [=](Builder& g) {
            const Fill scaled = [&](int64_t i, Random& random) { return fill(i, random) * size; };
            for (const auto norm : {ggml_rms_norm, ggml_l2_norm, ggml_norm}) {
                g.output(norm(g, g.input({4096}, scaled), 1e-12F));
            }
        };
    };
    for (const float size : {0x1p56F, 0x1p60F, 0x1p64F, 0x1p110F}) {
        const std::vector<Values> results = run(norms(size, uniform()));
        EXPECT_EQ(difference(results, Program::reference(norms(1, uniform()))), "") << size;
    }
    for (const float size : {12345.678F, 1e18F, 1e30F}) {
        const std::vector<Estimate> expected{{Values(4096, 1), 4 * few_units},
                                             {Values(4096, 1.0F / 64), few_units / 16},
                                             {Values(4096, 0)}};
        EXPECT_EQ(difference(run(norms(size, constant(1))), expected), "") << size;
    }
}

// Past its bend an activation is its argument, and a product of two BF16s is often a tie.
TEST_P(ExtremeNumbers, GatedActivationsRoundTiesAsIeeeDoes) {
    const Build build = [](Builder& g) {
        ggml_tensor* gate = g.input({2048}, uniform(20, 150), GGML_TYPE_BF16);
        ggml_tensor* up = g.input({2048}, uniform(-150, 150), GGML_TYPE_BF16);
        g.output(ggml_mul(g, gate, up));
    };
    const Values products = Program::reference(build)[0].values;
    for (const ggml_glu_op op : {GGML_GLU_OP_REGLU, GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU,
                                 GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK}) {
        const std::vector<Values> results = run([&](Builder& g) {
            ggml_tensor* gate = g.input({2048}, uniform(20, 150), GGML_TYPE_BF16);
            g.output(
                ggml_glu_split(g, gate, g.input({2048}, uniform(-150, 150), GGML_TYPE_BF16), op));
        });
        EXPECT_EQ(difference(results[0], {products}), "") << ggml_glu_op_name(op);
    }
}

TEST_P(ExtremeNumbers, ExactResultsStayExact) {
    const Build build = [](Builder& g) {
        const auto series = [&](float (*term)(float)) {
            return g.input({45},
                           [=](int64_t i, Random&) { return term(static_cast<float>(i + 1)); });
        };
        const auto square = [](float n) { return n * n; };
        const auto large = [](float n) { return n + 20; };
        g.output(ggml_div(g, series(square), series([](float n) { return n; })));
        g.output(ggml_sqrt(g, series(square)));
        g.output(ggml_leaky_relu(g, series([](float n) { return -n; }), 0.25F, false));
        for (const auto activation : {ggml_sigmoid, ggml_tanh, ggml_softplus, ggml_silu}) {
            g.output(activation(g, series(large)));
        }
    };
    expect_ggmls(run(build), build, 0);
}

TEST_P(ExtremeNumbers, HalvesBetweenTwoLevelsAreQuantisedAsIeeeDoes) {
    const Build build = [](Builder& g) {
        for (const ggml_type from : {GGML_TYPE_BF16, GGML_TYPE_F16}) {
            for (const ggml_type to :
                 {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_Q8_0}) {
                g.output(ggml_cast(g, g.input({256, 32}, uniform(-150, 150), from), to));
            }
        }
    };
    expect_ggmls(run(build), build, 0);
}

// Up to v75, qfloat takes NaN for a large number, which a small weight would make an ordinary one.
TEST_P(ExtremeNumbers, ATokenThatIsNotFiniteSpoilsItsOwnResultsAndNoOthers) {
    constexpr int64_t columns = 512;
    constexpr int64_t rows = 64;
    for (const ggml_type type :
         {GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_NVFP4, GGML_TYPE_F16, GGML_TYPE_F32}) {
        for (const int64_t tokens : {1, 3, 40}) {
            const Fill fill = [&](int64_t i, Random& random) {
                const float bad = tokens == 3 ? -INFINITY : NAN;
                return i == tokens * columns - 7 ? bad : random.real(-1, 1);
            };
            std::vector<Values> results = run([&](Builder& g) {
                const auto input = [&] { return g.state(GGML_TYPE_F32, {columns, tokens}, fill); };
                const auto weighted = [&](ggml_tensor* x) {
                    return ggml_mul(g, x, g.weight(GGML_TYPE_F32, {columns}, constant(0.01F)));
                };
                for (ggml_tensor* x : {input(), weighted(ggml_rms_norm(g, input(), 1e-5F)),
                                       weighted(ggml_norm(g, input(), 1e-5F))}) {
                    g.output(ggml_mul_mat(
                        g, g.weight(type, {columns, rows}, uniform(-0.01F, 0.01F)), x));
                }
            });
            std::erase_if(results,
                          [&](const Values& each) { return std::ssize(each) != tokens * rows; });
            ASSERT_EQ(results.size(), 3U);
            for (size_t form = 0; form < 3; ++form) {
                for (int64_t i = 0; i < tokens * rows; ++i) {
                    ASSERT_EQ(std::isfinite(results[form][i]), i / rows != tokens - 1)
                        << ggml_type_name(type) << ", " << tokens << " tokens, form " << form;
                }
            }
        }
    }
}

} // namespace
} // namespace hexloom::test::extreme_numbers_test
