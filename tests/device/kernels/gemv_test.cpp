// The GEMV of targets with DMA. Other targets run the same graphs on their own kernels.

#include <algorithm>
#include <cmath>

#include "adapter/node.h"
#include "batch/plans/hvx_gemv.h"
#include "host/estimate/estimate.h"
#include "host/machine/hexagon.h"
#include "host/solve/solve.h"
#include "support/harness.h"

namespace hexloom::test::gemv_test {
namespace {

constexpr ggml_type q4 = GGML_TYPE_Q4_0;

std::vector<GemvPlan> gemvs_of(const Plan& plan) {
    std::vector<GemvPlan> plans;
    for (const PlannedOp& planned : plan.ops) {
        if (const GemvPlan* gemv = params_of<MatMulOp, GemvPlan>(planned.solution)) {
            plans.push_back(*gemv);
        }
    }
    return plans;
}

ggml_tensor* activations(Builder& g, const Dims& dims) { return g.input(dims, byte_grid()); }

ON_EVERY_TARGET(Gemv);

TEST_P(Gemv, TakesEveryQuantisedTypeInChunksOfColumns) {
    size_t types = 0;
    for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
        const auto type = static_cast<ggml_type>(number);
        const std::optional<Type> ours = ggml::type_of(type);
        if (!ours || !has_gemv(*ours)) {
            continue;
        }
        SCOPED_TRACE(info(*ours).name);
        ++types;
        const Plan plan = check(
            [&](Builder& g) {
                // Three whole strips and a part of one, and more columns than the quantiser's step.
                g.output(ggml_mul_mat(g, g.weight(type, {2304, 101}), activations(g, {2304, 2})));
            },
            {{"VTCM_SIZE", "1M"}, {"KERNELS", "matmul-gemv"}});
        const std::vector<GemvPlan> plans = gemvs_of(plan);
        ASSERT_EQ(plans.size(), plan.machine.dma ? 1U : 0U);
        if (plan.machine.dma && type == q4) {
            EXPECT_LT(plans[0].chunk_columns, 2304U);
        }
    }
    EXPECT_EQ(types, 24U);
}

// Its pipeline runs on from tile to tile and from strip to strip, and starts anew after 16 spans.
TEST_P(Gemv, TakesCodebooksInRowsOfOneSpanAndOfMany) {
    for (const ggml_type type : {GGML_TYPE_IQ1_M, GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ3_S}) {
        SCOPED_TRACE(ggml_type_name(type));
        const Plan plan = check(
            [&](Builder& g) {
                for (const int64_t columns : {256, 17 * 256}) {
                    g.output(ggml_mul_mat(g, g.weight(type, {columns, 64}),
                                          activations(g, {columns, 1})));
                }
            },
            {{"KERNELS", "matmul-gemv"}});
        if (plan.machine.dma && type != GGML_TYPE_IQ3_S) {
            EXPECT_EQ(gemvs_of(plan).back().chunk_columns, 17 * 256U);
        }
    }
}

Settings on_hmx(Settings settings = {}) {
    settings.emplace("KERNELS", "matmul-gemv-hmx");
    return settings;
}

void expect_all_on_hmx(const Plan& plan) {
    EXPECT_EQ(count_kernel(plan, "matmul-gemv-hmx"), plan.machine.hmx_bytes ? plan.ops.size() : 0);
}

TEST_P(Gemv, TakesAFewTokensOfEveryTypeToTheMatrixUnit) {
    for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
        const auto type = static_cast<ggml_type>(number);
        if (const std::optional<Type> ours = ggml::type_of(type); ours && has_gemv(*ours)) {
            SCOPED_TRACE(info(*ours).name);
            // With small blocks, the last span is not whole.
            const int64_t columns = align_up(1056, ggml_blck_size(type));
            const Build build = [&](Builder& g) {
                g.output(ggml_mul_mat(g, g.weight(type, {columns, 70}),
                                      activations(g, {columns, 2 + number % 7})));
            };
            expect_all_on_hmx(check(build, on_hmx()));
        }
    }
}

