// Attention for many queries: masked cells on every target, and the tiled kernels on the model of
// the matrix unit.

#include <algorithm>
#include <cmath>

#include "support/prompt.h"

namespace hexloom::test::wide_attention_cases {
namespace {

ON_EVERY_TARGET(WideAttention);

TEST_P(WideAttention, IgnoresWhatMaskedCellsHold) {
    constexpr int64_t future = 90; // which tokens from 27 on do see
    constexpr size_t blind = size_t{27} * 3 * 64;
    for (const char* select : {"1", "2"}) {
        const Settings settings{{"FA_SELECT", select}};
        const Values clean = run(Prompt{.keys = 128}, settings)[0];
        for (const int64_t cell : {int64_t{101}, future}) {
            for (const Prompt& prompt :
                 {Prompt{.keys = 128, .key_fill = with_row(cell, NAN)},
                  Prompt{.keys = 128, .key_fill = with_row(cell, INFINITY)},
                  Prompt{.keys = 128, .value_fill = with_row(cell, NAN)},
                  Prompt{.keys = 128, .value_fill = with_row(cell, -INFINITY)}}) {
                const Values result = run(prompt, settings)[0];
                for (size_t i = 0; i < (cell == future ? blind : result.size()); ++i) {
                    ASSERT_NEAR(result[i], clean[i], 2e-3) << select << " " << cell << " " << i;
                }
            }
        }
        const Values seen =
            run(Prompt{.keys = 128, .value_fill = with_row(future, NAN)}, settings)[0];
        EXPECT_TRUE(std::isnan(seen[blind]) && std::isnan(seen.back())) << select;
    }
}

// Its columns alternate in the tiles if heads are a multiple of 64 wide. Rows of whole vectors are
// unpacked that way, and others, or those with a huge scale, in their own order.
TEST_P(WideAttention, ReadsAQuantisedCacheInEitherOrderOfColumns) {
    constexpr ggml_type q8 = GGML_TYPE_Q8_0;
    constexpr ggml_type q4 = GGML_TYPE_Q4_0;
    for (const auto& [type, width, heads, size] : {std::tuple{q8, 64, 2, 1.0F},
                                                   {q8, 64, 1, 1.0F},
                                                   {q8, 96, 4, 1.0F},
                                                   {q8, 64, 2, 4e4F},
                                                   {q4, 128, 3, 1.0F},
                                                   {q4, 64, 1, 1.0F},
                                                   {q4, 64, 2, 4e4F},
                                                   {GGML_TYPE_IQ4_NL, 64, 4, 1.0F}}) {
        const Build build = [type = type, width = width, heads = heads, size = size](Builder& g) {
            const auto cache = [&](float most) {
                return ggml_permute(g, g.input({width, heads, 90}, uniform(-most, most), type), 0,
                                    2, 1, 3);
            };
            ggml_tensor* keys = cache(1);
            ggml_tensor* values = cache(size);
            g.output(ggml_flash_attn_ext(g, g.input({width, 1, 3 * heads}), keys, values, nullptr,
                                         0.25F, 0, 0));
        };
        const Plan plan = check(build, {{"KERNELS", "decode-hmx"}});
        EXPECT_EQ(count_kernel(plan, "decode-hmx"),
                  plan.machine.hmx_halves && plan.machine.hmx_store_factor ? 1U : 0U);
    }
}

Backend checked(const Settings& settings = {}) {
    return Backend(targets().front(), preferring_hmx(settings));
}

/// Expects the tiled kernel to give the F32 vector kernel's results, within a share of the largest.
/// A mask of minus zeros means the same, but sends every task to the general kernel.
void expect_tiled(Prompt prompt, double share = 1.5e-3) {
    const Backend backend = checked();
    const Values tiled = run(backend, prompt)[0];
    EXPECT_EQ(count_kernel(backend.plan(), "prefill-hmx"), 1U);
    const Values right = run(checked({{"FA_SELECT", "1"}}), prompt)[0];
    const double tolerance = share * largest(right);
    for (size_t i = 0; i < right.size(); ++i) {
        ASSERT_NEAR(tiled[i], right[i], tolerance) << i;
    }
    if (prompt.masked) {
        prompt.clear = -0.0F;
        EXPECT_FALSE(run(backend, prompt)[0] == tiled) << "no task stayed in tiles";
    }
}

TEST(TiledAttention, TakesAnyWidthAndCache) {
    expect_tiled({});
    expect_tiled({.keys = 100, .heads = 1, .key_width = 80, .value_width = 41});
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                 GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_tiled({.keys = 100, .key_width = 96, .cache = type});
    }
    expect_tiled({.keys = 70, .masked = false});
    expect_tiled({.keys = 100, .sinks = true});
}

TEST(TiledAttention, RescalesBetweenBlocksAndSkipsDeadOnes) {
    const Fill growing = [](int64_t i, Random& random) {
        return random.real(-1, 1) * (i / 32 < 1024 ? 0.5F : 1.0F);
    };
    expect_tiled({.tokens = 16,
                  .past = 1100,
                  .keys = 1700,
                  .heads = 2,
                  .key_width = 32,
                  .value_width = 32,
                  .window = 400,
                  .key_fill = growing});
}

TEST(TiledAttention, StartsABlockAgainIfItHasFarHigherScores) {
    // Only the last row of tiles sees the large keys.
    const Fill late = [](int64_t i, Random& random) {
        return random.real(-1, 1) * (i / 32 < 540 ? 0.25F : 4.0F);
    };
    expect_tiled({.tokens = 48,
                  .past = 508,
                  .keys = 576,
                  .heads = 1,
                  .key_width = 32,
                  .value_width = 32,
                  .key_fill = late});
}

TEST(TiledAttention, KeepsSmallValues) {
    expect_tiled({.keys = 100, .value_fill = uniform(-1e-3F, 1e-3F)});
}

TEST(TiledAttention, KeepsOneGranuleOfLargeValues) {
    const Fill one_large_granule = [](int64_t i, Random& random) {
        return random.real(-1, 1) * (i / 64 / 64 == 9 ? 300 : 1);
    };
    expect_tiled(
        {.tokens = 16, .past = 1100, .keys = 1170, .window = 700, .value_fill = one_large_granule});
}

TEST(TiledAttention, KeepsLargeScoresAndValues) {
    // Every score has the same large part, which a half could not hold beside its small one.
    const Fill offset = [](int64_t i, Random& random) {
        return i % 64 == 0 ? 400 : random.real(-1, 1);
    };
    expect_tiled({.keys = 100, .key_fill = offset});
    expect_tiled({.keys = 100, .value_fill = [](int64_t, Random& r) { return r.real(0, 60000); }});

    const Prompt beyond{.keys = 100, .key_fill = constant(1000), .value_fill = constant(3)};
    const Values results = run(checked(), beyond)[0];
    for (const float result : results) {
        ASSERT_NEAR(result, 3, 0.01);
    }
}

const Settings int8{{"KERNELS", "prefill-hmx-int8"}};

/// Rows that bytes hold exactly, of three sizes. Those from `late` on are twice as large.
Fill exact_rows(int64_t width, int64_t late) {
    return [=](int64_t i, Random& random) {
        const int64_t row = i / width;
        return byte_grid()(i, random) * static_cast<float>(2 + row % 3) /
               (row < late ? 8.0F : 4.0F);
    };
}

/// Queries and a quantised cache pass through halves, whose rounding is the largest.
void expect_int8(Prompt prompt) {
    prompt.query_fill = exact_rows(prompt.key_width, 0);
    prompt.key_fill = exact_rows(prompt.key_width, prompt.past < 500 ? 0 : 512);
    prompt.cache = prompt.key_width == 64 ? GGML_TYPE_F16 : GGML_TYPE_Q8_0;
    prompt.shows_inputs = true;
    const Backend backend = checked(int8);
    const std::vector<Values> all = run(backend, prompt);
    EXPECT_EQ(count_kernel(backend.plan(), "prefill-hmx-int8"), 1U);
    const Values right = in_double_precision(prompt, all);
    const double size = largest(all[2]);
    for (size_t i = 0; i < right.size(); ++i) {
        ASSERT_NEAR(all[3][i], right[i], 0x1p-9 * size) << prompt.key_width << " wide, at " << i;
    }
    prompt.clear = -0.0F;
    EXPECT_TRUE(!prompt.masked || run(backend, prompt)[3] != all[3]) << "no task stayed in tiles";
}

TEST(Int8Attention, TakesAnyWidthAndMask) {
    expect_int8({});
    expect_int8({.keys = 100, .heads = 1, .key_width = 96, .value_width = 160});
    expect_int8({.keys = 70, .key_width = 32, .masked = false});
    expect_int8({.keys = 100, .sinks = true});
    expect_int8({.tokens = 70, .keys = 192, .heads = 32, .key_width = 128});
    expect_int8({.keys = 100, .value_fill = uniform(-3e4F, 3e4F)});
}

TEST(Int8Attention, RescalesBetweenBlocksAndSkipsDeadOnes) {
    expect_int8({.tokens = 32,
                 .past = 500,
                 .keys = 1700,
                 .heads = 2,
                 .key_width = 32,
                 .value_width = 32,
                 .window = 20});
    expect_int8({.tokens = 16,
                 .past = 700,
                 .keys = 1700,
                 .heads = 2,
                 .key_width = 32,
                 .value_width = 32,
                 .window = 400});
}

TEST(Int8Attention, IgnoresWhatACellHoldsThatNoTokenSees) {
    const Backend backend = checked(int8);
    const Values clean = run(backend, Prompt{.keys = 128, .cache = GGML_TYPE_Q8_0})[0];
    for (const float junk : {1e4F, INFINITY}) {
        const Fill fill = with_row(101, junk);
        EXPECT_TRUE(run(backend, Prompt{.keys = 128,
                                        .cache = GGML_TYPE_Q8_0,
                                        .key_fill = fill,
                                        .value_fill = fill})[0] == clean)
            << junk;
    }
}

TEST(Int8Attention, ReplacesHalvesOnlyForAQ8_0CacheAndOnlyIfAskedFor) {
    const std::tuple<ggml_type, const char*, const char*> cases[] = {
        {GGML_TYPE_Q8_0, "3", "prefill-hmx-int8"},
        {GGML_TYPE_Q8_0, "2", "prefill-hmx"},
        {GGML_TYPE_F16, "3", "prefill-hmx"},
        {GGML_TYPE_Q4_0, "3", "prefill-hmx"}};
    for (const auto& [type, level, kernel] : cases) {
        const Backend backend =
            checked({{"FA_SELECT", level},
                     {"KERNELS", "-prefill,-prefill-hmx-panels,-prefill-hmx-shared"}});
        run(backend, Prompt{.keys = 100, .cache = type});
        EXPECT_EQ(count_kernel(backend.plan(), kernel), 1U) << ggml_type_name(type);
    }
}

} // namespace
} // namespace hexloom::test::wide_attention_cases
