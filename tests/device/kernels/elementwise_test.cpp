// Every elementwise op, with every form of operand, on rows of every swept width.

#include <cmath>
#include <numbers>

#include "device/kernels/sweeps.h"

namespace hexloom::test::elementwise_cases {
namespace {

constexpr int64_t rows = 3;

/// Its rows have gaps between them, so that they cannot be joined into one.
ggml_tensor* spaced(Builder& g, int64_t width, const Fill& fill = uniform(-4, 4)) {
    ggml_tensor* wider = g.input({width + 3, rows}, fill);
    return ggml_view_2d(g, wider, width, rows, wider->nb[1], 0);
}

/// Both signs, and nothing near zero.
float divisor(int64_t /*index*/, Random& random) {
    return random.real(0.5F, 2) * random.one_of({-1.0F, 1.0F});
}

ON_EVERY_TARGET(Elementwise);

TEST_P(Elementwise, UnaryOpsTakeAnyWidth) {
    for (const int64_t width : swept_widths) {
        check([&](Builder& g) {
            ggml_tensor* x = g.input({width}, uniform(-4, 4));
            for (const auto op :
                 {ggml_abs,         ggml_sgn,  ggml_neg,     ggml_step,     ggml_tanh,
                  ggml_elu,         ggml_relu, ggml_sigmoid, ggml_silu,     ggml_hardswish,
                  ggml_hardsigmoid, ggml_exp,  ggml_expm1,   ggml_softplus, ggml_gelu_erf,
                  ggml_floor,       ggml_ceil, ggml_round,   ggml_trunc,    ggml_sqr,
                  ggml_sin,         ggml_cos}) {
                g.output(op(g, x));
            }
            ggml_tensor* positive = g.input({width}, uniform(0.01F, 9));
            g.output(ggml_sqrt(g, positive));
            g.output(ggml_log(g, positive));
            g.output(ggml_scale_bias(g, x, 1.7F, -0.3F));
            g.output(ggml_leaky_relu(g, x, 0.15F, false));
            g.output(ggml_xielu(g, x, 0.3F, -1, 0.5F, -1e-6F));
            g.output(ggml_clamp(g, g.input({width}, uniform(-4, 4)), -1.3F, 2.1F));
        });
    }
}

// ggml takes these two from a table of halves.
TEST_P(Elementwise, GelusHaveTheDigitsOfAFloat) {
    for (const int64_t width : swept_widths) {
        const std::vector<Values> results = run([&](Builder& g) {
            ggml_tensor* x = g.state(GGML_TYPE_F32, {width}, uniform(-4, 4));
            g.output(ggml_gelu(g, x));
            g.output(ggml_gelu_quick(g, x));
        });
        Estimate by_tanh{.error = 0x1p-20F * largest(results[0])};
        Estimate quick = by_tanh;
        for (const double x : results[0]) {
            const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
            by_tanh.values.push_back(static_cast<float>(x * (1 + std::tanh(inner)) / 2));
            quick.values.push_back(static_cast<float>(x / (1 + std::exp(-1.702 * x))));
        }
        EXPECT_EQ(difference(results[1], by_tanh), "");
        EXPECT_EQ(difference(results[2], quick), "");
    }
}

TEST_P(Elementwise, SineAndCosineTakeLargeAnglesAtAnyWidth) {
    check([](Builder& g) {
        for (const int64_t width : swept_widths) {
            ggml_tensor* x = g.input({width}, uniform(-3e7F, 3e7F));
            g.output(ggml_sin(g, x));
            g.output(ggml_cos(g, x));
        }
    });
}

TEST_P(Elementwise, ArithmeticTakesRowsNumbersAndRepeats) {
    for (const int64_t width : swept_widths) {
        check([&](Builder& g) {
            ggml_tensor* x = spaced(g, width);
            for (const auto op : {ggml_add, ggml_sub, ggml_mul, ggml_div}) {
                g.output(op(g, x, spaced(g, width, divisor)));
                g.output(op(g, x, g.input({1, rows}, divisor)));
                g.output(op(g, g.input({width}), g.input({1}, divisor)));
            }
            g.output(ggml_add(g, g.input({width, rows}, uniform(), GGML_TYPE_F16),
                              g.input({1, rows}, uniform(), GGML_TYPE_F16)));
            g.output(ggml_mul(g, g.input({5 * width}), g.input({width})));
        });
    }
}

TEST_P(Elementwise, GatesTakeRowsAndNumbers) {
    for (const int64_t width : swept_widths) {
        check([&](Builder& g) {
            ggml_tensor* gate = spaced(g, width);
            ggml_tensor* up = spaced(g, width);
            g.output(ggml_swiglu_split(g, gate, up));
            g.output(ggml_swiglu_oai(g, gate, up, 1.702F, 2.5F));
            g.output(ggml_swiglu_clamp(g, gate, up, 2.5F));
            g.output(ggml_mul(g, ggml_silu(g, gate), g.input({1, rows})));
        });
    }
}

TEST_P(Elementwise, GatesTakeRowsOfOneElement) {
    check([](Builder& g) {
        for (int i = 0; i < 8; ++i) {
            ggml_tensor* gate = g.input({1}, uniform(-4, 4));
            ggml_tensor* up = g.input({1}, uniform(-4, 4));
            g.output(ggml_swiglu_split(g, gate, up));
            g.output(ggml_swiglu_oai(g, gate, up, 1.702F, 2.5F));
            g.output(ggml_swiglu_clamp(g, gate, up, 2.5F));
        }
    });
}

TEST_P(Elementwise, TrianglesEndAtAnyColumn) {
    check([](Builder& g) {
        ggml_tensor* x = g.input({301, 301});
        g.output(ggml_tri(g, x, GGML_TRI_TYPE_UPPER));
#if HEXLOOM_GGML_MAJOR == 0
        g.output(ggml_diag_mask_inf(g, g.input({625, 5}), 310));
#endif
    });
}

// ggml has no answer for the index -1.
TEST_P(Elementwise, AnExpertsBiasIsLeftOutOfASkippedSlot) {
    for (const int64_t width : swept_widths) {
        const std::vector<Values> results = run([&](Builder& g) {
            ggml_tensor* x = g.state(GGML_TYPE_F32, {width, 3, 1});
            ggml_tensor* biases = g.state(GGML_TYPE_F32, {width, 2});
            g.output(ggml_add_id(g, x, biases, g.indices({3, 1}, cycle({1, -1, 0}))));
        });
        Estimate expected{.values = results[0], .error = 0x1p-22F};
        for (int64_t i = 0; i < width; ++i) {
            expected.values[i] += results[1][width + i];
            expected.values[2 * width + i] += results[1][i];
        }
        EXPECT_EQ(difference(results[2], expected), "");
    }
}

TEST_P(Elementwise, ChainsOfAnyLengthTakeLongAndShortRows) {
    for (const int64_t width : {5, 290}) {
        check([&](Builder& g) {
            for (int length = 1; length <= 9; ++length) {
                for (int first = 0; first < 3; ++first) {
                    ggml_tensor* x = g.input({width, rows});
                    for (int step = first; step < first + length; ++step) {
                        ggml_tensor* other = g.weight(GGML_TYPE_F32, {x->ne[0]});
                        x = step % 3 == 0   ? ggml_add(g, x, other)
                            : step % 3 == 1 ? ggml_mul(g, x, other)
                                            : ggml_tanh(g, x);
                    }
                    g.output(x);
                }
            }
        });
    }
}

} // namespace
} // namespace hexloom::test::elementwise_cases