/// Both kinds of left tiles in one op, a pair, and rows that take several chunks.
void few_tokens(Builder& g) {
    ggml_tensor* x = activations(g, {512, 8});
    for (const ggml_type type : {GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}) {
        g.output(ggml_mul_mat(g, g.weight(type, {512, 160}), x));
    }
    x = activations(g, {512, 3});
    ggml_tensor* gate = ggml_mul_mat(g, g.weight(q4, {512, 96}), x);
    g.output(ggml_swiglu_split(g, gate, ggml_mul_mat(g, g.weight(q4, {512, 96}), x)));
    g.output(ggml_mul_mat(g, g.weight(q4, {17408, 64}), activations(g, {17408, 5})));
}

TEST_P(Gemv, GivesTheSameBitsOnTheMatrixUnitWithAnyWorkers) {
    expect_all_on_hmx(check(few_tokens, on_hmx()));
    EXPECT_TRUE(run(few_tokens, on_hmx({{"NHVX", "1"}})) ==
                run(few_tokens, on_hmx({{"NHVX", "3"}})));
}

// Every product has the largest size and the same sign, which is the most that a sum must hold.
TEST_P(Gemv, HoldsTheLargestSumsOnTheMatrixUnit) {
    for (const ggml_type type :
         {q4, GGML_TYPE_Q8_0, GGML_TYPE_Q5_1, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}) {
        SCOPED_TRACE(ggml_type_name(type));
        const Fill weights = [](int64_t i, Random&) { return i % 32 == 0 ? 0.0F : 0.9995F; };
        const Fill values = [](int64_t i, Random&) { return (i < 256 ? 1.0F : -1.0F) * 0.968F; };
        const Build build = [&](Builder& g) {
            g.output(
                ggml_mul_mat(g, g.weight(type, {256, 32}, weights), g.input({256, 2}, values)));
        };
        expect_all_on_hmx(check(build, on_hmx()));
    }
}

TEST_P(Gemv, KeepsSmallBlocksBesideAnOutlierOnTheMatrixUnit) {
    // The weights ignore the block of the outlier, so all of a result comes from the others.
    const Fill weights = [](int64_t i, Random&) { return i % 256 < 32 ? 0.0F : 1.0F; };
    const Fill values = [](int64_t i, Random&) { return i % 256 == 0 ? 100.0F : 1.0F; };
    const Build build = [&](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(q4, {256, 32}, weights), g.input({256, 2}, values)));
    };
    const Values results = run(build, on_hmx())[0];
    for (const float result : results) {
        EXPECT_NEAR(result, 224, 224 * 100 * 0x1p-13); // scales keep 14 bits of the largest
    }
}

/// Layers whose weights go round the ring several times, with other ops between them.
void chain(Builder& g) {
    ggml_tensor* x = activations(g, {512, 1});
    for (const ggml_type type : {q4, GGML_TYPE_Q6_K, GGML_TYPE_Q8_0}) {
        ggml_tensor* y = g.output(ggml_mul_mat(g, g.weight(type, {512, 1216}), x));
        g.output(ggml_soft_max(g, y));
        ggml_tensor* gate = ggml_mul_mat(g, g.weight(type, {512, 96}), activations(g, {512, 1}));
        g.output(
            ggml_swiglu_split(g, gate, ggml_mul_mat(g, g.weight(type, {512, 96}), gate->src[1])));
        x = activations(g, {512, 1});
    }
}

TEST_P(Gemv, GivesTheSameBitsHoweverTheWorkersShareItsStrips) {
    check(chain, {{"VTCM_SIZE", "1M"}, {"NHVX", "1"}});
    const std::vector<Values> alone = run(chain, {{"VTCM_SIZE", "1M"}, {"NHVX", "1"}});
    for (const char* workers : {"3", "8"}) {
        EXPECT_TRUE(run(chain, {{"VTCM_SIZE", "1M"}, {"NHVX", workers}}) == alone) << workers;
    }
}

