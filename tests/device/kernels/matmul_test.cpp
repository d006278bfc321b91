#include <algorithm>
#include <cmath>
#include <set>

#include "adapter/node.h"
#include "batch/ops/matmul.h"
#include "support/harness.h"

namespace hexloom::test::matmul_test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;
constexpr ggml_type q4 = GGML_TYPE_Q4_0;
constexpr ggml_type q8 = GGML_TYPE_Q8_0;

/// Every type of Hexloom's table that can be a weight.
std::vector<ggml_type> weight_types() {
    std::vector<ggml_type> types;
    for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
        const auto theirs = static_cast<ggml_type>(number);
        const std::optional<Type> ours = ggml::type_of(theirs);
        if (ours && is_real(*ours)) {
            types.push_back(theirs);
        }
    }
    return types;
}

int64_t whole_blocks(ggml_type type, int64_t columns) {
    return align_up(columns, ggml_blck_size(type));
}

ggml_tensor* activations(Builder& g, const Dims& dims) { return g.input(dims, byte_grid()); }

size_t count_tiled(const Plan& plan) {
    return std::ranges::count_if(plan.ops, [](const PlannedOp& planned) {
        return std::ranges::any_of(planned.op.operands, &View::tiled);
    });
}

/// Takes the weights, the activations and their product, and works that out in double precision.
void expect_exact_product(const std::vector<Values>& results, size_t columns) {
    const Values& weights = results.at(0);
    const Values& x = results.at(1);
    Estimate exact;
    for (size_t token = 0; token < x.size(); token += columns) {
        for (size_t row = 0; row < weights.size(); row += columns) {
            double sum = 0;
            double squares = 0;
            for (size_t i = 0; i < columns; ++i) {
                const double term = double{weights[row + i]} * x[token + i];
                sum += term;
                squares += term * term;
            }
            exact.values.push_back(static_cast<float>(sum));
            exact.error = std::max(exact.error, static_cast<float>(std::sqrt(squares) * 0x1p-8));
        }
    }
    EXPECT_EQ(difference(results.at(2), exact), "");
}

TEST(WeightTypes, AreAllKnownToGgml) {
    EXPECT_EQ(weight_types().size(), GGML_TYPE_COUNT > 43 ? 29U : 28U);
}

ON_EVERY_TARGET(MatMul);

TEST_P(MatMul, TakesEveryTypeTiledOrNotWithAnyNumberOfTokens) {
    for (const ggml_type type : weight_types()) {
        SCOPED_TRACE(ggml_type_name(type));
        const Plan plan = check([&](Builder& g) {
            const Dims dims{whole_blocks(type, 288), 70};
            for (ggml_tensor* weight : {g.weight(type, dims), g.input(dims, uniform(), type)}) {
                for (const int64_t tokens : {1, 2, 7, 21}) {
                    g.output(ggml_mul_mat(g, weight, activations(g, {dims[0], tokens})));
                }
                g.output(ggml_mul_mat(g, weight, g.input({dims[0], 3})));
            }
        });
        EXPECT_EQ(plan.ops.size(), 10U);
        EXPECT_EQ(count_tiled(plan), ggml_is_quantized(type) ? 5U : 0U);
    }
}

TEST_P(MatMul, TakesMoreTokensThanOneBlockInAnyBudget) {
    for (const char* budget : {"64K", "8M"}) {
        check(
            [](Builder& g) {
                for (const ggml_type type : {f16, q4, GGML_TYPE_Q4_K}) {
                    g.output(
                        ggml_mul_mat(g, g.weight(type, {256, 40}), activations(g, {256, 135})));
                }
            },
            {{"VTCM_SIZE", budget}});
    }
}

TEST_P(MatMul, StaysWithinWeightsOfAwkwardShapes) {
    for (const ggml_type type : weight_types()) {
        SCOPED_TRACE(ggml_type_name(type));
        check([&](Builder& g) {
            for (const auto& [columns, rows] : {std::pair{32, 1},
                                                {32, 31},
                                                {32, 33},
                                                {576, 31},
                                                {576, 33},
                                                {2880, 1},
                                                {2880, 33}}) {
                ggml_tensor* weight = g.weight(type, {whole_blocks(type, columns), rows});
                for (const int64_t tokens : {1, 3}) {
                    g.output(ggml_mul_mat(g, weight, activations(g, {weight->ne[0], tokens})));
                }
            }
        });
    }
}

