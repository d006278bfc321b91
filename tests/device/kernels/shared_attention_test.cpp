// prefill-hmx-shared, on the model of the matrix unit or on a shipped library.

#include <numbers>

#include "batch/plans/hmx_shared.h"
#include "support/prompt.h"

namespace hexloom::test::shared_attention_cases {
namespace {

constexpr ggml_type q8 = GGML_TYPE_Q8_0;

Backend sharing(Settings settings = {}) {
    settings.emplace("KERNELS", "prefill-hmx-shared");
    return Backend(targets().front(), settings);
}

/// Null on a chip that has no such kernel.
const SharedTiles* shared_plan(const Backend& backend) {
    const Plan& plan = backend.plan();
    const bool has_kernel = plan.machine.hmx_halves && plan.machine.hmx_store_factor;
    EXPECT_EQ(count_kernel(plan, "prefill-hmx-shared"), has_kernel ? 1U : 0U);
    const auto* params = params_of<AttentionOp, HmxSharedPlan>(plan.ops.back().solution);
    return params != nullptr ? &params->shared : nullptr;
}

/// Of the largest value. Queries and weights are rounded to halves; with a quantised cache, so are
/// scores, and a weight may be off by 0.3%.
double share_for(const Prompt& prompt) { return prompt.cache == GGML_TYPE_F16 ? 0x1p-9 : 0x1p-8; }

/// A mask of minus zeros means the same, but sends every task to the kernel in panels.
void expect_shared(const Backend& backend, Prompt prompt, bool stays = true) {
    prompt.shows_inputs = true;
    const std::vector<Values> all = run(backend, prompt);
    const bool has_kernel = shared_plan(backend) != nullptr;
    const Estimate exact{.values = in_double_precision(prompt, all),
                         .error = static_cast<float>(share_for(prompt)) * largest(all[2])};
    EXPECT_EQ(difference(all[3], exact), "");
    prompt.clear = -0.0F;
    if (has_kernel && prompt.masked) {
        EXPECT_EQ(run(backend, prompt)[3] != all[3], stays);
    }
}

/// Keys from `first` to `end` are `size` times as large as the others.
Fill large_keys(int64_t width, int64_t first, int64_t end, float size) {
    return [=](int64_t i, Random& random) {
        return random.real(-0.25F, 0.25F) * (i / width >= first && i / width < end ? size : 1);
    };
}

TEST(SharedAttention, TakesAnyWidthGroupingAndCache) {
    const Backend backend = sharing();
    expect_shared(backend, {.heads = 10, .kv_heads = 2});
    expect_shared(backend, {.keys = 100, .heads = 1, .key_width = 80, .value_width = 41});
    expect_shared(backend, {.keys = 100, .heads = 1, .key_width = 192, .value_width = 256});
    expect_shared(backend, {.keys = 270, .masked = false});
    expect_shared(backend, {.keys = 100, .sinks = true});
    for (const ggml_type type : {q8, GGML_TYPE_Q4_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_shared(
            backend,
            {.keys = 100, .heads = 1, .key_width = 128, .value_width = 128, .cache = type});
    }
    expect_shared(backend, {.keys = 100, .key_width = 96, .cache = q8, .sinks = true});
}

TEST(SharedAttention, CarriesSumsThroughSegmentsAndSkipsDeadPages) {
    const Backend backend = sharing({{"VTCM_SIZE", "2M"}});
    const Prompt prompt{.tokens = 33,
                        .past = 4000,
                        .keys = 5400,
                        .heads = 2,
                        .kv_heads = 2,
                        .key_width = 32,
                        .value_width = 32,
                        .hole = 350,
                        .key_fill = large_keys(32, 1000, 1100, 12),
                        .sinks = true};
    expect_shared(backend, prompt);
    const SharedTiles* plan = shared_plan(backend);
    EXPECT_TRUE(plan == nullptr || plan->segments() > 1);
    Prompt windowed = prompt;
    windowed.window = 300;
    expect_shared(backend, windowed);
}

TEST(SharedAttention, StartsAgainIfScoresAreFarAboveTheSampled) {
    const Backend backend = sharing();
    for (const ggml_type type : {GGML_TYPE_F16, q8}) {
        for (const int64_t first : {100, 1100}) {
            expect_shared(backend, {.tokens = 16,
                                    .past = 1400,
                                    .keys = 1420,
                                    .heads = 2,
                                    .key_width = 32,
                                    .value_width = 32,
                                    .cache = type,
                                    .key_fill = large_keys(32, first, first + 20, 12)});
        }
    }
}

TEST(SharedAttention, KeepsLargeScoresAndValuesOfAnySize) {
    const Backend backend = sharing();
    // Every score has the same large part, which a half could not hold beside its small one.
    const auto with_first = [](float first, float rest) {
        return [=](int64_t i, Random& random) {
            return i % 64 == 0 ? first : random.real(-rest, rest);
        };
    };
    for (const ggml_type type : {GGML_TYPE_F16, q8}) {
        for (const float query : {-1.0F, 1.0F}) {
            // With this scale, halves hold that query exactly.
            expect_shared(backend, {.keys = 100,
                                    .heads = 1,
                                    .cache = type,
                                    .query_fill = with_first(query, 1),
                                    .key_fill = with_first(127, 1),
                                    .scale = 0.5F / std::numbers::log2e_v<float>});
        }
    }
    expect_shared(backend, {.keys = 100, .value_fill = uniform(-1e-3F, 1e-3F)});
    expect_shared(backend, {.keys = 100, .value_fill = uniform(-3e3F, 3e3F)});
}

TEST(SharedAttention, GivesUpWhatHalvesCannotHold) {
    const Backend backend = sharing();
    expect_shared(backend, {.keys = 100, .key_fill = constant(0), .value_fill = constant(6e4F)},
                  false);
    expect_shared(backend, {.keys = 100, .query_fill = constant(1), .key_fill = constant(1000)},
                  false);
    expect_shared(backend, {.keys = 100, .query_fill = constant(1), .key_fill = constant(-1000)},
                  false);
    expect_shared(backend, {.keys = 100, .cache = q8, .value_fill = uniform(-3e5F, 3e5F)}, false);
    // Only the first tokens see no key.
    const Values blind = run(backend, Prompt{.tokens = 70, .past = -2, .keys = 100})[0];
    EXPECT_EQ(largest(Values(blind.begin(), blind.begin() + 2 * 3 * 64)), 0);

    const Values clean = run(backend, Prompt{.keys = 128})[0];
    for (const Prompt& prompt : {Prompt{.keys = 128, .key_fill = with_row(101, NAN)},
                                 Prompt{.keys = 128, .value_fill = with_row(101, INFINITY)}}) {
        EXPECT_EQ(difference(run(backend, prompt)[0], {.values = clean, .error = 0x1p-9F}), "");
    }
}

TEST(SharedAttention, AveragesValuesOf100OverEqualKeys) {
    const Backend backend = sharing();
    const Prompt prompt{.past = 980,
                        .keys = 1024,
                        .heads = 1,
                        .key_fill = constant(1),
                        .value_fill = constant(100)};
    const Values results = run(backend, prompt)[0];
    shared_plan(backend);
    for (const float result : results) {
        ASSERT_NEAR(result, 100, 0.01);
    }
}

TEST(SharedAttention, RotatesQueriesAndResultsAroundAQuantisedCache) {
    const Backend fusing = sharing();
    const Backend plain = sharing({{"FA_SELECT", "1"}});
    for (const int64_t width : {64, 128}) {
        for (const float clear : {0.0F, -0.0F}) {
            const Prompt prompt{.keys = 100,
                                .heads = 2,
                                .key_width = width,
                                .value_width = width,
                                .cache = q8,
                                .clear = clear,
                                .rotates = true,
                                .shows_inputs = true};
            // A rotated run is as long as before, and values are at most 1.
            const Estimate right{.values = run(plain, prompt)[3],
                                 .error = static_cast<float>(share_for(prompt))};
            EXPECT_EQ(difference(run(fusing, prompt)[3], right), "") << width;
            EXPECT_EQ(count_fired(fusing.plan(), "ATTENTION_HADAMARD"),
                      shared_plan(fusing) != nullptr ? 2U : 0U);
        }
    }
    run(fusing, Prompt{.keys = 100, .rotates = true, .shows_inputs = true});
    EXPECT_EQ(count_fired(fusing.plan(), "ATTENTION_HADAMARD"), 0U);
}

TEST(SharedAttention, GivesTheSameBitsForAnyWorkers) {
    const Prompt prompt{.past = 900,
                        .keys = 1000,
                        .heads = 4,
                        .kv_heads = 2,
                        .key_width = 32,
                        .value_width = 32,
                        .cache = q8};
    const Values alone = run(sharing({{"NHVX", "1"}, {"VTCM_SIZE", "3M"}}), prompt)[0];
    const Backend several = sharing({{"NHVX", "4"}, {"VTCM_SIZE", "3M"}});
    EXPECT_TRUE(run(several, prompt)[0] == alone);
    shared_plan(several);
}

} // namespace
} // namespace hexloom::test::shared_attention_cases
