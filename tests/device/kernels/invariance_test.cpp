// A token's results have the same bits in a batch of any size. Each graph does an op on all its
// tokens, and again on runs of them that other kernels take.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/harness.h"

namespace hexloom::test::invariance_test {
namespace {

constexpr int64_t all_tokens = 45;

struct Tokens {
    int64_t first;
    int64_t count;
};

constexpr Tokens runs[] = {{0, all_tokens}, {0, 1}, {44, 1}, {7, 2},
                           {20, 3},         {1, 4}, {30, 9}, {11, 33}};

/// The axis of tokens must be the last.
ggml_tensor* some_of(Builder& g, ggml_tensor* all, Tokens run) {
    if (all->ne[2] > 1) {
        return ggml_view_3d(g, all, all->ne[0], all->ne[1], run.count, all->nb[1], all->nb[2],
                            run.first * all->nb[2]);
    }
    return ggml_view_2d(g, all, all->ne[0], run.count, all->nb[1], run.first * all->nb[1]);
}

class BatchInvariance : public OnTarget {
protected:
    /// The graph has an output for each of `runs`. Returns the kernels that ran.
    Plan expect_same_bits(const Build& build) {
        Values whole;
        Plan plan;
        for (const auto& [workers, fusion] : {std::pair{"3", "0"}, {"2", "1"}}) {
            Settings settings{{"NHVX", workers}, {"OPFUSION", fusion}};
            if (!on_host()) {
                settings["BATCH_INVARIANT"] = "1";
            }
            const std::vector<Values> results = run(build, settings);
            plan = backend(settings).plan();
            EXPECT_EQ(results.size(), std::size(runs));
            whole = whole.empty() ? results.at(0) : whole;
            EXPECT_TRUE(std::ranges::all_of(whole, [](float x) { return std::isfinite(x); }));
            const size_t width = whole.size() / all_tokens;
            for (size_t i = 0; i < results.size(); ++i) {
                EXPECT_EQ(std::memcmp(results[i].data(), &whole[runs[i].first * width],
                                      runs[i].count * width * sizeof(float)),
                          0)
                    << runs[i].count << " tokens, fusion " << fusion;
            }
        }
        return plan;
    }

    [[nodiscard]] static bool on_host() {
        const auto target = GetParam().settings.find("TARGET");
        return target == GetParam().settings.end() || target->second == "cpu";
    }
};

INSTANTIATE_TEST_SUITE_P(, BatchInvariance, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(BatchInvariance, HoldsForFloatWeightsOfAnyWidth) {
    for (const auto& [type, columns] : {std::pair{GGML_TYPE_F16, 1344},
                                        {GGML_TYPE_F32, 301},
                                        {GGML_TYPE_BF16, 64},
                                        {GGML_TYPE_F16, 3}}) {
        SCOPED_TRACE(text("{} by {}", ggml_type_name(type), columns));
        const Plan plan = expect_same_bits([type = type, columns = columns](Builder& g) {
            ggml_tensor* weight = g.weight(type, {columns, 35});
            ggml_tensor* x = g.input({columns, all_tokens});
            for (const Tokens run : runs) {
                g.output(ggml_mul_mat(g, weight, some_of(g, x, run)));
            }
        });
        EXPECT_GE(count_kernel(plan, "matmul-float-panels"), 2U);
        EXPECT_EQ(count_kernel(plan, "matmul-float-panels") < std::size(runs), on_host());
    }
}

TEST_P(BatchInvariance, HoldsForAFeedForwardLayerOfQuantisedWeights) {
    for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K,
                                 GGML_TYPE_IQ2_S, GGML_TYPE_NVFP4}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_same_bits([&](Builder& g) {
            ggml_tensor* gain = g.weight(GGML_TYPE_F32, {512});
            ggml_tensor* gate = g.weight(type, {512, 64});
            ggml_tensor* up = g.weight(type, {512, 64});
            ggml_tensor* down = g.weight(GGML_TYPE_Q8_0, {64, 40});
            ggml_tensor* bias = g.weight(GGML_TYPE_F32, {40});
            ggml_tensor* all = g.input({512, all_tokens});
            for (const Tokens run : runs) {
                ggml_tensor* x = ggml_mul(g, ggml_rms_norm(g, some_of(g, all, run), 1e-6F), gain);
                x = ggml_swiglu_split(g, ggml_mul_mat(g, gate, x), ggml_mul_mat(g, up, x));
                g.output(ggml_add(g, ggml_mul_mat(g, down, x), bias));
            }
        });
    }
}

// As llama.cpp builds it.
TEST_P(BatchInvariance, HoldsForALayerOfExperts) {
    constexpr int64_t experts = 8;
    constexpr int64_t used = 3;
    expect_same_bits([](Builder& g) {
        ggml_tensor* router = g.weight(GGML_TYPE_F32, {64, experts}, uniform(-0.2F, 0.2F));
        ggml_tensor* gate = g.weight(GGML_TYPE_Q4_0, {64, 32, experts});
        ggml_tensor* up = g.weight(GGML_TYPE_Q4_0, {64, 32, experts});
        ggml_tensor* down = g.weight(GGML_TYPE_F16, {32, 64, experts});
        ggml_tensor* all = g.input({64, all_tokens});
        for (const Tokens run : runs) {
            const int64_t n = run.count;
            ggml_tensor* x = ggml_cont(g, some_of(g, all, run));
            ggml_tensor* odds = ggml_soft_max(g, ggml_mul_mat(g, router, x));
            ggml_tensor* ids = ggml_argsort_top_k(g, odds, used);
            ggml_tensor* shares = ggml_get_rows(g, ggml_reshape_3d(g, odds, 1, experts, n), ids);
            shares = ggml_reshape_2d(g, shares, used, n);
            shares = ggml_div(g, shares, ggml_clamp(g, ggml_sum_rows(g, shares), 6e-5F, INFINITY));
            shares = g.expand(ggml_reshape_3d(g, shares, 1, used, n));
            ggml_tensor* in = ggml_reshape_3d(g, x, 64, 1, n);
            ggml_tensor* hidden = ggml_swiglu_split(g, ggml_mul_mat_id(g, gate, in, ids),
                                                    ggml_mul_mat_id(g, up, in, ids));
            ggml_tensor* slots = ggml_mul(g, ggml_mul_mat_id(g, down, hidden, ids), shares);
            ggml_tensor* sum = nullptr;
            for (int64_t slot = 0; slot < used; ++slot) {
                ggml_tensor* one = ggml_view_2d(g, slots, 64, n, slots->nb[2], slot * slots->nb[1]);
                sum = sum == nullptr ? one : ggml_add(g, sum, one);
            }
            g.output(ggml_add(g, sum, x));
        }
    });
}

// `explain` prices an op by the name of its kernel.
TEST_P(BatchInvariance, HasAGemvOfItsOwnNameOnTheNpu) {
    const auto kernel = [&](const char* invariant) {
        const Build build = [](Builder& g) {
            g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {256, 64}), g.input({256})));
        };
        return std::string(
            check(build, {{"BATCH_INVARIANT", invariant}}).ops.at(0).solution.kernel->name);
    };
    EXPECT_EQ(kernel("0"), on_host() ? "matmul" : "matmul-gemv");
    EXPECT_EQ(kernel("1"), "matmul");
}

