// The ops of recurrent layers, with every remainder of their loops.

#include <cmath>

#include "device/kernels/sweeps.h"

namespace hexloom::test::recurrent_cases {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;

ON_EVERY_TARGET(Recurrent);

TEST_P(Recurrent, LinearAttentionTakesHeadsOfAnyWidth) {
    for (const int64_t width : {1, 2, 3, 7, 16, 32, 33, 45, 71, 96, 130, 161, 289}) {
        check([&](Builder& g) {
            const auto series = [&](float least = -1, float most = 1) {
                return g.input({width, 1, 2}, uniform(least, most));
            };
            ggml_tensor* x = series();
            ggml_tensor* y = series();
            ggml_tensor* z = series();
            ggml_tensor* decay = series(0.5F, 1);
            ggml_tensor* state = g.input({width * width, 1});
            g.output(ggml_rwkv_wkv6(g, x, y, z, g.weight(f32, {width, 1}), decay, state));
            g.output(ggml_gated_linear_attn(g, x, y, z, decay, state, 0.3F));
        });
    }
}

// ggml's kernel takes only some widths.
TEST_P(Recurrent, Rwkv7TakesHeadsOfAnyWidth) {
    for (const int64_t width : {3, 32, 45, 71, 96, 130, 161, 256, 545}) {
        const std::vector<Values> in = run([&](Builder& g) {
            std::array<ggml_tensor*, 6> series{};
            for (ggml_tensor*& each : series) {
                each = g.state(f32, {width, 1, 1});
            }
            const auto [query, decay, key, value, removal, replacement] = series;
            g.output(ggml_rwkv_wkv7(g, query, decay, key, value, removal, replacement,
                                    g.state(f32, {width * width, 1})));
        });
        Values outputs;
        Values next;
        for (int64_t row = 0; row < width; ++row) {
            const float* state = &in[6][row * width];
            double removed = 0;
            double sum = 0;
            for (int64_t i = 0; i < width; ++i) {
                removed += double{state[i]} * in[4][i];
            }
            for (int64_t i = 0; i < width; ++i) {
                const double after = double{state[i]} * in[1][i] + double{in[2][i]} * in[3][row] +
                                     removed * in[5][i];
                next.push_back(static_cast<float>(after));
                sum += after * in[0][i];
            }
            outputs.push_back(static_cast<float>(sum));
        }
        const float rounding = 0x1p-20F * std::sqrt(static_cast<float>(width)) * largest(next);
        outputs.insert(outputs.end(), next.begin(), next.end());
        EXPECT_EQ(difference(in[7], {outputs, 2 * rounding}), "");
    }
}

TEST_P(Recurrent, TheDeltaNetTakesHeadsOfAnyWidth) {
    for (const int64_t width : {3, 32, 45, 71, 96, 130, 161, 289}) {
        check(
            [&](Builder& g) {
                ggml_tensor* state = g.input({width, width});
                for (const auto& [tokens, gates] :
                     {std::pair<int64_t, int64_t>{1, 1}, {2, width}, {width < 100 ? 41 : 1, 1}}) {
                    const auto series = [&](int64_t columns, float least, float most) {
                        return g.input({columns, 1, tokens}, uniform(least, most));
                    };
                    ggml_tensor* query = series(width, -1, 1);
                    ggml_tensor* key = series(width, -0.2F, 0.2F);
                    ggml_tensor* value = series(width, -1, 1);
                    ggml_tensor* gate = series(gates, -0.3F, 0);
                    g.output(ggml_gated_delta_net(g, query, key, value, gate, series(1, 0, 1),
                                                  state, 1));
                }
            },
            {{"NHMX", "0"}});
    }
}

TEST_P(Recurrent, TheScanTakesStatesOfAnyWidth) {
    check([](Builder& g) {
        for (const int64_t width : swept_widths) {
            for (const int64_t gates : {int64_t{1}, width}) {
                ggml_tensor* state = g.input({width, 6, 2});
                ggml_tensor* x = g.input({6, 2, 2});
                ggml_tensor* step = g.input({2, 2});
                ggml_tensor* decay = g.input({gates, 2}, uniform(-1, 0));
                ggml_tensor* key = g.input({width, 1, 2});
                ggml_tensor* query = g.input({width, 1, 2});
                g.output(ggml_ssm_scan(g, state, x, step, decay, key, query,
                                       g.indices({1}, constant(0)), 1));
            }
        }
    });
}

TEST_P(Recurrent, ShortConvolutionsTakeAnyTapsAndChannels) {
    for (const int64_t taps : {1, 2, 3, 4, 9, 19}) {
        check([&](Builder& g) {
            for (const int64_t channels : {5, 32, 71, 625}) {
                ggml_tensor* past = g.input({taps, channels});
                ggml_tensor* all =
                    ggml_concat(g, past, ggml_transpose(g, g.input({channels, 2})), 0);
                g.output(ggml_silu(g, ggml_ssm_conv(g, all, g.weight(f32, {taps, channels}))));

                ggml_tensor* cache = g.state(f32, {taps, channels});
                all = ggml_concat(g, g.input({taps, channels}),
                                  ggml_transpose(g, g.input({channels, 3})), 0);
                g.expand(ggml_cpy(
                    g, ggml_view_2d(g, all, taps, channels, all->nb[1], 3 * sizeof(float)), cache));
                g.output(ggml_ssm_conv(g, all, g.weight(f32, {taps + 1, channels})));
            }
        });
    }
}

TEST_P(Recurrent, TrianglesAreSolvedForAnyNumberOfColumns) {
    constexpr int64_t side = 21;
    const Fill dominant = [](int64_t i, Random& random) {
        return i % (side + 1) == 0 ? random.real(1, 2) : random.real(-0.2F, 0.2F);
    };
    check([&](Builder& g) {
        for (const int64_t columns : {5, 32, 71, 161}) {
            ggml_tensor* triangle = g.input({side, side}, dominant);
            g.output(ggml_solve_tri(g, triangle, g.input({columns, side}), true, true, false));
        }
    });
}

} // namespace
} // namespace hexloom::test::recurrent_cases