TEST_P(MatMul, TakesFloatRowsOfAnyLength) {
    for (const ggml_type type : {f32, f16, GGML_TYPE_BF16}) {
        check([&](Builder& g) {
            for (const int64_t columns : {1, 7, 33, 257, 1025}) {
                ggml_tensor* weight = g.weight(type, {columns, 35});
                for (const int64_t tokens : {1, 5, 13}) {
                    g.output(ggml_mul_mat(g, weight, g.input({columns, tokens})));
                }
            }
        });
    }
}

TEST_P(MatMul, ReachesTheLastRowOfALargeVocabulary) {
    constexpr int64_t rows = 151669;
    constexpr int64_t period = 1021;
    const bool slow = GetParam().emulated() || GetParam().name == "checked";
    for (const ggml_type type : slow ? std::vector{q4} : weight_types()) {
        const int64_t columns = whole_blocks(type, 32);
        const auto product = [&](int64_t count) {
            return [=](Builder& g) {
                ggml_tensor* x = activations(g, {columns, 1});
                Values pattern(period * columns);
                std::ranges::generate(pattern, [&] { return g.random.real(-1, 1); });
                g.output(ggml_mul_mat(g, g.weight(type, {columns, count}, cycle(pattern)), x));
            };
        };
        Estimate expected = Program::reference(product(period))[0];
        for (int64_t row = period; row < rows; ++row) {
            expected.values.push_back(expected.values[row - period]);
        }
        EXPECT_EQ(difference(run(product(rows))[0], expected), "") << ggml_type_name(type);
    }
}

TEST_P(MatMul, KeepsALargeF32WeightFinite) {
    for (const int64_t tokens : {1, 40}) {
        check([&](Builder& g) {
            g.output(
                ggml_mul_mat(g, g.weight(f32, {64, 40}, constant(1e5F)), g.input({64, tokens})));
        });
    }
}

TEST_P(MatMul, TakesActivationsBeyondTheRangeOfF16) {
    for (const ggml_type type : {f32, f16, q8, GGML_TYPE_Q4_1, GGML_TYPE_Q4_K}) {
        for (const auto& [size, tokens] :
             {std::pair{2100.0F, 1}, {2100, 13}, {7e4F, 1}, {7e4F, 13}}) {
            SCOPED_TRACE(text("{} times {}", ggml_type_name(type), size));
            const Fill large = [=, grid = byte_grid()](int64_t i, Random& random) {
                return std::abs(grid(i, random)) * size;
            };
            expect_exact_product(run([&](Builder& g) {
                                     ggml_tensor* weight = g.state(type, {256, 33});
                                     ggml_tensor* x = g.state(f32, {256, tokens}, large);
                                     g.output(ggml_mul_mat(g, weight, x));
                                 }),
                                 256);
        }
    }
}

TEST_P(MatMul, DoesNotSaturateAtTheEndsOfBothRanges) {
    for (const ggml_type type : weight_types()) {
        const TypeInfo& format = info(*ggml::type_of(type));
        for (const int64_t tokens : format.quantised() ? Dims{1, 6} : Dims{}) {
            SCOPED_TRACE(format.name);
            const auto build = [&](Builder& g) {
                ggml_tensor* weight = g.state(type, {512, 32});
                Bytes& bytes = g.contents(weight);
                constexpr uint8_t ends[] = {0x00, 0x7F, 0x80, 0xFF};
                for (size_t at = 0; at < bytes.size(); at += format.bytes) {
                    // IQ1_M has its d in its last two words.
                    std::fill_n(&bytes[at + format.head],
                                type == GGML_TYPE_IQ1_M ? 48 : format.words() * 4,
                                ends[at / weight->nb[1] % 4]);
                }
                const Fill signs = [](int64_t i, Random&) {
                    return i / 512 % 2 == 0 ? 1.0F : -1.0F;
                };
                g.output(ggml_mul_mat(g, weight, g.state(f32, {512, tokens}, signs)));
            };
            const Settings no_halves{{"KERNELS", "-matmul-hmx"}};
            expect_exact_product(run(build, no_halves), 512);
            EXPECT_EQ(count_tiled(backend(no_halves).plan()), 1U);
        }
    }
}

