// The matmul kernels' loops, with every remainder of rows, columns, tokens and slots.

#include <cmath>

#include "device/kernels/sweeps.h"

namespace hexloom::test::matmul_loop_cases {
namespace {

const Settings on_vectors{{"NHMX", "0"}};

/// Each token's slots have different experts.
ggml_tensor* choices(Builder& g, int64_t slots, int64_t tokens, int64_t experts) {
    return g.indices({slots, tokens}, [=](int64_t i, Random&) {
        return static_cast<float>((i % slots + i / slots * 3) % experts);
    });
}

ON_EVERY_TARGET(MatMulLoops);

TEST_P(MatMulLoops, FloatDotsTakeAnyWidthAndAFewTokens) {
    for (const ggml_type type : float_types) {
        check_as_f32(backend(on_vectors), type, [&](Builder& g, ggml_type stored) {
            for (const int64_t columns : swept_widths) {
                for (const int64_t tokens : {1, 2, 7, 9}) {
                    g.output(ggml_mul_mat(g, g.weight(stored, {columns, 7}, exact_in(type)),
                                          g.input({columns, tokens})));
                }
            }
        });
    }
}

TEST_P(MatMulLoops, FloatPanelsTakeAnyRowsAndColumns) {
    for (const ggml_type type : float_types) {
        check_as_f32(backend(on_vectors), type, [&](Builder& g, ggml_type stored) {
            for (const int64_t count : swept_counts) {
                const int64_t columns = 64 + count;
                g.output(ggml_mul_mat(g, g.weight(stored, {columns, 32 + count}, exact_in(type)),
                                      g.input({columns, 10 + count})));
            }
        });
    }
}

TEST_P(MatMulLoops, QuantisedPanelsTakeEveryTypeTiledOrNot) {
    for (const ggml_type type : weight_types) {
        if (!ggml_is_quantized(type)) {
            continue;
        }
        SCOPED_TRACE(ggml_type_name(type));
        check(
            [&](Builder& g) {
                for (const int64_t columns : {int64_t{512}, 3 * ggml_blck_size(type)}) {
                    g.output(ggml_mul_mat(g, g.input({columns, 35}, uniform(), type),
                                          g.input({columns, 6}, byte_grid())));
                }
            },
            on_vectors);
    }
}

TEST_P(MatMulLoops, RoutingTakesAnyNumberOfSlotsAndExperts) {
    check(
        [](Builder& g) {
            for (const int64_t slots : swept_counts) {
                const int64_t experts = slots + 2;
                g.output(ggml_mul_mat_id(g, g.weight(GGML_TYPE_F32, {32, 5, experts}),
                                         g.input({32, slots, 3}), choices(g, slots, 3, experts)));
            }
        },
        on_vectors);
}

TEST_P(MatMulLoops, ExpertsAreSummedOverAnyNumberOfSlots) {
    constexpr int64_t rows = 70;
    for (const int64_t slots : {2, 3, 5, 8, 11}) {
        for (const int64_t tokens : {1, 3}) {
            const Plan plan = check(
                [&](Builder& g) {
                    ggml_tensor* each = ggml_mul_mat_id(g, g.weight(GGML_TYPE_Q8_0, {64, rows, 12}),
                                                        g.input({64, slots, tokens}, byte_grid()),
                                                        choices(g, slots, tokens, 12));
                    each = g.expand(ggml_mul(g, each, g.input({1, slots, tokens})));
                    std::vector<ggml_tensor*> terms;
                    terms.reserve(slots);
                    for (int64_t slot = 0; slot < slots; ++slot) {
                        terms.push_back(g.expand(
                            ggml_view_2d(g, each, rows, tokens, each->nb[2], slot * each->nb[1])));
                    }
                    ggml_tensor* sum = terms[0];
                    for (int64_t slot = 1; slot < slots; ++slot) {
                        sum = ggml_add(g, sum, terms[slot]);
                    }
                    g.output(ggml_add(g, sum, g.state(GGML_TYPE_F32, {rows, tokens})));
                },
                on_vectors);
            EXPECT_EQ(count_fired(plan, "EXPERT_SUM"), 1U) << describe(plan);
        }
    }
}

TEST_P(MatMulLoops, EpiloguesTakeSeveralStepsOnBothSidesOfAGate) {
    for (const auto& [tokens, matrix_units] : {std::pair{1, "0"}, {3, "0"}, {35, "0"}, {35, "1"}}) {
        for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_F16}) {
            check(
                [&](Builder& g) {
                    constexpr int64_t rows = 160;
                    ggml_tensor* x = g.state(GGML_TYPE_F32, {64, tokens}, byte_grid());
                    const auto side = [&] {
                        ggml_tensor* sums =
                            ggml_mul_mat(g, g.weight(type, {64, rows}, uniform(-0.2F, 0.2F)), x);
                        sums = ggml_mul(g, sums, g.weight(GGML_TYPE_F32, {1, tokens}));
                        return ggml_add(g, sums, g.weight(GGML_TYPE_F32, {rows}));
                    };
                    ggml_tensor* gate = side();
                    g.output(ggml_swiglu_split(g, gate, side()));
                    g.output(ggml_tanh(g, ggml_scale(g, side(), 0.5F)));
                },
                preferring_hmx({{"NHMX", matrix_units}}));
        }
    }
}

TEST_P(MatMulLoops, ExpertsTakeTheirOwnBiases) {
    for (const int64_t tokens : {1, 70}) {
        check([&](Builder& g) {
            ggml_tensor* ids = choices(g, 2, tokens, 4);
            ggml_tensor* sums = ggml_mul_mat_id(g, g.weight(GGML_TYPE_Q8_0, {64, 150, 4}),
                                                g.input({64, 2, tokens}, byte_grid()), ids);
            g.output(ggml_add_id(g, sums, g.weight(GGML_TYPE_F32, {150, 4}), ids));
        });
    }
}

TEST_P(MatMulLoops, ATokenThatIsNotFiniteSpoilsAllOfItsRowsAndNoOthers) {
    constexpr int64_t columns = 64;
    for (const auto& [tokens, matrix_units] : {std::pair{3, "0"}, {35, "0"}, {35, "1"}}) {
        for (const int64_t rows : {33, 96, 1100}) {
            const Fill fill = [](int64_t i, Random& random) {
                return i == columns + 9 ? NAN : random.real(-1, 1);
            };
            const Values sums = run(
                [&](Builder& g) {
                    g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {columns, rows}),
                                          g.input({columns, tokens}, fill)));
                },
                preferring_hmx({{"NHMX", matrix_units}, {"NHVX", "1"}}))[0];
            for (int64_t i = 0; i < tokens * rows; ++i) {
                ASSERT_EQ(std::isfinite(sums[i]), i / rows != 1) << i << " of " << sums.size();
            }
        }
    }
}

} // namespace
} // namespace hexloom::test::matmul_loop_cases
