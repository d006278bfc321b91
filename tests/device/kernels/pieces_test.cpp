// The ops that few models use, at awkward sizes and on every target.

#include <cmath>

#include "support/harness.h"

namespace hexloom::test::pieces_test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;

ON_EVERY_TARGET(Pieces);

TEST_P(Pieces, CountFromAStartByAStep) {
    check([](Builder& g) {
        g.output(ggml_arange(g, 0, 1, 1));
        g.output(ggml_arange(g, -3.5F, 1200, 0.25F));
    });
}

TEST_P(Pieces, EmbedTimes) {
    check([](Builder& g) {
        for (const int width : {1, 7, 320, 2051}) {
            g.output(ggml_timestep_embedding(g, g.input({3}, uniform(0, 50)), width, 10000));
        }
    });
}

TEST_P(Pieces, MixResidualStreams) {
    check([](Builder& g) {
        ggml_tensor* streams = g.input({1100, 4, 3});
        ggml_tensor* matrix = ggml_dsv4_hc_comb(g, g.input({24, 3}), g.weight(f32, {3}),
                                                g.weight(f32, {24}), 1e-6F, 5);
        ggml_tensor* merged = ggml_dsv4_hc_pre(g, streams, g.input({4, 3}));
        g.output(ggml_dsv4_hc_pre_gated(g, streams, g.input({1100, 4, 3}), 0.25F));
        g.output(ggml_dsv4_hc_post(g, merged, streams, g.input({4, 3}), g.output(matrix)));
        g.output(ggml_dsv4_hc_post(g, merged, streams, g.input({4, 3}), nullptr));
    });
}

TEST_P(Pieces, AddOverlappingTaps) {
    check([](Builder& g) {
        for (const int step : {1, 3, 8}) {
            g.output(ggml_col2im_1d(g, g.input({5 * 2, 400}), step, 2, 2));
            g.output(
                ggml_conv_transpose_1d(g, g.weight(f32, {5, 3, 7}), g.input({400, 7}), step, 0, 1));
            g.output(ggml_conv_transpose_2d_p0(g, g.weight(f16, {4, 3, 2, 5}),
                                               g.input({9, 6, 5, 2}), step));
        }
    });
}

/// A template, since only ggml 1.1 has the op.
template <class Tensor> bool add_top_k_masks(Builder& g, Tensor* mask) {
    if constexpr (requires { ggml_top_k_mask(g, mask, mask, mask, mask, mask); }) {
        const auto some = [&](int64_t count, int64_t rows, int64_t below) {
            return g.indices({count, rows}, [=](int64_t, Random& random) {
                return static_cast<float>(random.between(-1, below));
            });
        };
        g.output(ggml_top_k_mask(g, mask, some(40, 3, 1500), nullptr, nullptr, nullptr));
        g.output(ggml_top_k_mask(g, mask, some(9, 3, 20),
                                 g.input({20, 3}, cycle({1, -INFINITY, 0})), some(8, 20, 1500),
                                 some(2, 3, 1500)));
        return true;
    }
    return false;
}

TEST_P(Pieces, KeepTheChosenColumnsOfAMask) {
    bool known = false;
    check([&](Builder& g) {
        ggml_tensor* mask = g.input({1500, 3}, uniform(), f16);
        g.output(ggml_dup(g, mask));
        known = add_top_k_masks(g, mask);
    });
    if (!known) {
        GTEST_SKIP() << "this ggml has no TOP_K_MASK";
    }
}

ON_EVERY_TARGET(ComposedOps);

TEST_P(ComposedOps, NormaliseGroupsOfChannels) {
    check([](Builder& g) {
        g.output(ggml_group_norm(g, g.input({9, 5, 8, 2}), 4, 1e-6F));
        g.output(ggml_group_norm(g, g.input({9, 5, 7, 2}), 3, 1e-6F));
        g.output(ggml_group_norm(g, ggml_permute(g, g.input({9, 6, 5}), 0, 2, 1, 3), 2, 1e-6F));
    });
}

TEST_P(ComposedOps, AccumulateIntoAWindow) {
    check([](Builder& g) {
        ggml_tensor* x = g.state(f32, {40, 9, 2});
        g.output(ggml_sqr(
            g, ggml_acc(g, x, g.input({33, 4, 2}), x->nb[1], x->nb[2], x->nb[3], x->nb[1] + 8)));
        g.expand(ggml_acc_inplace(g, x, g.input({3, 2}), x->nb[1], x->nb[2], x->nb[3], 16));
    });
}

TEST_P(ComposedOps, TakeOuterProducts) {
    check([](Builder& g) {
        for (const ggml_type type : {f32, GGML_TYPE_Q8_0}) {
            g.output(ggml_out_prod(g, g.weight(type, {64, 37, 2}), g.input({13, 37, 2})));
        }
        g.output(ggml_out_prod(g, g.input({33, 1}), ggml_transpose(g, g.input({1, 5}))));
    });
}