TEST_P(Gemv, DoesNotPrefetchIntoTheScratchOfAnOpBetween) {
    constexpr int64_t wide = 90112;
    const Plan plan = check(
        [](Builder& g) {
            ggml_tensor* first = ggml_mul_mat(g, g.weight(q4, {256, 32}), activations(g, {256, 1}));
            ggml_tensor* row = ggml_add(g, g.input({wide}), g.output(first));
            g.output(ggml_scale(g, ggml_rms_norm(g, row, 1e-6F), 2));
            g.output(ggml_mul_mat(g, g.weight(q4, {256, 64}), activations(g, {256, 1})));
        },
        {{"VTCM_SIZE", "2M"}, {"NHVX", "1"}});
    if (plan.machine.dma) {
        ASSERT_EQ(gemvs_of(plan).size(), 2U);
        ASSERT_FALSE(plan.ops[1].spills);
        EXPECT_GT(plan.ops[1].solution.scratch.bytes(), gemvs_of(plan)[0].ring.offset);
    }
}

TEST_P(Gemv, TakesOneTokenThroughItsExperts) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* ids = g.indices({3, 1}, cycle({4, 0, 2}));
        ggml_tensor* x = activations(g, {256, 1, 1});
        ggml_tensor* gate = ggml_mul_mat_id(g, g.weight(q4, {256, 96, 5}), x, ids);
        ggml_tensor* up = ggml_mul_mat_id(g, g.weight(q4, {256, 96, 5}), x, ids);
        g.output(ggml_swiglu_split(g, gate, up));
        g.output(ggml_mul_mat_id(g, g.weight(GGML_TYPE_Q4_K, {256, 70, 5}),
                                 activations(g, {256, 3, 1}), ids));
    });
    EXPECT_EQ(gemvs_of(plan).size(), plan.machine.dma ? 2U : 0U);
}

TEST_P(Gemv, SharesAnExpertAmongTheTokensThatChoseIt) {
    constexpr int64_t tokens = 7;
    const Plan plan = check(
        [](Builder& g) {
            // Expert 4 has more choices than share a pass, and some tokens choose it twice.
            ggml_tensor* ids = g.indices({3, tokens}, cycle({4, 0, 4, 2, 4, 1, 0, 3}));
            ggml_set_output(ids); // or the sum may lie on top of them, and stay apart
            ggml_tensor* x = activations(g, {256, 1, tokens});
            ggml_tensor* gate = ggml_mul_mat_id(g, g.weight(q4, {256, 96, 8}), x, ids);
            ggml_tensor* up = ggml_mul_mat_id(g, g.weight(q4, {256, 96, 8}), x, ids);
            g.output(ggml_swiglu_split(g, gate, up));
            ggml_tensor* down =
                ggml_mul_mat_id(g, g.weight(GGML_TYPE_Q4_K, {256, 70, 8}),
                                g.state(GGML_TYPE_F32, {256, 3, tokens}, byte_grid()), ids);
            down = g.expand(ggml_mul(g, down, g.state(GGML_TYPE_F32, {1, 3, tokens})));
            const auto slot = [&](size_t i) {
                return g.expand(ggml_view_2d(g, down, 70, tokens, down->nb[2], i * down->nb[1]));
            };
            ggml_tensor* slots[] = {slot(0), slot(1), slot(2)};
            g.output(ggml_add(g, ggml_add(g, slots[0], slots[1]), slots[2]));
        },
        {{"KERNELS", "matmul-gemv"}});
    EXPECT_EQ(count_kernel(plan, "matmul-gemv"), plan.machine.dma ? plan.ops.size() : 0)
        << describe(plan);
}

