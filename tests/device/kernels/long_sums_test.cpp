// Equal terms all round the same way, so they show a sum's drift. The answers are worked out in
// double precision, and results must be as close to them as those of short rows are.

#include <cmath>

#include "support/harness.h"

namespace hexloom::test::long_sums_test {
namespace {

constexpr int64_t count = 1 << 19;
constexpr float term = 2.3F;
/// Of a result: sixteen units in its last place.
constexpr double tolerance = 0x1p-19;

ON_EVERY_TARGET(LongSums);

void expect_close(float result, double right, const char* what) {
    EXPECT_NEAR(result, right, std::abs(right) * tolerance) << what;
}

TEST_P(LongSums, DoNotDriftInAGroupNormOfANearlyFlatImage) {
    const int64_t side = GetParam().emulated() ? 256 : 1024;
    const Fill image = [&](int64_t i, Random&) {
        return i % side < 24 && i / side % side < 24 ? 0.4F : term;
    };
    const Values result = run([&](Builder& g) {
        g.output(ggml_group_norm(g, g.input({side, side, 4}, image), 1, 1e-6F));
    })[0];
    const double share = 24.0 * 24 / static_cast<double>(side * side);
    const double gap = double{term} - 0.4F;
    const double deviation = std::sqrt(gap * gap * share * (1 - share) + 1e-6F);
    expect_close(result.back(), gap * share / deviation, "the last value");
    expect_close(result.front(), -gap * (1 - share) / deviation, "the corner");
}

TEST_P(LongSums, DoNotDriftInNormsAndSoftmax) {
    const std::vector<Values> results = run([](Builder& g) {
        ggml_tensor* x = g.input({count}, constant(term));
        g.output(ggml_rms_norm(g, x, 0));
        g.output(ggml_l2_norm(g, x, 0));
        g.output(ggml_norm(g, g.input({count}, cycle({term, 0.4F})), 0));
        g.output(ggml_soft_max(g, g.input({count}, [](int64_t i, Random&) { return i == 0; })));
    });
    expect_close(results[0].back(), 1, "rms_norm");
    expect_close(results[1].back(), 1 / std::sqrt(count), "l2_norm");
    expect_close(results[2].back(), -1, "norm");
    expect_close(results[3].back(), 1 / (count - 1 + std::exp(1.0)), "soft_max");
}

TEST_P(LongSums, DoNotDriftInReductions) {
    const std::vector<Values> results = run([](Builder& g) {
        ggml_tensor* x = g.input({count}, constant(term));
        g.output(ggml_sum(g, x));
        g.output(ggml_sum(g, ggml_reshape_2d(g, x, 2, count / 2)));
        g.output(ggml_sum_rows(g, x));
        g.output(ggml_cumsum(g, x));
        g.output(ggml_mean(g, x));
    });
    for (size_t i = 0; i < 4; ++i) {
        expect_close(results[i].back(), double{term} * count, "a sum");
    }
    expect_close(results[4].back(), term, "mean");
}

TEST_P(LongSums, DoNotDriftInPooling) {
    const std::vector<Values> results = run([](Builder& g) {
        ggml_tensor* x = g.input({count}, constant(term));
        g.output(ggml_pool_1d(g, x, GGML_OP_POOL_AVG, count, count, 0));
        for (const int across : {1, 512}) {
            ggml_tensor* image = ggml_reshape_2d(g, x, 512, count / 512);
            g.output(
                ggml_pool_2d(g, image, GGML_OP_POOL_AVG, across, count / 512, across, 1, 0, 0));
        }
    });
    for (const Values& result : results) {
        expect_close(result.back(), term, "a mean");
    }
}

// Segments are merged one after another, so each may lose half a unit in the last place.
TEST_P(LongSums, DoNotDriftInAttentionOnTheVectorUnits) {
    constexpr int64_t keys = 8192;
    for (const int64_t tokens : {1, 12}) {
        const Build build = [&](Builder& g) {
            g.output(ggml_flash_attn_ext(g, g.input({32, tokens}, constant(0)),
                                         g.input({32, keys}, constant(0)),
                                         g.input({32, keys}, constant(term)), nullptr, 1, 0, 0));
        };
        EXPECT_NEAR(run(build, {{"NHMX", "0"}})[0].back(), term,
                    term * (slot_period + 1.0 * keys / slot_period) * 0x1p-24)
            << tokens;
    }
}

TEST_P(LongSums, KeepAnInfinityWhereArithmeticHasOne) {
    const auto sum = [&](int64_t terms) {
        return run([&](Builder& g) {
            g.output(ggml_sum_rows(g, g.input({terms}, cycle({1, INFINITY}))));
        })[0];
    };
    EXPECT_FALSE(std::isfinite(sum(64)[0]));
    EXPECT_EQ(difference(sum(5000), {sum(64)}), "");
}

} // namespace
} // namespace hexloom::test::long_sums_test
