// Matmuls on the model of the matrix unit: chunks, rounds, shared panels and epilogues.

#include <cmath>

#include "batch/plans/hmx_gemm.h"
#include "device/units/model.h"
#include "host/machine/costs.h"
#include "support/harness.h"

namespace hexloom::test::gemm_cases {
namespace {

constexpr ggml_type q4 = GGML_TYPE_Q4_0;

Backend checked(const Settings& settings = {}) {
    return Backend(targets().front(), preferring_hmx(settings));
}

bool is_gemm(const Plan& plan) {
    return params_of<MatMulOp, GemmPlan>(plan.ops.back().solution) != nullptr;
}

const GemmPlan& gemm_of(const Plan& plan) {
    return std::any_cast<const GemmParams&>(plan.ops.back().solution.params);
}

Build product(ggml_type type, const Dims& weights, const Dims& activations) {
    return [=](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(type, weights), g.input(activations, byte_grid())));
    };
}

TEST(Gemm, AddsUpChunksOfColumns) {
    const Backend backend = checked();
    for (const ggml_type type : {q4, GGML_TYPE_Q6_K, GGML_TYPE_F16}) {
        const int64_t columns = type == GGML_TYPE_F16 ? 2091 : 2304;
        EXPECT_EQ(gemm_of(check(backend, product(type, {columns, 33}, {columns, 33}))).chunks, 2U);
    }
}

TEST(Gemm, KeepsTheDigitsOfF32Weights) {
    const Backend backend(targets().front(), {{"KERNELS", "matmul-hmx-f32"}});
    for (const int64_t columns : {20, 96, 2091}) {
        const Plan plan = check(backend, [&](Builder& g) {
            g.output(
                ggml_mul_mat(g, g.weight(GGML_TYPE_F32, {columns, 40}), g.input({columns, 35})));
        });
        EXPECT_EQ(count_kernel(plan, "matmul-hmx-f32"), plan.machine.hmx_halves ? 1U : 0U);
    }
}

TEST(Gemm, GoesInRoundsWhenThePanelsDoNotFit) {
    for (const bool group : {false, true}) {
        Settings settings = targets().front().settings;
        if (group && settings["QFLOAT"] == "0") {
            continue; // a group is opened as a user's is, and then has no matrix unit
        }
        settings = {{"VTCM_SIZE", "1M"}, {"NHVX", "8"}};
        if (group) {
            settings.emplace("DEVICES", "HTP0[0-1]");
        }
        const Plan plan = check(checked(settings), product(q4, {256, 64}, {256, 1300}));
        EXPECT_TRUE(is_gemm(plan));
        EXPECT_GT(plan.ops[0].solution.phases.size(), 2U);
        EXPECT_FALSE(plan.ops[0].spills);
    }
}

TEST(Gemm, MultipliesPlanesAndBroadcastsThem) {
    const Backend backend = checked();
    for (const Dims& activations : {Dims{64, 35, 3, 2}, Dims{64, 9, 6, 4}}) {
        const Plan plan = check(backend, product(GGML_TYPE_F16, {64, 40, 3, 2}, activations));
        EXPECT_TRUE(is_gemm(plan));
    }
}

TEST(Gemm, RunsEpiloguesWithEveryKindOfOperand) {
    const Backend backend = checked();
    for (const Dims& dims : {Dims{70}, Dims{1, 45}, Dims{70, 45}, Dims{35, 5}}) {
        const Plan plan = check(backend, [&](Builder& g) {
            ggml_tensor* x = g.state(GGML_TYPE_F32, {64, 45}, byte_grid());
            g.output(ggml_add(g, ggml_mul_mat(g, g.weight(q4, {64, 70}), x),
                              g.state(GGML_TYPE_F32, dims)));
        });
        ASSERT_EQ(plan.ops.size(), 1U) << describe(plan);
        EXPECT_TRUE(is_gemm(plan));
    }
}