TEST_P(MatMul, HonoursAskingForFloatActivations) {
    const auto build = [](Builder& g) {
        ggml_tensor* weight = g.state(q4, {64, 33});
        // In 8 bits, all but the first of each block would be zero.
        const Fill spiky = [](int64_t i, Random&) { return i % 32 == 0 ? 1 : 0.0039F; };
        Bytes& bytes = g.contents(weight);
        for (size_t block = 0; block < bytes.size(); block += ggml_type_size(q4)) {
            bytes[block + 2] = 0x88; // which makes the weight that meets it zero
        }
        ggml_tensor* product = ggml_mul_mat(g, weight, g.state(f32, {64, 2}, spiky));
        product->op_params[3] = GGML_PREC_F32;
        g.output(product);
    };
    expect_exact_product(run(build), 64);
}

TEST_P(MatMul, SharesAWeightWithALookupAndAView) {
    for (const bool with_view : {false, true}) {
        const Plan plan = check([&](Builder& g) {
            ggml_tensor* weight = g.weight(q4, {64, 70});
            g.output(ggml_get_rows(g, weight, g.indices({4}, cycle({0, 33, 63, 69}))));
            g.output(ggml_mul_mat(g, weight, activations(g, {64, 2})));
            if (with_view) {
                ggml_tensor* part =
                    ggml_view_2d(g, weight, 64, 40, weight->nb[1], 3 * weight->nb[1]);
                g.output(ggml_mul_mat(g, part, activations(g, {64, 2})));
            }
        });
        EXPECT_EQ(count_tiled(plan), with_view ? 0U : 2U);
    }
}

TEST_P(MatMul, LooksUpRowsOfEveryTiledType) {
    for (const ggml_type type : weight_types()) {
        const Plan plan = check([&](Builder& g) {
            g.output(
                ggml_get_rows(g, g.weight(type, {512, 35}), g.indices({4}, cycle({0, 7, 31, 34}))));
        });
        EXPECT_EQ(count_tiled(plan), ggml_is_quantized(type) ? 1U : 0U);
    }
}

TEST_P(MatMul, TakesEveryExpandedTypeToTheMatrixUnit) {
    std::vector<ggml_type> types = weight_types();
    std::erase_if(types, [](ggml_type type) { return !is_expanded(*ggml::type_of(type)); });
    const Plan plan = check([&](Builder& g) {
        for (const ggml_type type : types) {
            const int64_t columns = whole_blocks(type, 320);
            g.output(ggml_mul_mat(g, g.weight(type, {columns, 35}), activations(g, {columns, 33})));
        }
    });
    EXPECT_EQ(count_kernel(plan, "matmul-hmx"), plan.machine.hmx_halves ? 10U : 0U);
}

TEST_P(MatMul, GivesTheVectorKernelsBitsOnAmx) {
    const std::vector<ggml_type> types = weight_types();
    const Build build = [&](Builder& g) {
        for (const ggml_type type : types) {
            const int64_t columns = whole_blocks(type, 288);
            g.output(ggml_mul_mat(g, g.weight(type, {columns, 35}), g.input({columns, 37})));
        }
        for (const ggml_type type : {q4, GGML_TYPE_Q4_K}) {
            // Part of a tile of tokens; two tokens for the vector units; two blocks of tokens.
            for (const int64_t tokens : {15, 18, 131}) {
                const int64_t columns = whole_blocks(type, 288);
                g.output(
                    ggml_mul_mat(g, g.weight(type, {columns, 32}), g.input({columns, tokens})));
            }
            // An expert's tokens lie apart. Some have too few for the unit, and some more than are
            // gathered at once.
            for (const int64_t tokens : {27, 150}) {
                g.output(ggml_mul_mat_id(g, g.weight(type, {256, 32, 2}), g.input({256, 1, tokens}),
                                         g.indices({1, tokens}, indices_below(2))));
            }
        }
        g.output(ggml_mul_mat(g, g.weight(q4, {256, 32}), g.input({256, 13}))); // too few
    };
    const Machine machine = check([](Builder& g) { g.output(ggml_neg(g, g.input({4}))); }).machine;
    if (!machine.amx) {
        GTEST_SKIP() << "this target has no AMX";
    }
    const std::vector<Values> on_amx = run(build);
    const size_t suited = std::ranges::count_if(
        types, [](ggml_type type) { return ggml_is_quantized(type) && type != GGML_TYPE_NVFP4; });
    EXPECT_EQ(count_kernel(backend().plan(), "matmul-amx"), suited + 10);
    for (const Settings& off : {Settings{{"NHMX", "0"}}, {{"MM_SELECT", "1"}}}) {
        EXPECT_EQ(run(build, off), on_amx);
        EXPECT_EQ(count_kernel(backend(off).plan(), "matmul-amx"), 0U);
    }
}