struct Heads {
    ggml_type cache;
    int64_t width;
    int64_t group;
    int64_t window; ///< keys that a token sees
    float softcap;
};

// The tokens' positions cross the end of the second segment, and a run sees only as much of the
// cache as llama.cpp would show it.
TEST_P(BatchInvariance, HoldsForCausalAttention) {
    constexpr int64_t keys = 768;
    constexpr int64_t before = 556;
    for (const Heads& heads : {Heads{GGML_TYPE_F16, 64, 3, keys, 0},
                               {GGML_TYPE_Q8_0, 32, 1, 100, 0},
                               {GGML_TYPE_F16, 200, 1, 30, 30}}) {
        SCOPED_TRACE(text("heads of {}", heads.width));
        const Plan plan = expect_same_bits([&](Builder& g) {
            ggml_tensor* queries =
                g.input({heads.width, 2 * heads.group, all_tokens}, uniform(-4, 4));
            ggml_tensor* k = g.input({heads.width, keys, 2}, uniform(), heads.cache);
            ggml_tensor* v = g.input({heads.width, keys, 2}, uniform(), heads.cache);
            ggml_tensor* sinks = g.input({2 * heads.group});
            for (const Tokens run : runs) {
                const int64_t shown = align_up(before + run.first + run.count, 32);
                const Fill causal = [&heads, run, shown](int64_t i, Random&) {
                    const int64_t back = before + run.first + i / shown - i % shown;
                    return back >= 0 && back < heads.window ? 0 : -INFINITY;
                };
                const auto start = [&](ggml_tensor* cache) {
                    return ggml_view_3d(g, cache, heads.width, shown, 2, cache->nb[1], cache->nb[2],
                                        0);
                };
                ggml_tensor* result = ggml_flash_attn_ext(
                    g, ggml_permute(g, some_of(g, queries, run), 0, 2, 1, 3), start(k), start(v),
                    g.input({shown, run.count}, causal, GGML_TYPE_F16), 0.2F, 0, heads.softcap);
                ggml_flash_attn_ext_add_sinks(result, heads.softcap != 0 ? sinks : nullptr);
                g.output(result);
            }
            g.expand(ggml_neg(g, sinks));
        });
        if (on_host()) {
            EXPECT_GE(count_kernel(plan, "prefill"), 2U);
            EXPECT_GE(count_kernel(plan, "decode"), 4U);
        }
    }
}

} // namespace
} // namespace hexloom::test::invariance_test
