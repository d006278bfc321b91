// ggml's CPU backend sums F16 values in F16, so the answers here are worked out in double
// precision.

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/harness.h"

namespace hexloom::test::attention_test {
namespace {

struct Problem {
    int64_t tokens = 1;
    int64_t keys = 70;
    int64_t heads = 4;
    int64_t kv_heads = 2;
    int64_t sequences = 1;
    int64_t key_width = 64;
    int64_t value_width = 64;
    ggml_type cache = GGML_TYPE_F16;
    float max_bias = 0;
    float softcap = 0;
    bool sinks = false;
    Fill key_fill = uniform();
    Fill value_fill = uniform();
    /// Of a token and a key. Without it there is no mask.
    std::function<float(int64_t, int64_t)> mask;

    static constexpr float scale = 0.5F;

    void operator()(Builder& g) const {
        ggml_tensor* q = g.state(GGML_TYPE_F32, {key_width, heads, tokens, sequences});
        ggml_tensor* k = g.state(cache, {key_width, kv_heads, keys, sequences}, key_fill);
        ggml_tensor* v = g.state(cache, {value_width, kv_heads, keys, sequences}, value_fill);
        ggml_tensor* sink = g.state(GGML_TYPE_F32, {heads}, uniform(0, 4));
        const Fill masking = [&](int64_t i, Random&) { return mask(i / keys, i % keys); };
        const auto by_head = [&](ggml_tensor* t) { return ggml_permute(g, t, 0, 2, 1, 3); };
        ggml_tensor* node =
            ggml_flash_attn_ext(g, by_head(q), by_head(k), by_head(v),
                                mask ? g.input({keys, tokens}, masking, GGML_TYPE_F16) : nullptr,
                                scale, max_bias, softcap);
        ggml_flash_attn_ext_add_sinks(node, sinks ? sink : nullptr);
        g.output(node);
    }

    [[nodiscard]] double slope(int64_t head) const {
        const auto low = static_cast<double>(std::bit_floor(static_cast<uint64_t>(heads)));
        const auto at = static_cast<double>(head);
        return std::exp2(-max_bias / low * (at < low ? at + 1 : at - low + 0.5));
    }

    /// Appends the result for one query. `in` has the queries, keys, values and sinks.
    void attend(const std::vector<Values>& in, int64_t query, Values& out) const {
        const int64_t head = query % heads;
        const int64_t first = query / heads / tokens * keys * kv_heads + head / (heads / kv_heads);
        std::vector<double> sums(value_width);
        double total = sinks ? std::exp(double{in[3][head]}) : 0;
        for (int64_t key = 0; key < keys; ++key) {
            const float* q = &in[0][query * key_width];
            const float* k = &in[1][(first + key * kv_heads) * key_width];
            const float* v = &in[2][(first + key * kv_heads) * value_width];
            double logit = 0;
            for (int64_t i = 0; i < key_width; ++i) {
                logit += double{q[i]} * k[i] * scale;
            }
            logit = softcap != 0 ? softcap * std::tanh(logit / softcap) : logit;
            const double weight =
                std::exp(logit + (mask ? slope(head) * mask(query / heads % tokens, key) : 0));
            double* sum = sums.data();
            for (int64_t i = 0; i < value_width; ++i) {
                sum[i] += weight * v[i];
            }
            total += weight;
        }
        for (const double sum : sums) {
            out.push_back(total > 0 ? static_cast<float>(sum / total) : 0);
        }
    }
};

/// Runs a problem with few tokens and with many, which are different kernels.
void expect_right(const Backend& backend, Problem problem) {
    std::vector<std::string> kernels;
    for (const int64_t tokens : {1, 3, 19}) {
        problem.tokens = tokens;
        const std::vector<Values> results = run(backend, problem);
        // Queries and probabilities may each be rounded to F16.
        Estimate exact{.error = 0x1p-9F * largest(results[2])};
        for (int64_t query = 0; query < tokens * problem.heads * problem.sequences; ++query) {
            problem.attend(results, query, exact.values);
        }
        kernels.emplace_back(backend.plan().ops.back().solution.kernel->name);
        EXPECT_EQ(difference(results[4], exact), "") << tokens << " tokens, " << kernels.back();
    }
    EXPECT_NE(kernels.front(), kernels.back());
}

float causal(int64_t token, int64_t key) {
    return key > 40 + token ? -INFINITY : static_cast<float>(key - 40 - token) / 4;
}

/// For a token or two, which must go to the matrix unit if there is one.
void expect_decoded(const Backend& backend, const Problem& problem) {
    const std::vector<Values> results = run(backend, problem);
    // Large keys magnify the rounding of the queries.
    Estimate exact{.error = 0x1p-9F * largest(results[2]) * std::sqrt(largest(results[1]))};
    for (int64_t query = 0; query < problem.tokens * problem.heads * problem.sequences; ++query) {
        problem.attend(results, query, exact.values);
    }
    EXPECT_EQ(difference(results[4], exact), "") << problem.heads << " heads";
    const Plan& plan = backend.plan();
    EXPECT_EQ(count_kernel(plan, "decode-hmx"), plan.machine.hmx_halves ? 1U : 0U);
}

constexpr ggml_type quantised_caches[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1,
                                          GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL};

ON_EVERY_TARGET(Attention);

TEST_P(Attention, TakesEveryCacheType) {
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_right(backend(), {.cache = type, .mask = causal});
    }
    for (const ggml_type type : quantised_caches) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_right(backend(), {.cache = type, .mask = causal});
    }
}