// Each type has its own codebook, and one batch carries them all.
TEST_P(MatMul, ExpandsEveryEntryOfEveryCodebookAsGgmlDoes) {
    constexpr int64_t columns = 4096; // so that even the largest codebook is met eight times over
    std::vector<ggml_type> coded = weight_types();
    std::erase_if(coded, [](ggml_type type) { return info(*ggml::type_of(type)).entries == 0; });
    ASSERT_EQ(coded.size(), 7U);
    const Plan plan = check([&](Builder& g) {
        for (const ggml_type type : coded) {
            ggml_tensor* weight = g.weight(type, {columns, 32});
            g.output(ggml_mul_mat(g, weight, activations(g, {columns, 1})));
            g.output(ggml_get_rows(g, weight, g.indices({3}, cycle({0, 9, 31}))));
            ggml_tensor* plain = g.input({256, 2}, uniform(), type);
            g.output(ggml_cast(g, plain, f32));
            g.output(ggml_cpy(g, plain, ggml_new_tensor_1d(g, f32, 512)));
            ggml_tensor* unrounded =
                ggml_mul_mat(g, g.weight(type, {256, 33}), activations(g, {256, 2}));
            unrounded->op_params[3] = GGML_PREC_F32;
            g.output(unrounded);
        }
    });
    EXPECT_EQ(plan.batches.size(), 1U);
    EXPECT_EQ(count_tiled(plan), 3 * coded.size());
}

TEST_P(MatMul, DoesNotTakeAComputedOperandForAConstant) {
    const auto build = [](Builder& g) {
        ggml_tensor* cache = g.state(q8, {64, 32});
        ggml_tensor* rows = g.input({64, 2});
        g.expand(ggml_set_rows(g, cache, rows, g.input({2}, cycle({3, 30}), GGML_TYPE_I64)));
        g.output(ggml_mul_mat(g, cache, activations(g, {64, 2})));
        g.output(ggml_mul_mat(g, ggml_cast(g, g.input({64, 32}), q8), activations(g, {64, 2})));
    };
    EXPECT_EQ(count_tiled(check(build)), 0U);
}

TEST_P(MatMul, TakesPlanesBroadcastsAndPaddedRows) {
    for (const ggml_type type : {f32, f16, q4}) {
        check([&](Builder& g) {
            for (const Dims& planes : {Dims{1, 1}, Dims{2, 1}, Dims{1, 3}, Dims{4, 3}}) {
                ggml_tensor* weight = g.weight(type, {64, 33, planes[0], planes[1]});
                g.output(ggml_mul_mat(g, weight, activations(g, {64, 2, 4, 3})));
                ggml_tensor* wide = activations(g, {96, 4, 2, 3});
                ggml_tensor* padded =
                    ggml_view_4d(g, wide, 64, 4, 2, 3, wide->nb[1], wide->nb[2], wide->nb[3], 128);
                g.output(ggml_mul_mat(g, weight, ggml_permute(g, padded, 0, 2, 1, 3)));
            }
            ggml_tensor* wide = g.weight(type, {96, 40});
            g.output(ggml_mul_mat(g, ggml_view_2d(g, wide, 64, 40, wide->nb[1], 0),
                                  activations(g, {64, 5})));
        });
    }
}

