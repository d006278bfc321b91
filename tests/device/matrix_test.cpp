// The matrix unit's kernels and solvers, on the software model; and the model of qfloat.

#include <cmath>

#include "device/units/known_answers.h"
#include "support/harness.h"

namespace hexloom::test::matrix_cases {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;

Backend checked(const Settings& settings = {}) {
    return Backend(targets().front(), preferring_hmx(settings));
}

size_t on_matrix_unit(const Plan& plan) {
    return count_kernel(plan, "matmul-hmx") + count_kernel(plan, "prefill-hmx-panels") +
           count_kernel(plan, "prefill-hmx");
}

Build matmul(ggml_type type, int64_t columns, int64_t rows, int64_t tokens,
             const Fill& weights = uniform(), const Fill& activations = byte_grid()) {
    return [=](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(type, {columns, rows}, weights),
                              g.input({columns, tokens}, activations)));
    };
}

struct Attend {
    int64_t key_width = 64;
    int64_t value_width = 64;
    int64_t keys = 150;
    ggml_type cache = f16;
    Fill key_fill = uniform();
    Fill value_fill = uniform();
    float softcap = 0;

    // Four heads on two KV heads; token 3 sees no key, and the others not all.
    void operator()(Builder& g) const {
        constexpr int64_t tokens = 21;
        const Fill mask = [&](int64_t i, Random&) {
            return i / keys == 3 || i % keys < i / keys ? -INFINITY : 0.0F;
        };
        g.output(ggml_flash_attn_ext(g, g.input({key_width, tokens, 4}),
                                     g.input({key_width, keys, 2}, key_fill, cache),
                                     g.input({value_width, keys, 2}, value_fill, cache),
                                     g.input({keys, tokens}, mask, f16), 0.125F, 0, softcap));
    }
};

TEST(MatrixUnit, MultipliesEveryTypeOfWeightButF32) {
    const Backend backend = checked();
    for (const ggml_type type : weight_types) {
        SCOPED_TRACE(ggml_type_name(type));
        const int64_t columns = 256 + ggml_blck_size(type);
        EXPECT_EQ(on_matrix_unit(check(backend, matmul(type, columns, 37, 33))),
                  type == f32 ? 0U : 1U);
    }
}

TEST(MatrixUnit, RunsFusedAndRoutedProducts) {
    const Plan fused = check(checked(), [](Builder& g) {
        ggml_tensor* x = ggml_rms_norm(g, g.state(f32, {96, 40}), 1e-6F);
        g.output(ggml_swiglu_split(g, ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {96, 70}), x),
                                   ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {96, 70}), x)));
    });
    EXPECT_EQ(fused.ops.size(), 1U) << describe(fused);
    EXPECT_EQ(on_matrix_unit(fused), 1U);
    const Plan routed = check(checked(), [](Builder& g) {
        g.output(ggml_mul_mat_id(g, g.weight(GGML_TYPE_Q4_0, {64, 64, 3}),
                                 g.input({64, 1, 60}, byte_grid()),
                                 g.indices({2, 60}, cycle({0, 2, 2, 0, 1, 2}))));
    });
    EXPECT_EQ(on_matrix_unit(routed), 1U);
}

TEST(MatrixUnit, KeepsTheRangeOfF32) {
    // Each token and each row has a size of its own, and their sums are far beyond any half.
    const Values tokens = {70000, 2100, 1e-12F, -3e20F, 0};
    const Values rows = {60000, 0x1p-20F, -1};
    const auto by_row = [](const Values& sizes) -> Fill {
        return [&](int64_t i, Random&) { return sizes[i / 512 % sizes.size()]; };
    };
    const Backend backend = checked();
    const Values sums = run(backend, matmul(f16, 512, 3, 35, by_row(rows), by_row(tokens)))[0];
    EXPECT_EQ(on_matrix_unit(backend.plan()), 1U);
    for (size_t i = 0; i < sums.size(); ++i) {
        const double exact = 512.0 * rows[i % 3] * tokens[i / 3 % 5];
        ASSERT_NEAR(sums[i], exact, std::abs(exact) * 0x1p-11) << i;
    }
}