TEST_P(Attention, TakesOneTokenOfAQuantisedCacheOnTheMatrixUnit) {
    for (const ggml_type type : quantised_caches) {
        SCOPED_TRACE(ggml_type_name(type));
        // Rows of nine blocks and of three, which end in half a pair.
        expect_decoded(backend(), {.keys = 170,
                                   .heads = 6,
                                   .kv_heads = 3,
                                   .key_width = 96,
                                   .value_width = 32,
                                   .cache = type});
    }
    expect_decoded(
        backend(),
        {.tokens = 2, .heads = 32, .kv_heads = 8, .cache = GGML_TYPE_Q8_0, .mask = causal});
    // The widest row that a task takes.
    expect_decoded(backend(), {.keys = 37,
                               .heads = 8,
                               .kv_heads = 8,
                               .key_width = 128,
                               .value_width = 128,
                               .cache = GGML_TYPE_Q8_0});
}

TEST_P(Attention, TakesAQuantisedCacheBeyondTheRangeOfF16) {
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_1}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_right(backend(), {.cache = type, .value_fill = uniform(-6e4F, 3e5F)});
    }
    // The second KV head has a large key, and shares its tiles with the first.
    const Fill keys = [](int64_t i, Random& random) {
        return random.real(-1, 1) * (i / 64 == 5 ? 2e5F : 1);
    };
    const Problem problem{.heads = 2, .cache = GGML_TYPE_Q8_0, .key_fill = keys};
    const std::vector<Values> results = run(problem);
    Estimate exact{.error = 0x1p-9F};
    problem.attend(results, 0, exact.values);
    EXPECT_EQ(difference(Values(results[4].begin(), results[4].begin() + 64), exact), "");
}

TEST_P(Attention, TakesHeadsOfAnyWidthAndGrouping) {
    expect_right(backend(),
                 {.keys = 1, .heads = 1, .kv_heads = 1, .key_width = 8, .value_width = 8});
    expect_right(backend(), {.heads = 9, .kv_heads = 3, .key_width = 40, .value_width = 72});
    expect_right(backend(), {.heads = 2, .sequences = 2, .key_width = 192, .value_width = 128});
}

TEST_P(Attention, AppliesSinksSlopesAndACap) {
    expect_right(backend(), {.sinks = true});
    expect_right(backend(), {.heads = 6, .max_bias = 8, .mask = causal});
    expect_right(backend(), {.keys = 300, .softcap = 2, .sinks = true, .mask = causal});
}

TEST_P(Attention, IsRightInTheSmallestBudget) {
    expect_right(backend({{"VTCM_SIZE", "64K"}, {"NHVX", "3"}}), {.keys = 300, .key_width = 128});
}

TEST_P(Attention, SumsBeyondTheRangeOfF16) {
    expect_right(
        backend(),
        {.keys = 1024, .heads = 2, .key_fill = constant(0.25F), .value_fill = constant(100)});
}

TEST_P(Attention, GivesZerosForARowThatIsAllMasked) {
    const auto first_is_dead = [](int64_t token, int64_t) { return token == 0 ? -INFINITY : 0; };
    expect_right(backend(), {.mask = first_is_dead});
    expect_right(backend(), {.keys = 300, .mask = first_is_dead});
    expect_right(backend(), {.keys = 300, .sinks = true, .mask = first_is_dead});
}