/// One token's three slots, weighted and added up. Its 224 rows are not a whole group of vectors.
ggml_tensor* mixture(Builder& g, ggml_tensor* x, ggml_tensor* ids, const Fill& factors) {
    ggml_tensor* all = ggml_mul_mat_id(g, g.weight(q4, {256, 224, 5}), x, ids);
    all = g.expand(ggml_mul(g, all, g.state(GGML_TYPE_F32, {1, 3, 1}, factors)));
    const auto slot = [&](size_t i) {
        return g.expand(ggml_view_2d(g, all, 224, 1, all->nb[2], i * all->nb[1]));
    };
    ggml_tensor* slots[] = {slot(0), slot(1), slot(2)};
    return ggml_add(g, ggml_add(g, slots[0], slots[1]), slots[2]);
}

TEST_P(Gemv, LetsANaNOfTheRouterThroughAMixture) {
    const Fill factors = [](int64_t i, Random&) { return i == 1 ? NAN : 0.5F; };
    const Values results =
        run([&](Builder& g) {
            ggml_tensor* ids = g.indices({3, 1}, cycle({4, 0, 2}));
            ggml_set_output(ids);
            g.output(mixture(g, g.state(GGML_TYPE_F32, {256, 3, 1}, byte_grid()), ids, factors));
        }).back();
    ASSERT_EQ(results.size(), 224U);
    EXPECT_TRUE(std::ranges::all_of(results, [](float x) { return std::isnan(x); }));
}

TEST_P(Gemv, FetchesARouterAndASharedExpertBeforeTheChosenOnes) {
    const Build build = [](Builder& g) {
        ggml_tensor* x = g.state(GGML_TYPE_F32, {256, 1, 1}, byte_grid());
        ggml_tensor* scores = ggml_mul_mat(g, g.weight(GGML_TYPE_F32, {256, 5}), x);
        ggml_tensor* ids = ggml_view_2d(g, g.output(ggml_argsort(g, scores, GGML_SORT_ORDER_DESC)),
                                        3, 1, 5 * sizeof(int32_t), 0);
        g.output(mixture(g, x, ids, uniform(0, 1)));
        g.output(ggml_mul_mat(g, g.weight(q4, {256, 448}), activations(g, {256, 1})));
    };
    const Plan plan = check(build, {{"NHVX", "1"}});
    if (plan.machine.dma) {
        ASSERT_EQ(count_kernel(plan, "matmul-gemv"), 3U) << describe(plan);
        EXPECT_TRUE(plan.ops.back().op.as<MatMulOp>().mixes) << describe(plan);
        EXPECT_EQ(plan.ops.back().stage, plan.ops.rbegin()[1].stage) << describe(plan);
    }
}

TEST_P(Gemv, TakesFloatWeightsAsDotProducts) {
    const Build build = [](Builder& g) {
        for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32}) {
            for (const int64_t columns : {70, 1088}) {
                for (const int64_t tokens : {1, 2, 3, 4}) {
                    g.output(
                        ggml_mul_mat(g, g.weight(type, {columns, 9}), g.input({columns, tokens})));
                }
            }
        }
    };
    const Plan plan = check(build, {{"KERNELS", "matmul-float-dots"}});
    EXPECT_EQ(count_kernel(plan, "matmul-float-dots"), plan.ops.size()) << describe(plan);
}

TEST_P(Gemv, TakesFloatWeightsAStripAtATime) {
    for (const char* kernel : {"matmul-float-strips", "matmul-gemv"}) {
        for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32}) {
            const Build build = [&](Builder& g) {
                for (const Dims& dims : {Dims{64, 1}, Dims{192, 43}, Dims{1088, 70}}) {
                    for (const int64_t tokens : {1, 2}) {
                        g.output(ggml_mul_mat(g, g.weight(type, dims), g.input({dims[0], tokens})));
                    }
                }
            };
            const Plan plan = check(build, {{"KERNELS", kernel}});
            if (plan.machine.hvx) {
                EXPECT_EQ(count_kernel(plan, kernel), plan.ops.size()) << kernel;
            }
        }
    }
}

