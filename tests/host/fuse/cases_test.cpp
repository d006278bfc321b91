// Graphs on which fusion has gone wrong in backends of this kind.

#include "support/harness.h"

namespace hexloom::test::cases_test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type q8 = GGML_TYPE_Q8_0;

ON_EVERY_TARGET(Fusion);

TEST_P(Fusion, KeepsANormWhoseViewHasTwoReaders) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* view = ggml_reshape_2d(g, ggml_rms_norm(g, g.input({64, 3, 2}), 1e-6F), 64, 6);
        g.output(ggml_mul(g, view, g.weight(f32, {64, 6})));
        g.output(ggml_add(g, view, g.input({64, 6})));
    });
    EXPECT_EQ(plan.ops.size(), 3U);
    EXPECT_GT(count_refused(plan, "another reader"), 0U);
}

TEST_P(Fusion, TellsHalfOfANormFromAllOfIt) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* normal = ggml_rms_norm(g, g.input({64, 6}), 1e-6F);
        g.output(
            ggml_mul(g, ggml_view_2d(g, normal, 64, 3, normal->nb[1], 0), g.weight(f32, {64})));
    });
    EXPECT_EQ(plan.ops.size(), 2U);
}

TEST_P(Fusion, BroadcastsTheFactorOfAGate) {
    for (const int64_t columns : {70, 1}) {
        const Plan plan = check([&](Builder& g) {
            g.output(ggml_mul(g, ggml_silu(g, g.input({70, 5})), g.weight(f32, {columns})));
        });
        EXPECT_EQ(count_fired(plan, "UNARY_MUL_GLU"), 1U);
    }
}

TEST_P(Fusion, AddsANumberABiasOrAResidualToAProduct) {
    for (int64_t tokens = 1; tokens <= 8; ++tokens) {
        for (const Dims& addend : {Dims{1}, Dims{70}, Dims{1, tokens}, Dims{70, tokens}}) {
            const Plan plan = check([&](Builder& g) {
                ggml_tensor* weight = g.weight(q8, {64, 70});
                ggml_tensor* x = g.state(f32, {64, tokens}, byte_grid());
                g.output(ggml_add(g, ggml_mul_mat(g, weight, x), g.weight(f32, addend)));
            });
            EXPECT_EQ(count_fired(plan, "MUL_MAT_ADD"), 1U);
        }
    }
}

TEST_P(Fusion, NeverWritesAResidualSumOverLiveActivations) {
    for (const ggml_type type : {f32, q8}) {
        for (const int64_t tokens : {1, 40}) {
            check([&](Builder& g) {
                ggml_tensor* x = g.input({128, tokens});
                ggml_tensor* product = ggml_mul_mat(g, g.weight(type, {128, 128}), x);
                g.output(ggml_add_inplace(g, x, product));
            });
        }
    }
}

TEST_P(Fusion, TellsAChainOfProductsFromSiblings) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* first = ggml_mul_mat(g, g.weight(q8, {64, 64}), g.input({64, 2}));
        g.output(ggml_mul_mat(g, g.weight(q8, {64, 64}), first));
    });
    EXPECT_EQ(plan.ops.size(), 2U);
}

TEST_P(Fusion, PairsAGateAndAnUpOfDifferentTypes) {
    for (const int64_t tokens : {1, 5, 40}) {
        const Plan plan = check([&](Builder& g) {
            ggml_tensor* x = g.state(f32, {256, tokens}, byte_grid());
            ggml_tensor* gate = ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_K, {256, 70}), x);
            ggml_tensor* up = ggml_mul_mat(g, g.weight(GGML_TYPE_Q6_K, {256, 70}), x);
            g.output(ggml_swiglu_split(g, gate, up));
        });
        EXPECT_EQ(count_fired(plan, "MUL_MAT_NX_GLU"), 1U);
    }
}

TEST_P(Fusion, KeepsTheEpsilonOfANormOnTheRight) {
    for (const float epsilon : {1e-6F, 0.1F}) {
        const Plan plan = check([&](Builder& g) {
            ggml_tensor* normal = ggml_rms_norm(g, g.input({70, 3}), epsilon);
            g.output(ggml_mul(g, g.weight(f32, {70, 3}), normal));
        });
        EXPECT_EQ(count_fired(plan, "RMS_NORM_MUL"), 1U);
    }
}

TEST_P(Fusion, AppliesTwoScalesWhoseProductUnderflows) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* normal = ggml_rms_norm(g, g.input({70, 3}), 1e-6F);
        g.output(ggml_scale(g, ggml_scale(g, normal, 1e-30F), 1e-30F));
    });
    EXPECT_EQ(count_fired(plan, "RMS_NORM_SCALE"), 1U);
}

TEST_P(Fusion, ChainsThroughTheRightHandOperand) {
    for (const auto binary : {ggml_sub, ggml_div}) {
        const Plan plan = check([&](Builder& g) {
            const auto operand = [&] { return g.weight(f32, {70, 3}, uniform(1, 2)); };
            ggml_tensor* a = operand();
            ggml_tensor* b = operand();
            g.output(binary(g, a, binary(g, b, operand())));
        });
        EXPECT_EQ(count_fired(plan, "BINARY_NX"), 1U);
    }
}

TEST_P(Fusion, WritesAnIntermediateThatIsAnOutput) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* normal = g.output(ggml_rms_norm(g, g.input({70, 3}), 1e-6F));
        g.output(ggml_mul(g, normal, g.weight(f32, {70})));
    });
    EXPECT_GT(count_refused(plan, "read outside"), 0U);
}

TEST_P(Fusion, KeepsSiblingsOnTheirSidesOfAWriteThroughAView) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* x = g.state(f32, {64, 3});
        g.output(ggml_mul_mat(g, g.weight(q8, {64, 32}), x));
        g.expand(ggml_scale_inplace(g, ggml_view_1d(g, x, 64, x->nb[1]), -3));
        g.output(ggml_mul_mat(g, g.weight(q8, {64, 32}), x));
    });
    EXPECT_EQ(plan.ops.size(), 3U);
    EXPECT_GT(count_refused(plan, "between them"), 0U);
}

TEST_P(Fusion, SquaresInPlaceWhatItHasJustComputed) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* x = ggml_tanh_inplace(g, g.state(f32, {64, 3}));
        g.expand(ggml_mul_inplace(g, x, x));
    });
    EXPECT_GT(count_refused(plan, "still read"), 0U);
}

} // namespace
} // namespace hexloom::test::cases_test
