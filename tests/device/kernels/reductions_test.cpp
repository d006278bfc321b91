// The ops that look at a whole row, at every swept width: norms, softmax, sums and sorting.

#include <cmath>

#include "device/kernels/sweeps.h"

namespace hexloom::test::reduction_cases {
namespace {

/// All different and well apart, up to 10,007 of them.
float scattered(int64_t index, Random& /*random*/) {
    return static_cast<float>(index * 4001 % 10007) / 1024 - 4;
}

/// Of each row, in double precision.
Values normalised(const Values& x, int64_t width, bool centred) {
    Values result;
    for (auto row = x.begin(); row != x.end(); row += width) {
        const std::span values(row, row + width);
        const auto size = static_cast<double>(width);
        double sum = 0;
        double squares = 0;
        for (const double value : values) {
            sum += centred ? value : 0;
        }
        for (const double value : values) {
            squares += (value - sum / size) * (value - sum / size);
        }
        for (const double value : values) {
            result.push_back(
                static_cast<float>((value - sum / size) / std::sqrt(squares / size + 1e-6)));
        }
    }
    return result;
}

ON_EVERY_TARGET(Reductions);

TEST_P(Reductions, NormsTakeAnyWidth) {
    const auto add_norms = [](Builder& g, int64_t width) {
        ggml_tensor* x = g.input({width, 3});
        g.output(ggml_norm(g, x, 1e-3F));
        g.output(ggml_rms_norm(g, x, 1e-3F));
        g.output(ggml_rms_norm(g, x, 0));
        g.output(ggml_l2_norm(g, x, 1e-3F));
    };
    check([&](Builder& g) {
        for (const int64_t width : swept_widths) {
            add_norms(g, width);
        }
        add_norms(g, 2500);
        add_norms(g, 9001);
    });
}

TEST_P(Reductions, NormsKeepTheirDigitsFarFromZero) {
    for (const int64_t width : swept_widths) {
        for (const auto& [mean, spread] : {std::pair{10.0F, 1.0F}, {3000, 2}, {0, 1e25F}}) {
            const Fill fill = uniform(mean - spread, mean + spread);
            const std::vector<Values> results = run([&](Builder& g) {
                ggml_tensor* x = g.state(GGML_TYPE_F32, {width, 2}, fill);
                g.output(ggml_norm(g, x, 1e-6F));
                g.output(ggml_rms_norm(g, x, 1e-6F));
            });
            for (const bool centred : {true, false}) {
                const Values exact = normalised(results[0], width, centred);
                // A difference in qfloat is rounded at the last place of its operands.
                const float last_place = centred ? 0x1p-22F * mean / spread : 0;
                const float bound = (0x1p-20F + last_place) * largest(exact);
                EXPECT_EQ(difference(results[centred ? 1 : 2], {exact, bound}), "")
                    << results[0][0];
            }
        }
    }
}

TEST_P(Reductions, SoftmaxTakesAnyWidthWithMasksSlopesAndSinks) {
    const Fill holes = [](int64_t i, Random& random) {
        return i % 7 == 3 ? -INFINITY : random.real(-1, 1);
    };
    for (const int64_t width : swept_widths) {
        check([&](Builder& g) {
            ggml_tensor* x = g.input({width, 2, 3}, uniform(-3, 3));
            g.output(ggml_soft_max(g, x));
            g.output(ggml_soft_max_ext(g, x, g.input({width, 2}, holes), 0.7F, 0));
            ggml_tensor* with_sinks = ggml_soft_max_ext(g, x, g.input({width, 2}, holes), 1.3F, 4);
            ggml_soft_max_add_sinks(with_sinks, g.input({3}, uniform(0, 4)));
            g.output(with_sinks);
        });
    }
}

TEST_P(Reductions, SumsTakeAnyWidth) {
    const auto add_sums = [](Builder& g, int64_t width, int64_t rows) {
        ggml_tensor* x = g.input({width, rows}, uniform(-0.5F, 1));
        g.output(ggml_sum(g, x));
        g.output(ggml_sum_rows(g, x));
        g.output(ggml_mean(g, x));
        g.output(ggml_cumsum(g, x));
        g.output(ggml_argmax(g, g.input({width, rows}, scattered)));
    };
    check([&](Builder& g) {
        for (const int64_t width : swept_widths) {
            add_sums(g, width, 3);
        }
        for (const int64_t width : swept_counts) {
            add_sums(g, width, 1);
            add_sums(g, width, 70);
        }
        add_sums(g, 9001, 1);
    });
}

TEST_P(Reductions, SortingTakesAnyWidth) {
    check([](Builder& g) {
        for (const int64_t width : swept_widths) {
            g.output(ggml_argsort(g, g.input({width, 2}, scattered), GGML_SORT_ORDER_ASC));
        }
        for (const int64_t width : swept_counts) {
            g.output(ggml_argsort(g, g.input({width, 2}, scattered), GGML_SORT_ORDER_DESC));
        }
    });
}

TEST_P(Reductions, RoutersChooseAndWeighAnyNumberOfExperts) {
    constexpr int64_t tokens = 3;
    for (const auto& [experts, used] :
         {std::pair{8, 1}, {33, 2}, {64, 7}, {100, 8}, {160, 19}, {384, 45}, {384, 330}}) {
        for (const bool by_softmax : {false, true}) {
            const Plan plan = check([&](Builder& g) {
                ggml_tensor* logits = g.input({experts, tokens}, scattered);
                ggml_tensor* shares = by_softmax ? logits : ggml_sigmoid(g, logits);
                ggml_tensor* scores =
                    by_softmax
                        ? shares
                        : ggml_add(g, shares, g.weight(GGML_TYPE_F32, {experts}, cycle({0, 2, 4})));
                ggml_tensor* best = ggml_argsort_top_k(g, scores, used);
                ggml_tensor* weights = ggml_reshape_2d(
                    g, ggml_get_rows(g, ggml_reshape_3d(g, shares, 1, experts, tokens), best), used,
                    tokens);
                weights = by_softmax
                              ? ggml_soft_max(g, weights)
                              : ggml_div(g, weights,
                                         ggml_clamp(g, ggml_sum_rows(g, weights), 6e-5F, INFINITY));
                g.output(ggml_scale(g, ggml_reshape_3d(g, weights, 1, used, tokens), 2.5F));
                g.output(ggml_cont(g, best));
            });
            EXPECT_EQ(count_fired(plan, "EXPERT_ROUTING"), 1U) << describe(plan);
        }
    }
}

TEST_P(Reductions, ANanSpoilsItsOwnRowAtAnyWidth) {
    for (const int64_t width : swept_widths) {
        const std::vector<Values> results = run([&](Builder& g) {
            ggml_tensor* x = g.input({width, 3}, [&](int64_t i, Random& random) {
                return i == 2 * width - 2 ? NAN : random.real(-1, 1);
            });
            g.output(ggml_norm(g, x, 1e-6F));
            g.output(ggml_rms_norm(g, x, 1e-6F));
            g.output(ggml_soft_max(g, x));
        });
        for (const Values& each : results) {
            for (int64_t i = 0; i < 3 * width; ++i) {
                ASSERT_EQ(std::isnan(each[i]), i / width == 1) << i << " of 3 * " << width;
            }
        }
    }
}

} // namespace
} // namespace hexloom::test::reduction_cases
