// The kernels besides matmul, attention and row programs, at awkward sizes and on every target.
// test-backend-ops tries many more shapes, but with one machine and no fusion.

#include <fstream>

#include <cmath>

#include "support/harness.h"

namespace hexloom::test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;

class Ops : public OnTarget {
protected:
    /// Expects ggml's results, and the same bits from more workers with little scratch.
    Plan check_twice(const Build& build) {
        // The budget decides whether the matrix unit is used, which rounds in its own way.
        const std::vector<Values> roomy = run(build, {{"NHMX", "0"}});
        Plan plan = check(build, {{"NHMX", "0"}});
        EXPECT_EQ(run(build, {{"NHVX", "5"}, {"VTCM_SIZE", "64K"}}), roomy);
        return plan;
    }
};
INSTANTIATE_TEST_SUITE_P(, Ops, testing::ValuesIn(targets()), testing::PrintToStringParamName());

/// All different, up to 10,007 of them.
float scattered(int64_t index, Random& /*random*/) {
    return static_cast<float>(index * 4001 % 10007) / 1024 - 4;
}

/// Flat outputs and then snapshots.
ggml_tensor* delta_net(Builder& g, ggml_tensor* state, int64_t tokens, int64_t gates = 1,
                       int64_t snapshots = 1) {
    const int64_t width = state->ne[0];
    const auto series = [&](int64_t columns, int64_t heads, const Fill& fill) {
        return g.input({columns, heads, tokens, state->ne[3]}, fill);
    };
    ggml_tensor* query = series(width, 1, uniform());
    ggml_tensor* key = series(width, 1, uniform(-0.2F, 0.2F));
    ggml_tensor* value = series(width, state->ne[2], uniform());
    ggml_tensor* gate = series(gates, state->ne[2], uniform(-0.3F, 0));
    ggml_tensor* rate = series(1, state->ne[2], uniform(0, 1));
    return ggml_gated_delta_net(g, query, key, value, gate, rate, state, snapshots);
}

TEST_P(Ops, MoveElements) {
    for (const ggml_type type : {f32, f16}) {
        check_twice([&](Builder& g) {
            ggml_tensor* x = g.state(type, {70, 37, 3});
            g.output(ggml_cont(g, ggml_transpose(g, x)));
            g.output(ggml_cont(g, ggml_permute(g, x, 2, 0, 1, 3)));
            g.output(ggml_concat(g, g.state(type, {3, 70, 3}), ggml_transpose(g, x), 0));
            g.output(ggml_repeat_4d(g, x, 140, 37, 6, 1));
            g.output(ggml_fill(g, x, -INFINITY));
            g.expand(ggml_cpy(g, ggml_permute(g, x, 0, 2, 1, 3),
                              ggml_permute(g, g.state(f32, {35, 111, 2}), 0, 2, 1, 3)));
        });
    }
    check_twice([](Builder& g) {
        ggml_tensor* x = g.state(f32, {37, 37, 2});
        g.output(ggml_pad_ext(g, x, 40, 1, 2, 0, 1, 1, 0, 1));
        g.output(ggml_pad_ext_circular(g, x, 3, 36, 2, 1, 0, 1, 0, 0));
        g.output(ggml_roll(g, x, -5, 7, 1, 0));
        g.output(ggml_tri(g, x, GGML_TRI_TYPE_LOWER));
        g.output(ggml_diag(g, g.state(f32, {300})));
        g.output(ggml_set_2d(g, x, g.state(f32, {5, 4}), x->nb[1], 12));
    });
}

TEST_P(Ops, ScatterAndGatherSingleElements) {
    const Plan plan = check_twice([](Builder& g) {
        ggml_tensor* places =
            g.indices({1500}, [](int64_t i, Random&) { return static_cast<float>(i * 7 % 2000); });
        ggml_tensor* cache = ggml_set_rows(g, g.state(f16, {1, 2000}), g.input({1, 1500}), places);
        g.output(ggml_get_rows(g, cache, g.indices({1100}, indices_below(2000))));
    });
    EXPECT_EQ(count_kernel(plan, "rows-single"), 2U);
}

TEST_P(Ops, TakeShortRowsManyAtATime) {
    for (const int64_t columns : {1, 4, 8, 31}) {
        const Plan plan = check_twice([&](Builder& g) {
            ggml_tensor* wide = g.state(f32, {40, 300, 2}, uniform(1, 2));
            ggml_tensor* x = ggml_view_3d(g, wide, columns, 300, 2, wide->nb[1], wide->nb[2], 4);
            ggml_tensor* shares = ggml_div(g, x, g.output(ggml_sum_rows(g, x)));
            g.output(ggml_tanh(g, ggml_sub(g, shares, g.weight(f32, {columns, 1, 2}))));
        });
        EXPECT_EQ(count_kernel(plan, "rows-short") + count_kernel(plan, "reduce-short"), 2U)
            << describe(plan);
    }
}