TEST(Gemm, NormsItsTokensAndAddsAMask) {
    const Plan plan = check(checked(), [](Builder& g) {
        ggml_tensor* x = ggml_rms_norm(g, g.state(GGML_TYPE_F32, {128, 35}), 1e-6F);
        x = ggml_mul(g, x, g.weight(GGML_TYPE_F32, {128}));
        g.output(ggml_add(g, ggml_mul_mat(g, g.weight(GGML_TYPE_F16, {128, 40}), x),
                          g.state(GGML_TYPE_F32, {40, 35}, cycle({0, -INFINITY, 1}))));
    });
    ASSERT_EQ(plan.ops.size(), 1U) << describe(plan);
    EXPECT_TRUE(is_gemm(plan));
}

TEST(Gemm, NormsTokensOfAnySize) {
    constexpr int64_t columns = 320;
    constexpr int64_t rows = 40;
    const Values sizes = {1, 0x1p-10F, 0x1p30F, 0x1p47F, 0x1p57F, 0x1p100F, 0};
    const Backend backend = checked();
    const Values results = run(backend, [&](Builder& g) {
        const Fill tokens = [&](int64_t i, Random&) {
            return sizes[i / columns % sizes.size()] * static_cast<float>(i % columns % 7 - 2);
        };
        ggml_tensor* x = ggml_rms_norm(g, g.state(GGML_TYPE_F32, {columns, 35}, tokens), 1e-14F);
        x = ggml_mul(g, x, g.weight(GGML_TYPE_F32, {columns}));
        g.output(ggml_mul_mat(g, g.weight(q4, {columns, rows}), x));
    })[1];
    ASSERT_EQ(results.size(), 35 * rows);
    ASSERT_EQ(backend.plan().ops.size(), 1U);
    ASSERT_TRUE(is_gemm(backend.plan()));
    const float largest = *std::max_element(results.begin(), results.begin() + rows);
    ASSERT_GT(largest, 1);
    for (size_t i = rows; i < results.size(); ++i) {
        const float size = sizes[i / rows % sizes.size()];
        // Tokens and sums are rounded to halves.
        ASSERT_NEAR(results[i], size == 0 ? 0 : results[i % rows], largest * 0x1p-9F) << size;
    }
}

TEST(Gemm, GatesOverTheWholeRange) {
    // With a unit matrix for weights, the gate and the up projection are the activations.
    const Values gates = {-3e4F, -90, -20, -7.5F, -1.25F, -0.01F, 0, 0.3F, 2.5F, 11, 90, 3e4F};
    const Backend backend = checked();
    const Values results =
        run(backend, [&](Builder& g) {
            const auto unit = [&] {
                return g.weight(GGML_TYPE_F16, {32, 32},
                                [](int64_t i, Random&) { return i % 33 == 0 ? 1.0F : 0.0F; });
            };
            ggml_tensor* x = g.state(GGML_TYPE_F32, {32, 36},
                                     [&](int64_t i, Random&) { return gates[i / 32 % 12]; });
            g.output(ggml_swiglu_split(g, ggml_mul_mat(g, unit(), x), ggml_mul_mat(g, unit(), x)));
        }).back();
    ASSERT_EQ(backend.plan().ops.size(), 1U);
    EXPECT_TRUE(is_gemm(backend.plan()));
    for (size_t i = 0; i < results.size(); ++i) {
        const double x = model::from_half(model::to_half(gates[i / 32 % 12]));
        const double exact = x * x / (1 + std::exp(-x));
        ASSERT_NEAR(results[i], exact, exact * 2e-4 + 1e-24) << x;
    }
}

TEST(Gemm, RoutesUnevenExpertsAndSkippedSlots) {
    for (const int64_t inputs : {1, 2}) {
        const Plan plan = check(checked({{"VTCM_SIZE", "1M"}}), [&](Builder& g) {
            g.output(ggml_mul_mat_id(g, g.weight(q4, {256, 40, 4}),
                                     g.input({256, inputs, 330}, byte_grid()),
                                     g.indices({2, 330}, cycle({0, 3, 3, 0, 1, 3, 0, 3}))));
        });
        EXPECT_TRUE(is_gemm(plan));
    }
}