TEST(MatrixUnit, SumsWithMoreDigitsThanAHalfHasIfAFlagAsks) {
    const Backend backend = checked();
    const Values sums = run(backend, [](Builder& g) {
        ggml_tensor* y =
            ggml_mul_mat(g, g.weight(f16, {255, 2}, constant(7)), g.input({255, 32}, constant(37)));
        ggml_prec_set_acc(y, GGML_PREC_F32);
        g.output(y);
    })[0];
    EXPECT_EQ(count_kernel(backend.plan(), "matmul-hmx-exact"), 1U);
    EXPECT_NEAR(sums[0], 255 * 7 * 37, 0.05); // halves are 32 apart there
}

TEST(MatrixUnit, LeavesF32WeightsAndFlaggedActivationsAlone) {
    const Backend backend = checked();
    EXPECT_EQ(on_matrix_unit(check(backend, matmul(f32, 64, 32, 32, constant(1e5F)))), 0U);
    const Values sums = run(backend, [](Builder& g) {
        ggml_tensor* y =
            ggml_mul_mat(g, g.weight(f16, {32, 2}, constant(1)), g.input({32, 32}, constant(4097)));
        ggml_prec_set_src(y, GGML_PREC_F32, 1);
        g.output(y);
    })[0];
    EXPECT_EQ(on_matrix_unit(backend.plan()), 0U);
    EXPECT_NEAR(sums[0], 32 * 4097, 1);
}

TEST(MatrixUnit, IsUsedAsFarAsOptionsAndTheScratchpadAllow) {
    const auto both = [](Builder& g) {
        matmul(GGML_TYPE_Q4_0, 64, 32, 32)(g);
        Attend{.keys = 32}(g);
    };
    const std::pair<Settings, size_t> cases[] = {
        {{{"NHMX", "1"}}, 2},      {{{"NHMX", "0"}}, 0},       {{{"MM_SELECT", "1"}}, 1},
        {{{"FA_SELECT", "1"}}, 1}, {{{"VTCM_SIZE", "2M"}}, 2}, {{{"VTCM_SIZE", "64K"}}, 0}};
    for (const auto& [settings, count] : cases) {
        EXPECT_EQ(on_matrix_unit(check(checked(settings), both)), count) << settings.begin()->first;
    }
    EXPECT_EQ(on_matrix_unit(check(Backend(targets().front()), matmul(GGML_TYPE_Q4_0, 64, 32, 4))),
              0U);
}

TEST(MatrixUnit, AttendsWithAnyWidthAndCache) {
    const Backend backend = checked();
    for (const Attend& attend : {Attend{}, Attend{.key_width = 80, .value_width = 41, .softcap = 3},
                                 Attend{.keys = 33, .cache = GGML_TYPE_Q8_0}}) {
        EXPECT_EQ(on_matrix_unit(check(backend, attend)), 1U);
    }
}

TEST(MatrixUnit, AveragesValuesOf100OverEqualKeys) {
    const Backend backend = checked();
    const Values result = run(backend, Attend{32, 32, 1024, f16, constant(1), constant(100)})[0];
    EXPECT_EQ(on_matrix_unit(backend.plan()), 1U);
    for (size_t i = 0; i < result.size(); ++i) {
        ASSERT_NEAR(result[i], i / 128 == 3 ? 0 : 100, 0.01) << i;
    }
}

