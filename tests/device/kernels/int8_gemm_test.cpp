// The matrix unit's GEMMs in integers. The one in bytes rounds each row of weights to 127 steps
// either side of zero, and the one in pairs of bytes to 256 times as many.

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
                   float steps, const char* kernel = "matmul-hmx-int8") {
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
    EXPECT_EQ(count_kernel(backend.plan(), kernel), 1U);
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

constexpr const char* in_pairs = "matmul-hmx-int16";

TEST(Gemm, SumsPairsOfBytesOfEveryTypeAHundredTimesCloser) {
    const Backend backend(targets().front(), {{"KERNELS", in_pairs}});
    for (const ggml_type type : weight_types) {
        for (const int64_t blocks : {1, 5, 9}) {
            const int64_t columns = blocks * ggml_blck_size(type);
            if (ggml_is_quantized(type)) {
                // As above, and half of the four steps that a sum of high bytes drops.
                const float steps = 6 * std::sqrt(static_cast<float>(columns) / 3 / 12);
                expect_within(backend, type, {columns, 67}, uniform(), steps / 100 + 2.0F / 127,
                              in_pairs);
            }
        }
    }
}

TEST(Gemm, KeepsSmallActivationsBesideAnOutlierInPairsOfBytes) {
    const Fill tokens = [](int64_t i, Random& random) {
        return i % 2048 == 7 ? 200 : random.real(-1, 1);
    };
    const Fill weights = [](int64_t i, Random& random) {
        return i % 2048 == 7 ? 0 : random.real(-1, 1);
    };
    const auto sums = [&](const Settings& settings) {
        return run(Backend(targets().front(), settings), [&](Builder& g) {
            g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {2048, rows}, weights),
                                  g.input({2048, 8}, tokens)));
        })[0];
    };
    // The sums are about 15. In single bytes, all but the outlier would round to zero or one step.
    const Values halves = sums(preferring_hmx());
    EXPECT_EQ(difference(sums({{"KERNELS", in_pairs}}), {halves, 0.02F * largest(halves)}), "");
}

TEST(Gemm, SumsTheLargestPairsOfBytesWithoutOverflow) {
    const Values sums = run(Backend(targets().front(), {{"KERNELS", in_pairs}}), [](Builder& g) {
        const Fill signs = [](int64_t i, Random&) { return i / 2048 % 2 == 0 ? 1.0F : -1.0F; };
        g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {2048, 32}, signs),
                              g.input({2048, 32}, signs)));
    })[0];
    for (size_t i = 0; i < sums.size(); ++i) {
        ASSERT_NEAR(sums[i], (i + i / 32) % 2 == 0 ? 2048 : -2048, 0.1) << i;
    }
}

} // namespace
} // namespace hexloom::test::int8_gemm_cases