TEST(Gemm, FoldsTheRoutersWeightsIntoItsTokensScales) {
    for (const auto& [rows, columns] : {std::pair{256, 256}, {40, 2304}}) {
        const Plan plan = check(checked({{"NHVX", "1"}}), [&](Builder& g) {
            ggml_tensor* sums =
                ggml_mul_mat_id(g, g.weight(q4, {columns, rows, 3}),
                                g.state(GGML_TYPE_F32, {columns, 2, 70}, byte_grid()),
                                g.indices({2, 70}, cycle({0, 2, 2, 0, 1, 2})));
            g.output(ggml_mul(g, sums, g.state(GGML_TYPE_F32, {1, 2, 70}, uniform(0, 1))));
        });
        ASSERT_EQ(plan.ops.size(), 1U) << describe(plan);
        EXPECT_EQ(gemm_of(plan).folded_steps, 1U);
        EXPECT_TRUE(rows < 256 || gemm_of(plan).strips == max_gemm_strips);
    }
}

TEST(Gemm, KeepsANanInItsOwnToken) {
    const Values sums = run(checked(), [](Builder& g) {
        const Fill fill = [](int64_t i, Random&) { return i == 5 * 64 + 3 ? NAN : 1.0F; };
        g.output(ggml_mul_mat(g, g.weight(q4, {64, 32}), g.input({64, 32}, fill)));
    })[0];
    for (size_t i = 0; i < sums.size(); ++i) {
        ASSERT_EQ(std::isnan(sums[i]), i / 32 == 5) << i;
    }
}

TEST(Gemm, FindsANanInAnyPlaneOfAnyRound) {
    constexpr int64_t tokens = 259;
    constexpr int64_t planes = 5;
    const Backend backend = checked({{"VTCM_SIZE", "1M"}, {"NHVX", "8"}});
    for (int64_t token = tokens - 1; token < tokens * planes; token += tokens) {
        const Fill fill = [=](int64_t i, Random&) { return i == token * 256 ? NAN : 1; };
        const Values sums = run(backend, [&](Builder& g) {
            ggml_tensor* weight = g.weight(q4, {256, 32, planes});
            g.output(ggml_mul_mat(g, weight, g.input({256, tokens, planes}, fill)));
        })[0];
        EXPECT_GT(backend.plan().ops[0].solution.phases.size(), 2U);
        for (int64_t i = 0; i < std::ssize(sums); ++i) {
            ASSERT_EQ(std::isnan(sums[i]), i / 32 == token) << token << ' ' << i;
        }
    }
}

TEST(Gemm, HasItsStagesToItself) {
    const Plan plan = check(checked(), [](Builder& g) {
        g.output(ggml_sqr(g, g.input({64, 40})));
        product(q4, {64, 32}, {64, 32})(g);
        g.output(ggml_neg(g, g.input({64, 40})));
    });
    EXPECT_EQ(plan.stages, 4U) << describe(plan);
}

TEST(Gemm, TakesBytesWhereAskedAndStaysWithinTheirRounding) {
    for (const ggml_type type : {q4, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}) {
        const int64_t columns = type == q4 ? 2080 : 256;
        const Build build = [&](Builder& g) {
            g.output(ggml_mul_mat(g, g.weight(type, {columns, 40}), g.input({columns, 70})));
        };
        const Backend backend = checked({{"MM_SELECT", "4"}});
        const Values bytes = run(backend, build)[0];
        EXPECT_EQ(count_kernel(backend.plan(), "matmul-hmx-int8"), 1U);
        const Values halves = run(checked(), build)[0];
        // Both sides are uniform within 1, and are rounded to steps of 1/127: six deviations.
        const double bound = 6 * std::sqrt(2.0 * static_cast<double>(columns) / 3 / 12) / 127;
        for (size_t i = 0; i < bytes.size(); ++i) {
            ASSERT_NEAR(bytes[i], halves[i], bound) << ggml_type_name(type) << " " << i;
        }
    }
}

TEST(Gemm, SumsTheLargestBytesWithoutOverflow) {
    const Values sums = run(checked({{"MM_SELECT", "4"}}), [](Builder& g) {
        const Fill signs = [](int64_t i, Random&) { return i / 2048 % 2 == 0 ? 1.0F : -1.0F; };
        g.output(ggml_mul_mat(g, g.weight(q4, {2048, 32}, signs), g.input({2048, 32}, signs)));
    })[0];
    for (size_t i = 0; i < sums.size(); ++i) {
        ASSERT_NEAR(sums[i], (i + i / 32) % 2 == 0 ? 2048 : -2048, 0.1) << i;
    }
}

