// The matrix unit's int8 GEMM, which rounds each row of weights to 127 steps either side of zero.

#include <cmath>

#include "support/harness.h"

namespace hexloom::test::int8_gemm_cases {
namespace {

constexpr int64_t rows = 40;

/// The steps are fitted to what a row's blocks could hold if their quants went up to a power of
/// two. This is that over the largest of uniform weights. A K-quant may leave its last level
/// unused.
float headroom(ggml_type type) {
    // With a minimum: so many levels, of which the weights span so many steps.
    const auto above_minimum = [](float levels, float spanned) { return 2 * levels / spanned - 1; };
    switch (type) {
    case GGML_TYPE_Q1_0: return 2;
    case GGML_TYPE_Q2_0: return 4;
    case GGML_TYPE_MXFP4: return 16.0F / 12;
    case GGML_TYPE_Q3_K: return 4.0F / 3;
    case GGML_TYPE_Q6_K: return 32.0F / 31;
    case GGML_TYPE_Q4_1: return above_minimum(16, 15);
    case GGML_TYPE_Q5_1: return above_minimum(32, 31);
    case GGML_TYPE_Q2_K: return above_minimum(4, 2);
    case GGML_TYPE_Q4_K: return above_minimum(16, 14);
    case GGML_TYPE_Q5_K: return above_minimum(32, 30);
    default: return 128.0F / 127;
    }
}

/// Expects the product within `steps` of the weights' rounding. The tokens must need no rounding.
void expect_within(const Backend& backend, ggml_type type, const Dims& tokens, const Fill& fill,
                   float steps) {
    const auto weights = [&](Builder& g) { return g.weight(type, {tokens[0], rows}); };
    const std::vector<Estimate> exact = Program::reference([&](Builder& g) {
        ggml_tensor* floats = g.output(ggml_cast(g, weights(g), GGML_TYPE_F32));
        g.output(ggml_mul_mat(g, floats, g.input(tokens, fill)));
    });
    const Values sums = run(backend, [&](Builder& g) {
        ggml_tensor* quantised = weights(g);
        g.output(ggml_mul_mat(g, quantised, g.input(tokens, fill)));
    })[0];
    const float step = headroom(type) * largest(exact[0].values) / 127;
    EXPECT_EQ(difference(sums, {exact[1].values, steps * step}), "") << ggml_type_name(type);
    EXPECT_EQ(count_kernel(backend.plan(), "matmul-hmx-int8"), 1U);
}

TEST(Gemm, RoundsEachWeightOfEveryTypeToTheNearestByte) {
    const Backend backend(targets().front(), preferring_hmx({{"MM_SELECT", "4"}}));
    constexpr int64_t columns = 512;
    const Fill unit_matrix = [](int64_t i, Random&) { return i % (columns + 1) == 0 ? 1.0F : 0; };
    for (const ggml_type type : weight_types) {
        if (ggml_is_quantized(type)) {
            // Half a step, and the two bits that a sum drops.
            expect_within(backend, type, {columns, columns}, unit_matrix, 0.5F + 4.0F / 127);
        }
    }
}

TEST(Gemm, SumsBytesOfEveryTypeWithinTheirRounding) {
    const Backend backend(targets().front(), preferring_hmx({{"MM_SELECT", "4"}}));
    for (const ggml_type type : weight_types) {
        if (!ggml_is_quantized(type)) {
            continue;
        }
        for (const int64_t blocks : {1, 2, 5}) {
            const int64_t columns = blocks * ggml_blck_size(type);
            // Six deviations of a sum of uniform errors, each times a uniform activation.
            const float steps = 6 * std::sqrt(static_cast<float>(columns) / 3 / 12);
            expect_within(backend, type, {columns, 35}, byte_grid(), steps);
        }
    }
}

} // namespace
} // namespace hexloom::test::int8_gemm_cases