TEST_P(Gemv, TakesFloatExperts) {
    const Build build = [](Builder& g) {
        g.output(ggml_mul_mat_id(g, g.weight(GGML_TYPE_F16, {128, 70, 5}), g.input({128, 1, 2}),
                                 g.indices({2, 2}, cycle({4, 0, 0, 2}))));
    };
    const Plan plan = check(build, {{"KERNELS", "matmul-gemv"}});
    EXPECT_EQ(count_kernel(plan, "matmul-gemv"), plan.machine.dma ? 1U : 0U);
}

const Settings in_halves{{"KERNELS", "matmul-gemv-halves"}};

/// Rows of two chunks with a last strip that is not whole, many strips in a chunk, and a pair.
void half_weights(Builder& g) {
    for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16}) {
        g.output(ggml_mul_mat(g, g.weight(type, {1088, 70}), g.input({1088, 3})));
        g.output(ggml_mul_mat(g, g.weight(type, {64, 320}), g.input({64, 16})));
    }
    ggml_tensor* x = g.input({128, 1});
    ggml_tensor* gate = ggml_mul_mat(g, g.weight(GGML_TYPE_F16, {128, 32}), x);
    g.output(ggml_swiglu_split(g, gate, ggml_mul_mat(g, g.weight(GGML_TYPE_F16, {128, 32}), x)));
}

TEST_P(Gemv, TakesWeightsOf16BitsToTheMatrixUnitWithAnyWorkers) {
    const Plan plan = check(half_weights, in_halves);
    EXPECT_EQ(count_kernel(plan, "matmul-gemv-halves"),
              plan.machine.hmx_halves ? plan.ops.size() : 0);
    Settings alone = in_halves;
    alone.emplace("NHVX", "1");
    EXPECT_TRUE(run(half_weights, in_halves) == run(half_weights, alone));
}

TEST_P(Gemv, KeepsTheRangeAndTheDigitsOfFloatsOnTheMatrixUnit) {
    constexpr int64_t columns = 128;
    // The second strip of F16 is too large for the unit. BF16's rows are far apart.
    const auto size_of = [](ggml_type type, int64_t row) {
        return type == GGML_TYPE_BF16 ? std::ldexp(1.0F, static_cast<int>(row % 5) * 20 - 40)
               : row == 40            ? 0x1p15F
                                      : 0x1p-5F;
    };
    const auto value_of = [](int64_t i) {
        return (i < columns ? 1e-10F : 1e10F) *
               (i % columns == 7 ? 1e4F : 1 + 0.001F * static_cast<float>(i));
    };
    for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16}) {
        const Fill weights = [&](int64_t i, Random&) {
            return i % 3 == 0 ? 0 : size_of(type, i / columns);
        };
        const Build build = [&](Builder& g) {
            g.output(ggml_mul_mat(
                g, g.weight(type, {columns, 64}, weights),
                g.input({columns, 2}, [&](int64_t i, Random&) { return value_of(i); })));
        };
        const Values results = run(build, in_halves)[0];
        for (int64_t at = 0; at < 2 * 64; ++at) {
            double right = 0;
            for (int64_t k = 0; k < columns; ++k) {
                right += (at % 64 * columns + k) % 3 == 0
                             ? 0
                             : double{value_of(at / 64 * columns + k)} * size_of(type, at % 64);
            }
            // As a sum of so many floats.
            ASSERT_NEAR(results[at], right, right * columns * 0x1p-23)
                << ggml_type_name(type) << " " << at;
        }
    }
}