TEST_P(ComposedOps, ConvolveVolumes) {
    check(
        [](Builder& g) {
            g.output(ggml_conv_3d_direct(g, g.weight(f16, {3, 2, 3, 4 * 5}),
                                         g.input({9, 7, 6, 4 * 2}), 1, 2, 1, 1, 0, 1, 1, 1, 2, 4, 2,
                                         5));
        },
        {{"NHMX", "0"}});
}

TEST_P(ComposedOps, CutImagesIntoWindowsWithRelativePositions) {
    check([](Builder& g) {
        ggml_tensor* windows = g.output(ggml_win_part(g, g.input({5, 10, 7}), 4));
        g.output(ggml_win_unpart(g, windows, 10, 7, 4));
        g.output(ggml_get_rel_pos(g, g.weight(f16, {6, 7}), 4, 4));
        g.output(ggml_add_rel_pos(g, g.input({16, 16, 3}), g.input({4, 4, 4, 3}),
                                  g.input({4, 4, 4, 3})));
    });
}

TEST_P(ComposedOps, MirrorTheEndsOfRows) {
    check([](Builder& g) {
        g.output(ggml_pad_reflect_1d(g, g.input({37, 3, 2}), 36, 5));
        g.output(ggml_pad_reflect_1d(g, g.input({9000, 2}), 0, 8999));
    });
}

TEST_P(ComposedOps, TakeEmptyOperands) {
    const std::vector<Values> results = run([](Builder& g) {
        ggml_tensor* x = g.input({2, 1}, constant(3));
        ggml_tensor* nothing = ggml_view_2d(g, x, 0, 1, x->nb[1], 0);
        g.output(ggml_concat(g, nothing, x, 0));
        g.output(ggml_concat(g, x, nothing, 0));
        g.output(ggml_set_1d(g, x, nothing, 0));
        g.output(ggml_mul_mat(g, nothing, nothing));
    });
    EXPECT_EQ(results, (std::vector<Values>{{3, 3}, {3, 3}, {3, 3}, {0}}));
}

TEST_P(ComposedOps, RoundExactly) {
    const Values given{0.49999997F, 0.5F,       -0.5F,  1.5F,    -2.5F,
                       2.4999998F,  8388607.5F, -1e30F, INFINITY};
    const std::vector<Values> results = run([&](Builder& g) {
        ggml_tensor* x = g.input({std::ssize(given)}, cycle(given));
        g.output(ggml_round(g, x));
        g.output(ggml_trunc(g, x));
    });
    for (size_t i = 0; i < given.size(); ++i) {
        EXPECT_EQ(results[0][i], std::round(given[i]));
        EXPECT_EQ(results[1][i], std::trunc(given[i]));
    }
}

TEST_P(ComposedOps, ApplyTheRarerActivations) {
    check([](Builder& g) {
        ggml_tensor* x = g.input({333}, uniform(-4, 4));
        for (const auto activation : {ggml_elu, ggml_hardsigmoid, ggml_hardswish, ggml_expm1}) {
            g.output(activation(g, x));
        }
        g.output(ggml_xielu(g, x, 0.3F, -1, 0.5F, -1e-6F));
    });
}

ON_EVERY_TARGET(LinearAttention);

TEST_P(LinearAttention, CarriesEachSequencesState) {
    for (const int64_t tokens : {2, 10}) {
        check([&](Builder& g) {
            constexpr int64_t width = 64;
            const auto series = [&](float least = -1, float most = 1) {
                return g.input({width, 3, tokens}, uniform(least, most));
            };
            ggml_tensor* x = series();
            ggml_tensor* y = series();
            ggml_tensor* z = series();
            ggml_tensor* small = series(-0.1F, 0.1F);
            ggml_tensor* decay = series(0.5F, 1);
            ggml_tensor* state = g.state(f32, {width * width * 3, 2});
            g.output(ggml_rwkv_wkv6(g, x, y, z, g.weight(f32, {width, 3}), decay, state));
            g.output(ggml_gated_linear_attn(g, x, y, z, decay, state, 0.125F));
            g.output(ggml_rwkv_wkv7(g, x, decay, y, z, small, series(-0.1F, 0.1F), state));
        });
    }
}

ON_EVERY_TARGET(Indexer);

TEST_P(Indexer, ScoresTheKeysThatItsMaskLeavesOpen) {
    const Fill mask = [](int64_t index, Random&) {
        return index % 150 > 40 + index / 150 ? -INFINITY : 0.5F;
    };
    for (const ggml_type type : {f32, f16, GGML_TYPE_Q8_0}) {
        const Build build = [&](Builder& g) {
            ggml_tensor* query = g.input({64, 32, 35, 2});
            ggml_tensor* weights = g.input({32, 35, 1, 2});
            g.output(ggml_lightning_indexer(g, query, g.state(type, {64, 1, 150, 2}), weights,
                                            g.input({150, 35}, mask, f16)));
        };
        check(build);
        EXPECT_STREQ(check(build, {{"LI_SELECT", "1"}}).ops.at(0).solution.kernel->name, "indexer");
        EXPECT_NE(Program(backend({{"LI_SELECT", "0"}}), build).refused(), nullptr);
    }
}

} // namespace
} // namespace hexloom::test::pieces_test