TEST(Gemm, KeepsHalvesBelowLevelFour) {
    const Build build = [](Builder& g) {
        const auto times = [&](ggml_tensor* x) {
            return g.output(ggml_mul_mat(g, g.weight(q4, {64, 32}), x));
        };
        times(g.input({64, 32}));
        times(ggml_swiglu_split(g, g.input({64, 32}), g.input({64, 32})));
        times(ggml_reshape_2d(g, ggml_mul(g, g.input({32, 64}), ggml_sigmoid(g, g.input({32, 64}))),
                              64, 32));
        ggml_prec_set_acc(times(g.input({64, 32})), GGML_PREC_F32);
        g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_F16, {64, 32}), g.input({64, 32})));
    };
    const std::pair<Settings, size_t> cases[] = {{{}, 0},
                                                 {{{"MM_SELECT", "3"}}, 0},
                                                 {{{"MM_SELECT", "on"}}, 0},
                                                 {{{"MM_SELECT", "4"}}, 4},
                                                 {{{"MM_SELECT", "4"}, {"HMX_INT8", "0"}}, 0}};
    for (const auto& [settings, count] : cases) {
        const Backend backend = checked(settings);
        run(backend, build);
        EXPECT_EQ(count_kernel(backend.plan(), "matmul-hmx-int8"), count);
    }
}

TEST(Gemm, TakesOverFromAFewTokensWhereTheCostsSaySo) {
    const auto kernel = [](int64_t rows, int64_t tokens, const Costs* costs) {
        const Backend backend = checked();
        run(backend, product(q4, {1024, rows}, {1024, tokens}));
        Machine machine = backend.plan().machine;
        machine.costs = costs;
        machine.preferred.reset();
        return std::string(solve(backend.plan().ops[0].op, machine)->kernel->name);
    };
    EXPECT_EQ(kernel(512, 9, &costs_of(79)), "matmul-hmx");
    EXPECT_EQ(kernel(512, 8, &costs_of(79)), "matmul-gemv-hmx");
    EXPECT_NE(kernel(512, 3, &costs_of(79)), "matmul-hmx");
    EXPECT_NE(kernel(32, 8, &costs_of(79)), "matmul-hmx"); // too small to pay for a second phase
}

TEST(MatrixModel, FaultsWhereTheUnitWould) {
    constexpr size_t page_tiles = operand_boundary / sizeof(Tile);
    std::vector<uint8_t> memory(size_t{3} * operand_boundary);
    uint8_t* start = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % operand_boundary;
    auto* tiles = reinterpret_cast<Tile*>(start);
    const uint8_t* const parts[] = {start, nullptr};
    const auto faults = [&](size_t left, uint32_t depth, size_t bytes) {
        model::Unit unit({parts, bytes});
        unit.clear();
        unit.accumulate(tiles + left, tiles, depth);
        return unit.faulted();
    };
    constexpr size_t whole = size_t{2} * operand_boundary;
    EXPECT_FALSE(faults(page_tiles - 2, 2, whole));
    EXPECT_TRUE(faults(page_tiles - 1, 2, whole));
    EXPECT_TRUE(faults(page_tiles, 1, whole / 2));
    EXPECT_TRUE(faults(0, deepest_step + 1, whole));

    // A whole product is cut at the boundary, and at the deepest step.
    auto* constants = reinterpret_cast<TileConstants*>(tiles);
    constants->write(0, TileFormat::Halves, true);
    EXPECT_TRUE(model::multiply({.format = TileFormat::Halves,
                                 .left = {tiles + page_tiles - 1},
                                 .right = {tiles + page_tiles - 3},
                                 .sums = tiles + constant_tiles,
                                 .rows = 1,
                                 .columns = 1,
                                 .depth = 40,
                                 .conversions = constants->conversions},
                                {parts, whole}));
}

} // namespace
} // namespace hexloom::test::gemm_cases