TEST_P(Ops, ReduceAndSortRows) {
    for (const int64_t columns : {1, 33, 2500}) {
        check_twice([&](Builder& g) {
            ggml_tensor* x = g.state(f32, {columns, 7}, scattered);
            g.output(ggml_sum(g, x));
            g.output(ggml_sum_rows(g, x));
            g.output(ggml_cumsum(g, x));
            g.output(ggml_argsort(g, x, GGML_SORT_ORDER_ASC));
            g.output(ggml_argsort(g, x, GGML_SORT_ORDER_DESC));
        });
    }
}

TEST_P(Ops, FindTheBestAmongEqualsAndInfinities) {
    const std::vector<Values> results = run([](Builder& g) {
        ggml_tensor* x = g.input({3000}, [](int64_t i, Random&) {
            return i % 1100 == 7 ? 5.0F : i == 40 ? 4.0F : -INFINITY;
        });
        g.output(ggml_argmax(g, x));
        g.output(ggml_top_k(g, x, 5));
    });
    EXPECT_EQ(results, (std::vector<Values>{{2207}, {7, 1107, 2207, 40, 0}}));
}

TEST_P(Ops, RunTheDeltaNetTokenByTokenAndInChunks) {
    const Plan plan = check_twice([](Builder& g) {
        ggml_tensor* state = g.state(f32, {38, 38, 2, 2});
        g.output(delta_net(g, state, 1));
        g.output(delta_net(g, state, 9, 38));
        g.output(delta_net(g, state, 35));
        g.output(delta_net(g, state, 12, 1, 3));
    });
    EXPECT_EQ(count_kernel(plan, "recurrence"), 2U);
    EXPECT_EQ(count_kernel(plan, "recurrence-chunked"), 2U);
}

TEST_P(Ops, ConvolveAndRecurOnTheMatrixUnitWhereThereIsOne) {
    const auto build = [](Builder& g) {
        g.output(delta_net(g, g.state(f32, {38, 38}), 35));
        g.output(ggml_conv_2d_direct(g, g.weight(f16, {3, 3, 30, 33}), g.input({7, 5, 30}), 1, 1, 1,
                                     1, 1, 1));
    };
    const auto on_matrix_unit = [](const Plan& plan) {
        return count_kernel(plan, "recurrence-hmx") + count_kernel(plan, "convolution-hmx");
    };
    const Plan plan = check(build, {{"NHMX", "1"}});
    EXPECT_EQ(on_matrix_unit(plan), plan.machine.hmx_halves ? 2U : 0U);
    const std::vector<Values> two = run(build, {{"NHMX", "1"}});
    EXPECT_EQ(run(build, {{"NHMX", "1"}, {"NHVX", "7"}}), two);
    EXPECT_EQ(on_matrix_unit(check(build, {{"MM_SELECT", "1"}, {"GDN_SELECT", "1"}})), 0U);
}

TEST_P(Ops, ScanWithEitherKindOfDecay) {
    for (const int64_t gates : {1, 20}) {
        const Plan plan = check_twice([&](Builder& g) {
            ggml_tensor* state = g.state(f32, {20, 18, 4, 3});
            ggml_tensor* x = g.input({18, 4, 11, 2});
            ggml_tensor* step = g.input({4, 11, 2});
            ggml_tensor* decay = g.input({gates, 4}, uniform(-1, 0));
            ggml_tensor* key = g.input({20, 2, 11, 2});
            ggml_tensor* query = g.input({20, 2, 11, 2});
            g.output(ggml_ssm_scan(g, state, x, step, decay, key, query,
                                   g.indices({2}, cycle({2, 0})), 1));
        });
        EXPECT_EQ(count_kernel(plan, "recurrence-chunked"), gates == 1 ? 1U : 0U);
    }
}

TEST_P(Ops, LeaveARecurrenceToTheCpuWhenAsked) {
    const Build build = [](Builder& g) { g.output(delta_net(g, g.input({8, 8}), 1)); };
    EXPECT_NE(Program(backend({{"GDN_SELECT", "0"}}), build).refused(), nullptr);
    EXPECT_EQ(Program(backend({{"SSM_SELECT", "0"}}), build).refused(), nullptr);
}

