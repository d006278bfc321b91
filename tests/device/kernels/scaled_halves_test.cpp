// Private values in scaled halves, and the table of angles. Each graph runs twice: as it is, and
// with the value flagged as an output, which keeps it in F32 rows.

#include <algorithm>
#include <cmath>

#include "support/wide_gemm.h"

namespace hexloom::test::scaled_halves_cases {
namespace {

using ScaledHalves = WithWideGemm;

constexpr int64_t depth = 512;
constexpr double half_rounding = 0x1p-11;

using Pass = std::function<ggml_tensor*(ggml_tensor* value)>;
using Layers = std::function<void(Builder& g, const Pass& pass)>;

size_t count_in_halves(const Plan& plan) {
    return std::ranges::count(plan.graph.values, "factors of halves", &Value::name) / 2;
}

/// Expects each row of the last result within `share` of its largest element, and NaN in the same
/// places.
void expect_same_rows(const Backend& backend, const Layers& layers, size_t columns, double share) {
    const Values plain = run(backend, [&](Builder& g) {
                             layers(g, [&](ggml_tensor* value) { return g.output(value); });
                         }).back();
    ASSERT_EQ(count_in_halves(backend.plan()), 0U);
    const Values halved = run(backend, [&](Builder& g) { layers(g, std::identity()); }).back();
    ASSERT_EQ(count_in_halves(backend.plan()), 1U) << describe(backend.plan());
    for (size_t first = 0; first < plain.size(); first += columns) {
        float largest = 0;
        for (size_t i = first; i < first + columns; ++i) {
            largest = std::fmax(largest, std::abs(plain[i]));
        }
        for (size_t i = first; i < first + columns; ++i) {
            ASSERT_EQ(std::isnan(halved[i]), std::isnan(plain[i])) << i;
            ASSERT_FALSE(std::abs(halved[i] - plain[i]) > share * largest)
                << i << ": " << halved[i] << " for " << plain[i];
        }
    }
}

/// What may be unusual about a matmul of `depth` columns.
struct Case {
    const char* name;
    int64_t tokens = 67;
    Fill activations = uniform();
    Fill weights = uniform(-0.1F, 0.1F);
};

Fill with_row(int64_t row, float size, float others) {
    return [=](int64_t i, Random& random) {
        return random.real(-1, 1) * (i / depth == row ? size : others);
    };
}

std::vector<Case> cases() {
    const auto one_weight = [](float value) -> Fill {
        return [=](int64_t i, Random& random) {
            return i == 37 * depth + 5 ? value : random.real(-0.1F, 0.1F);
        };
    };
    return {{.name = "usual"},
            {.name = "a panel in floats between two in halves",
             .tokens = 130,
             .activations = with_row(70, 0, 1)},
            {.name = "a huge token", .activations = with_row(3, 1e6F, 1)},
            {.name = "a tiny token", .activations = with_row(66, 1e-7F, 1)},
            {.name = "a token of NaN", .activations = with_row(65, NAN, 1)},
            {.name = "a channel of 1e5", .weights = with_row(13, 1e4F, 0.1F)},
            {.name = "a channel of zeros", .weights = with_row(13, 0, 0.1F)},
            {.name = "a strip with remainders", .weights = one_weight(8)},
            {.name = "an infinite scale", .weights = one_weight(1e9F)}};
}

ggml_tensor* times(Builder& g, const Case& each, int64_t rows, ggml_tensor* x) {
    return ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {depth, rows}, each.weights), x);
}

ggml_tensor* turned(Builder& g, ggml_tensor* heads, ggml_tensor* positions, int mode) {
    return ggml_rope(g, heads, positions, static_cast<int>(heads->ne[0]), mode);
}

ggml_tensor* positions_of(Builder& g, int64_t tokens) {
    return g.state(GGML_TYPE_I32, {tokens},
                   [](int64_t i, Random&) { return static_cast<float>(i); });
}

TEST_F(ScaledHalves, PassFromAGateToTheNextMatmul) {
    const Backend backend = wide();
    // The second product gives every eighth of its activations back, and the unusual ones.
    const Fill selection = [](int64_t i, Random&) {
        return i % depth == i / depth * 8 + 5 ? 127.0F : 0.0F;
    };
    for (const Case& each : cases()) {
        SCOPED_TRACE(each.name);
        const Layers layers = [&](Builder& g, const Pass& pass) {
            ggml_tensor* x = g.input({depth, each.tokens}, each.activations);
            ggml_tensor* gates = times(g, each, depth, x);
            ggml_tensor* gated = pass(ggml_swiglu_split(g, gates, times(g, each, depth, x)));
            g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {depth, 64}, selection), gated));
        };
        // Either side rounds to a 1,824th of a token's largest, which may be one that is not seen.
        expect_same_rows(backend, layers, 64, 0.01);
    }
}

TEST_F(ScaledHalves, PassThroughANormAndRope) {
    const Backend backend = wide();
    for (const Case& each : cases()) {
        SCOPED_TRACE(each.name);
        for (const auto& [width, mode, normed] :
             {std::tuple{128, GGML_ROPE_TYPE_NEOX, true}, {64, GGML_ROPE_TYPE_NORMAL, false}}) {
            const Layers layers = [&, width = width, mode = mode,
                                   normed = normed](Builder& g, const Pass& pass) {
                ggml_tensor* x = pass(
                    times(g, each, 3 * width, g.input({depth, each.tokens}, each.activations)));
                x = ggml_reshape_3d(g, x, width, 3, each.tokens);
                if (normed) {
                    x = ggml_mul(g, ggml_rms_norm(g, x, 1e-6F), g.weight(GGML_TYPE_F32, {width}));
                }
                g.output(turned(g, x, positions_of(g, each.tokens), mode));
            };
            // Two products, each of a sum, its factor, their product and an angle in halves.
            expect_same_rows(backend, layers, width, 2 * 4 * half_rounding);
        }
    }
}