TEST_P(Attention, FindsLiveBlocksAfterDeadOnes) {
    const auto islands = [](int64_t token, int64_t key) {
        return key == 300 + token || key == 799 ? 0 : -INFINITY;
    };
    expect_right(backend(), {.keys = 800, .heads = 2, .mask = islands});
}

TEST_P(Attention, TakesOneTokenOfAnyGroupingOnTheMatrixUnit) {
    const auto ends = [](int64_t, int64_t key) { return key == 3 || key > 290 ? -INFINITY : 0; };
    for (const Problem& problem : {
             Problem{.keys = 320, .heads = 32, .kv_heads = 8, .mask = ends},
             Problem{.keys = 1700, .heads = 3, .kv_heads = 1, .key_width = 96, .value_width = 32},
             Problem{.tokens = 2, .heads = 40, .kv_heads = 5, .sequences = 2, .key_width = 32},
             Problem{.heads = 11, .kv_heads = 11, .key_width = 128, .value_width = 128},
             Problem{.key_fill = uniform(-8, 8), .value_fill = uniform(-6e4F, 6e4F)},
             Problem{.value_fill = uniform(-1e-3F, 1e-3F)},
         }) {
        expect_decoded(backend(), problem);
    }
}

TEST_P(Attention, LetsANaNInALiveCellThrough) {
    const Fill one_nan = [](int64_t i, Random&) { return i == 1280 ? NAN : 0.5F; };
    EXPECT_FALSE(std::isfinite(run(Problem{.value_fill = one_nan})[4][0]));
    const Fill one_infinity = [](int64_t i, Random&) { return i == 1280 ? INFINITY : 0.5F; };
    EXPECT_FALSE(
        std::isfinite(run(Problem{.cache = GGML_TYPE_Q8_0, .value_fill = one_infinity})[4][0]));
}

TEST_P(Attention, IgnoresWhatMaskedCellsHoldForOneToken) {
    // The mask has a hole, and ends within a group of four keys. A mask for each head also hides
    // one more key from its second head alone.
    const auto dead = [](int64_t key) { return key == 5 || key >= 101; };
    for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_F32}) {
        for (const int64_t masks : {1, 4}) {
            const auto holding = [&](float junk) {
                return [=](Builder& g) {
                    const Fill cells = [&](int64_t i, Random& random) {
                        const float value = random.real(-1, 1);
                        return dead(i / 128) || (masks > 1 && i / 64 == 2 * 7) ? junk : value;
                    };
                    const Fill masking = [&](int64_t i, Random&) {
                        return dead(i % 256) || i == 256 + 7 ? -INFINITY : 0;
                    };
                    const auto cache = [&] {
                        return ggml_permute(g, g.input({64, 2, 256}, cells, type), 0, 2, 1, 3);
                    };
                    ggml_tensor* q = g.input({64, 1, 4});
                    ggml_tensor* k = cache();
                    ggml_tensor* v = cache();
                    g.output(ggml_flash_attn_ext(
                        g, q, k, v, g.input({256, 1, masks}, masking, GGML_TYPE_F16), 0.5F, 0, 0));
                };
            };
            // The first head does see that key.
            const auto seen = [&](float junk) {
                const Values all = run(holding(junk))[0];
                return Values(all.begin() + (masks > 1 ? 64 : 0), all.end());
            };
            const Values clean = seen(0);
            for (const float junk : {NAN, INFINITY, -INFINITY}) {
                EXPECT_TRUE(seen(junk) == clean)
                    << ggml_type_name(type) << ", " << masks << " masks, " << junk;
            }
        }
    }
}

// On vectors. The budget decides whether the matrix unit is used, which has its own test.
TEST_P(Attention, GivesTheSameBitsForAnyWorkersAndBudget) {
    for (const int64_t tokens : {1, 70}) {
        const Problem problem{.tokens = tokens, .keys = tokens == 1 ? 600 : 120, .mask = causal};
        const Values alone = run(problem, {{"NHVX", "1"}, {"NHMX", "0"}})[4];
        for (const auto& [workers, budget] : {std::pair{"2", "64K"}, {"5", "1M"}, {"9", "8M"}}) {
            EXPECT_TRUE(
                run(problem, {{"NHVX", workers}, {"VTCM_SIZE", budget}, {"NHMX", "0"}})[4] == alone)
                << tokens << " tokens, " << workers << " workers";
        }
    }
}

} // namespace
} // namespace hexloom::test::attention_test