TEST(MatrixUnit, GivesTheSameBitsForAnyWorkers) {
    const auto both = [](Builder& g) {
        matmul(GGML_TYPE_Q4_0, 288, 130, 70, uniform(), uniform())(g);
        Attend{.keys = 70}(g);
    };
    const std::vector<Values> alone = run(checked({{"NHVX", "1"}, {"VTCM_SIZE", "2M"}}), both);
    for (const char* workers : {"3", "8"}) {
        const Backend backend = checked({{"NHVX", workers}, {"VTCM_SIZE", "2M"}});
        EXPECT_TRUE(run(backend, both) == alone) << workers;
        EXPECT_EQ(on_matrix_unit(backend.plan()), 2U);
    }
}

TEST(MatrixUnit, IsLeftAloneWhereItsOperandsWouldSpill) {
    const auto both = [](Builder& g) {
        matmul(GGML_TYPE_Q4_0, 288, 40, 70)(g);
        Attend{.keys = 70}(g);
    };
    const Target checked_target{"checked", {{"TARGET", "checked"}}}; // no chip has so many units
    const Settings cases[] = {{{"NHVX", "64"}, {"VTCM_SIZE", "2M"}},
                              {{"NHVX", "8"}, {"VTCM_SIZE", "256K"}, {"DEVICES", "HTP0[0-3]"}}};
    for (const Settings& settings : cases) {
        EXPECT_EQ(on_matrix_unit(check(Backend(checked_target, settings), both)), 0U);
    }
}

TEST(MatrixUnit, KnownAnswersExposeAFaultyUnit) {
    const auto answers = [](void (*multiply)(Worker&, const TileProduct&)) {
        std::vector<uint8_t> scratch(trial_scratch(deepest_step));
        Worker worker{.scratch = scratch.data()};
        return try_halves({.multiply_tiles = multiply}, worker, deepest_step);
    };
    EXPECT_EQ(answers([](Worker&, const TileProduct& product) { model::multiply(product); }),
              UnitAnswer::Right);
    EXPECT_EQ(answers([](Worker&, const TileProduct&) {}), UnitAnswer::Wrong);
    EXPECT_EQ(answers([](Worker&, const TileProduct& product) { *product.sums = {}; }),
              UnitAnswer::Zeros);
    const auto ends_early = [](Worker&, const TileProduct& product) {
        TileProduct shallow = product;
        shallow.depth = 8;
        model::multiply(shallow);
    };
    EXPECT_EQ(answers(ends_early), UnitAnswer::Wrong);
}

TEST(Qfloat, IsInexactButGraphsKeepTheirTiesAndInfinities) {
    const auto apply = [](auto* op, const Values& a, const Values& b) {
        return run(checked(), [&](Builder& g) {
            g.output(op(g, g.input({std::ssize(a)}, cycle(a)), g.input({std::ssize(b)}, cycle(b))));
        })[0];
    };
    constexpr float long_digits = 1 + 0x1p-21F;
    // The scalar library has no qfloat, and from v79 it rounds as IEEE does.
    Settings chip = targets().front().settings;
    const float last_bit = chip["QFLOAT"] == "0" || chip["ARCH"] >= "v79" ? 0 : 0x1p-23F;
    EXPECT_EQ(apply(ggml_add, {long_digits, 1, -INFINITY, -3e38F}, {0, 2, 5, -3e38F}),
              (Values{long_digits + last_bit, 3, -INFINITY, -INFINITY}));
    EXPECT_EQ(apply(ggml_mul, {long_digits, 1, -INFINITY, 0}, {1, 1, 0.5F, 7}),
              (Values{long_digits + last_bit, 1, -INFINITY, 0}));
    const Values quotients = apply(ggml_div, {1, -3e38F, 0, 5, 1}, {3, 7e30F, 2, 0, INFINITY});
    EXPECT_FLOAT_EQ(quotients[0], 1.0F / 3);
    EXPECT_FLOAT_EQ(quotients[1], -3e38F / 7e30F);
    EXPECT_EQ(Values(quotients.begin() + 2, quotients.end()), (Values{0, INFINITY, 0}));
}

} // namespace
} // namespace hexloom::test::matrix_cases