// The planner's figures, for whole layers' shapes. A change of kernel is where a step back could
// be.
TEST(GemvCosts, NoBatchTakesLongerThanALargerOne) {
    for (const ggml_type type : {q4, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K,
                                 GGML_TYPE_IQ3_S, GGML_TYPE_F16, GGML_TYPE_BF16}) {
        for (const Costs& costs : cost_table::rows) {
            const Machine machine = hexagon_machine(costs);
            double before = 0;
            for (uint64_t tokens = 1; tokens <= 32; ++tokens) {
                Op op{MatMulOp{}};
                auto& matmul = op.as<MatMulOp>();
                View weight = contiguous_view(*ggml::type_of(type), {2560, 9728, 1, 1}, 0);
                weight.tiled = info(weight.type).quantised();
                static constexpr CodebookEntry codebook[1] = {};
                weight.codebook = codebook;
                const View values = contiguous_view(Type::F32, {2560, tokens, 1, 1}, 1);
                matmul.activations =
                    RowProgram{.shape = {2560, static_cast<uint32_t>(tokens), 1, 1},
                               .source = {.tensor = op.add(values, Use::Read)}};
                matmul.parts[0] =
                    MatMulPart{.weight = op.add(weight, Use::Read),
                               .output = op.add(contiguous_view(Type::F32, {9728, tokens, 1, 1}, 2),
                                                Use::Write)};
                const Result<Solution> solution = solve(op, machine);
                ASSERT_TRUE(solution);
                const double seconds = estimate(op, *solution, machine, costs).seconds;
                // Tasks are cut anew for each batch, which moves the time by a little.
                EXPECT_GE(seconds, 0.99 * before)
                    << ggml_type_name(type) << " on " << costs.name << ": " << tokens
                    << " tokens on " << solution->kernel->name;
                before = std::max(before, seconds);
            }
        }
    }
}

TEST_P(Gemv, FloatWeightsBypassTheCacheOnlyIfNothingWritesThem) {
    for (const bool written : {false, true}) {
        for (const int64_t tokens : {1, 33}) {
            const Plan plan = check([&](Builder& g) {
                ggml_tensor* weight = g.state(GGML_TYPE_F16, {64, 40});
                weight = written ? ggml_cpy(g, g.input({64, 40}, uniform(2, 3)), weight) : weight;
                g.output(ggml_mul_mat(g, weight, g.input({64, tokens}, uniform(0, 1))));
            });
            EXPECT_EQ(plan.ops.back().cache_use == CacheUse::Clean, plan.machine.dma && !written);
        }
    }
}

// The checked target's DMA sees only what was written back, when it bypasses the cache.
TEST_P(Gemv, AttentionBypassesTheCacheOnlyIfItsRowsWereWrittenBack) {
    for (const int64_t written : {1, 200}) {
        const Plan plan = check([&](Builder& g) {
            ggml_tensor* cache = g.state(GGML_TYPE_F16, {256, 256});
            const Fill rows = [](int64_t i, Random&) { return static_cast<float>(i + 3); };
            cache = ggml_set_rows(g, cache, g.input({256, written}, uniform(2, 3)),
                                  g.input({written}, rows, GGML_TYPE_I64));
            cache = ggml_permute(g, ggml_reshape_3d(g, cache, 64, 4, 256), 0, 2, 1, 3);
            g.output(ggml_flash_attn_ext(g, g.input({64, 1, 4}, uniform(0, 1)), cache, cache,
                                         nullptr, 0.125F, 0, 0));
        });
        EXPECT_EQ(plan.ops.back().cache_use == CacheUse::Clean, plan.machine.dma && written == 1);
    }
}

TEST_P(Gemv, LetsANaNActivationThrough) {
    const Fill one_nan = [](int64_t i, Random&) { return i == 300 ? NAN : 1.0F; };
    for (const ggml_type type : {q4, GGML_TYPE_Q4_K}) {
        const Values results = run([&](Builder& g) {
            g.output(ggml_mul_mat(g, g.weight(type, {512, 32}), g.input({512, 1}, one_nan)));
        })[0];
        EXPECT_TRUE(std::ranges::none_of(results, [](float x) { return std::isfinite(x); }));
        const Values two = run(
            [&](Builder& g) {
                g.output(ggml_mul_mat(g, g.weight(type, {512, 32}), g.input({512, 2}, one_nan)));
            },
            on_hmx())[0];
        for (size_t i = 0; i < two.size(); ++i) {
            EXPECT_EQ(std::isfinite(two[i]), i >= 32) << i;
        }
    }
}

} // namespace
} // namespace hexloom::test::gemv_test