TEST_P(Ops, ConvolveOverTimeAndSolveTriangles) {
    check_twice([](Builder& g) {
        for (const int64_t times : {4, 73}) {
            ggml_tensor* x = g.input({times, 70, 2});
            g.output(ggml_ssm_conv(g, x, g.weight(f32, {4, 70})));
        }
        ggml_tensor* triangle = g.input({9, 9, 2}, [](int64_t i, Random& random) {
            return i % 81 % 10 == 0 ? 2 : random.real(-0.3F, 0.3F);
        });
        g.output(ggml_solve_tri(g, triangle, g.input({37, 9, 2}), true, true, false));
    });
}

TEST_P(Ops, SlideWindowsOverImages) {
    check_twice([](Builder& g) {
        ggml_tensor* image = g.state(f32, {13, 9, 5, 2});
        ggml_tensor* channels_last = ggml_permute(g, g.state(f32, {37, 6, 5}), 2, 0, 1, 3);
        ggml_tensor* filters = g.weight(f16, {3, 2, 5, 7});
        g.output(ggml_im2col(g, filters, image, 2, 1, 3, 1, 1, 2, true, f16));
        g.output(ggml_conv_2d_direct(g, filters, image, 1, 2, 1, 1, 2, 1));
        g.output(ggml_conv_2d_dw_direct(g, g.weight(f32, {3, 3, 1, 5}), image, 2, 1, 1, 1, 1, 1));
        g.output(ggml_conv_2d_dw_direct(g,
                                        ggml_permute(g, g.weight(f32, {37, 1, 3, 3}), 3, 2, 0, 1),
                                        channels_last, 1, 1, 1, 1, 1, 1));
        g.output(ggml_pool_1d(g, image, GGML_OP_POOL_AVG, 3, 2, 1));
        g.output(ggml_pool_2d(g, image, GGML_OP_POOL_MAX, 3, 2, 2, 1, 1, 1));
        for (const uint32_t mode : std::initializer_list<uint32_t>{
                 GGML_SCALE_MODE_NEAREST, GGML_SCALE_MODE_BICUBIC,
                 uint32_t{GGML_SCALE_MODE_BILINEAR} | GGML_SCALE_FLAG_ANTIALIAS}) {
            g.output(ggml_interpolate(g, image, 35, 4, 5, 2, mode));
        }
    });
}

TEST_P(Ops, KeepAReshapeBetweenARepeatAndALookup) {
    for (const int64_t columns : {6, 3}) {
        const Plan plan = check([&](Builder& g) {
            ggml_tensor* repeated = ggml_repeat_4d(g, g.input({6, 4}), 6, 4, 2, 1);
            ggml_tensor* table = ggml_reshape_3d(g, repeated, columns, 24 / columns, 2);
            g.output(ggml_get_rows(g, table, g.indices({3, 2}, indices_below(table->ne[1]))));
        });
        EXPECT_EQ(count_fired(plan, "REPEAT_GET_ROWS"), columns == 6 ? 1U : 0U);
    }
}

TEST_P(Ops, UpdateACachedStateInPlaceUnlessItHasASecondReader) {
    for (const bool second_reader : {false, true}) {
        const Plan plan = check([&](Builder& g) {
            ggml_tensor* cache = g.state(f32, {128, 2});
            ggml_tensor* state = ggml_get_rows(g, cache, g.indices({1}, constant(1)));
            ggml_tensor* result = delta_net(g, ggml_reshape_3d(g, state, 8, 8, 2), 1);
            ggml_tensor* next = ggml_view_1d(g, result, 128, 16 * sizeof(float));
            g.expand(ggml_cpy(g, next, ggml_view_1d(g, cache, 128, cache->nb[1])));
            g.output(ggml_neg(g, second_reader ? next : ggml_view_1d(g, result, 16, 0)));
        });
        EXPECT_EQ(count_fired(plan, "GDN_STATE"), 1U);
        EXPECT_EQ(count_fired(plan, "GDN_CPY"), second_reader ? 0U : 1U);
    }
}

TEST(FusionManual, ListsTheRuleTable) {
    std::ifstream page(HEXLOOM_SOURCE_DIR "/docs/fusions.md");
    std::vector<std::string> listed;
    for (std::string line; std::getline(page, line);) {
        if (line.starts_with("| `")) {
            listed.push_back(line.substr(0, line.find(" | ", line.find(" | ") + 1)));
        }
    }
    std::vector<std::string> rules;
    for (const Rule& rule : rule_table()) {
        rules.push_back(text("| `{}` | {}", rule.name, rule.bit));
    }
    EXPECT_EQ(listed, rules);
}

} // namespace
} // namespace hexloom::test