TEST_F(ScaledHalves, TakeHeadsOfAnyWidthAndNumber) {
    const Backend backend = wide({{"KERNELS", "matmul-hmx-wide,rows-heads"}});
    for (const Dims& dims : {Dims{64, 19}, {256, 2}, {96, 2}, {192, 2}}) {
        const Layers layers = [&](Builder& g, const Pass& pass) {
            ggml_tensor* x = pass(times(g, {}, dims[0] * dims[1], g.input({depth, 64})));
            x = ggml_rms_norm(g, ggml_reshape_3d(g, x, dims[0], dims[1], 64), 1e-6F);
            g.output(turned(g, x, positions_of(g, 64), GGML_ROPE_TYPE_NORMAL));
        };
        expect_same_rows(backend, layers, dims[0], 2 * 4 * half_rounding);
    }
}

TEST_F(ScaledHalves, AreNotOverwrittenByTheRowsThatAreMadeOfThem) {
    // A row op may otherwise write on top of a graph's largest value.
    const Layers layers = [](Builder& g, const Pass& pass) {
        constexpr int64_t tokens = 128;
        ggml_tensor* x = pass(times(g, {}, 256, g.input({depth, tokens})));
        x = turned(g, ggml_reshape_3d(g, x, 64, 4, tokens), positions_of(g, tokens),
                   GGML_ROPE_TYPE_NEOX);
        g.output(ggml_concat(g, x, x, 1));
    };
    expect_same_rows(wide(), layers, 64, 2 * 4 * half_rounding);
}

TEST_F(ScaledHalves, ServeTheViewsOfOneWeightForQueriesKeysAndValues) {
    const Plan plan = check(wide(), [](Builder& g) {
        constexpr int64_t tokens = 65;
        ggml_tensor* all = times(g, {}, 384, g.input({depth, tokens}));
        ggml_tensor* positions = positions_of(g, tokens);
        for (const size_t first : {0, 128}) {
            ggml_tensor* heads = ggml_view_3d(g, all, 64, 2, tokens, 64 * sizeof(float), all->nb[1],
                                              first * sizeof(float));
            g.output(turned(g, heads, positions, GGML_ROPE_TYPE_NEOX));
        }
        ggml_tensor* values = ggml_view_2d(g, all, 128, tokens, all->nb[1], 256 * sizeof(float));
        ggml_tensor* cells = g.indices(
            {tokens}, [](int64_t i, Random&) { return static_cast<float>(i * 7 % tokens); });
        g.expand(ggml_set_rows(g, g.state(GGML_TYPE_F16, {128, tokens}), values, cells));
    });
    EXPECT_EQ(count_in_halves(plan), 1U);
    EXPECT_EQ(count_kernel(plan, "rows-heads"), 3U);
    EXPECT_EQ(count_kernel(plan, "rope-angles"), 1U);
}

TEST_F(ScaledHalves, AreNotUsedIfAnyReaderCannotTakeThem) {
    const Backend backend = wide();
    using Reader = ggml_tensor* (*)(Builder&, ggml_tensor*);
    const Reader readers[] = {
        [](Builder& g, ggml_tensor* x) { return ggml_sum_rows(g, x); },
        [](Builder& g, ggml_tensor* x) {
            return ggml_cont(g, ggml_view_2d(g, x, depth, 64, x->nb[1], x->nb[1]));
        },
        [](Builder& g, ggml_tensor* x) {
            return ggml_cont(g, ggml_view_2d(g, x, 64, x->ne[1], x->nb[1], 4));
        },
        [](Builder& g, ggml_tensor* x) { return ggml_add(g, times(g, {}, depth, x), x); },
    };
    for (const Reader reader : readers) {
        const Plan plan = check(backend, [&](Builder& g) {
            ggml_tensor* x = times(g, {}, depth, g.input({depth, 65}));
            g.output(times(g, {}, 64, x));
            g.output(reader(g, x));
        });
        EXPECT_EQ(count_in_halves(plan), 0U) << describe(plan);
    }
}

TEST(SharedAngles, KeepEveryBitAndEndWhereThePositionsChange) {
    const Build build = [](Builder& g) {
        constexpr int64_t tokens = 33;
        ggml_tensor* positions = positions_of(g, tokens);
        const auto turn = [&](int64_t width, int mode) {
            g.output(turned(g, g.input({width, 2, tokens}), positions, mode));
        };
        for (int layer = 0; layer < 2; ++layer) {
            turn(64, GGML_ROPE_TYPE_NEOX);
            turn(40, GGML_ROPE_TYPE_NORMAL);
        }
        turn(64, GGML_ROPE_TYPE_NORMAL); // the only one of its kind
        g.expand(ggml_cpy(g, g.indices({tokens}, cycle({900, 5, 77})), positions));
        turn(64, GGML_ROPE_TYPE_NEOX);
    };
    const Backend backend(targets().front());
    const std::vector<Values> shared = run(backend, build);
    EXPECT_EQ(count_kernel(backend.plan(), "rope-angles"), 2U);
    EXPECT_EQ(shared, run(Backend(targets().front(), {{"OPFUSION", "0"}}), build));
}

} // namespace
} // namespace hexloom::test::scaled_halves_cases