TEST_P(MatMul, RoutesTokensToExperts) {
    const Fill all_but_the_last = [](int64_t i, Random&) {
        return static_cast<float>((i / 2 * 7 + i % 2) % 4);
    };
    for (const ggml_type type :
         {f32, f16, q4, GGML_TYPE_MXFP4, GGML_TYPE_Q4_K, GGML_TYPE_IQ2_XS, GGML_TYPE_NVFP4}) {
        check([&](Builder& g) {
            ggml_tensor* experts = g.weight(type, {256, 40, 5});
            for (const auto& [inputs, tokens] : {std::pair{1, 1}, {2, 1}, {1, 3}, {2, 37}}) {
                g.output(ggml_mul_mat_id(g, experts, activations(g, {256, inputs, tokens}),
                                         g.indices({2, tokens}, all_but_the_last)));
            }
        });
    }
}

// ggml's CPU backend has no room for that many pairs on one expert, so it gets a plain matmul.
TEST_P(MatMul, TakesOneExpertTwiceForEveryToken) {
    for (const int64_t tokens : {1, 50}) {
        const auto product = [&](bool routed) {
            return [=](Builder& g) {
                ggml_tensor* experts = g.weight(q4, {64, 40, 8});
                ggml_tensor* x = activations(g, {64, 2, tokens});
                ggml_tensor* one = ggml_view_2d(g, experts, 64, 40, experts->nb[1], experts->nb[2]);
                g.output(routed
                             ? ggml_mul_mat_id(g, experts, x, g.indices({2, tokens}, constant(1)))
                             : ggml_mul_mat(g, one, x));
            };
        };
        EXPECT_EQ(difference(run(product(true)), Program::reference(product(false))), "");
    }
}

TEST_P(MatMul, DoesNothingForNoTokens) {
    const Plan plan = check([](Builder& g) {
        g.output(ggml_mul_mat_id(g, g.state(q4, {64, 40, 3}), g.input({64, 1, 0}),
                                 g.indices({2, 0}, constant(0))));
        g.output(ggml_neg(g, g.input({4})));
    });
    EXPECT_EQ(plan.ops.size(), 1U);
}

TEST_P(MatMul, GivesTheSameBitsForAnyNumberOfWorkers) {
    const int step = GetParam().emulated() && GetParam().name != "npu" ? 4 : 1;
    for (const ggml_type type : {q4, f16}) {
        for (const int64_t tokens : {1, 5, 33}) {
            SCOPED_TRACE(text("{} with {} tokens", ggml_type_name(type), tokens));
            const auto build = [&](Builder& g) {
                const int64_t columns = step > 1 ? 32 : 288;
                g.output(
                    ggml_mul_mat(g, g.weight(type, {columns, 530}), g.input({columns, tokens})));
            };
            std::vector<Values> alone;
            std::set<uint64_t> task_counts;
            for (int workers = 1; workers <= 9; workers += step) {
                const Settings settings{{"NHVX", text("{}", workers)}};
                const std::vector<Values> results = run(build, settings);
                alone = workers == 1 ? results : alone;
                ASSERT_TRUE(results == alone) << workers << " workers";
                task_counts.insert(backend(settings).plan().ops.at(0).solution.phases.back());
            }
            EXPECT_GT(task_counts.size(), 1U) << "the work was cut in one way only";
        }
    }
}

TEST_P(MatMul, GivesTheSameBitsWithFewerRowsThanWorkers) {
    const int64_t step = GetParam().emulated() ? 23 : 1;
    std::map<int64_t, std::vector<Values>> alone;
    for (int workers = 1; workers <= 9; ++workers) {
        for (int64_t rows = 1; rows <= 70; rows += step) {
            const auto build = [&](Builder& g) {
                ggml_tensor* x = g.output(ggml_rms_norm(g, g.input({256, rows}), 1e-6F));
                x = ggml_view_2d(g, x, 32, rows, x->nb[1], 0);
                g.output(ggml_mul_mat(g, g.weight(q4, {32, rows}), x));
                g.output(ggml_mul_mat(g, g.weight(f16, {32, rows}), x));
            };
            const std::vector<Values> results = run(build, {{"NHVX", text("{}", workers)}});
            ASSERT_TRUE(alone.emplace(rows, results).first->second == results)
                << workers << " workers, " << rows << " rows";
        }
    }
}

} // namespace
} // namespace hexloom::test::matmul_test
