// Copies that change a type or a layout. They have one right answer, so no bound applies.

#include <algorithm>
#include <cmath>

#include "device/kernels/sweeps.h"

namespace hexloom::test::copy_cases {
namespace {

class Copies : public OnTarget {
protected:
    void expect_exact(const Build& build) {
        std::vector<Estimate> expected = Program::reference(build);
        for (Estimate& each : expected) {
            each.error = 0;
        }
        EXPECT_EQ(difference(run(build), expected), "") << describe(backend().plan());
    }
};
INSTANTIATE_TEST_SUITE_P(, Copies, testing::ValuesIn(targets()), testing::PrintToStringParamName());

/// Every other element of a row.
ggml_tensor* strided(Builder& g, ggml_type type, int64_t width, const Fill& fill) {
    ggml_tensor* pairs = g.state(type, {2, width}, fill);
    return ggml_transpose(g, ggml_view_2d(g, pairs, 1, width, pairs->nb[1], 0));
}

TEST_P(Copies, ConvertRowsOfAnyWidthDenseOrNot) {
    const Fill fill = uniform(-300, 300);
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_I32}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_exact([&](Builder& g) {
            const auto both_ways = [&](int64_t width) {
                g.output(ggml_cast(g, g.input({width}, fill), type));
                g.output(ggml_cast(g, g.input({width}, fill, type), GGML_TYPE_F32));
                g.output(ggml_cast(g, strided(g, type, width, fill), GGML_TYPE_F32));
                g.expand(ggml_cpy(g, g.input({width}, fill), strided(g, type, width, fill)));
            };
            std::ranges::for_each(swept_widths, both_ways);
            std::ranges::for_each(swept_counts, both_ways);
        });
    }
}

TEST_P(Copies, QuantiseAsGgmlDoes) {
    // In these two, values lie between two levels, and the ends of a block's range often tie.
    const Fill sixteenths = [](int64_t, Random& random) {
        return static_cast<float>(random.between(-16, 16)) / 16;
    };
    const Fill from_zero = [](int64_t i, Random& random) {
        return i % 32 == 5 ? 0 : static_cast<float>(random.between(0, 16)) / 16;
    };
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                 GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL}) {
        SCOPED_TRACE(ggml_type_name(type));
        expect_exact([&](Builder& g) {
            for (const Fill& fill : {uniform(), sixteenths, from_zero, constant(0)}) {
                g.expand(ggml_cpy(g, g.input({352, 5}, fill), g.state(type, {352, 5})));
            }
        });
    }
}

// Enough numbers that some lie very near the middle between two levels, with scales of any size.
TEST_P(Copies, QuantiseBytesOfAnySizeAsGgmlDoes) {
    const Fill fill = [](int64_t i, Random& random) {
        return std::ldexp(random.real(-1, 1), static_cast<int>(i / 128 % 47) - 24);
    };
    expect_exact([&](Builder& g) {
        g.expand(ggml_cpy(g, g.input({1024, 96}, fill), g.state(GGML_TYPE_Q8_0, {1024, 96})));
    });
}

TEST_P(Copies, TransposeTilesOfAnyShape) {
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16}) {
        expect_exact([&](Builder& g) {
            for (const int64_t rows : swept_counts) {
                for (const int64_t columns : {2, 4, 7, 33, 100}) {
                    g.output(
                        ggml_cont(g, ggml_transpose(g, g.input({columns, rows}, uniform(), type))));
                }
            }
            for (const int64_t width : swept_widths) {
                for (const int64_t other : {4, 67}) {
                    g.output(
                        ggml_cont(g, ggml_transpose(g, g.input({other, width}, uniform(), type))));
                }
            }
        });
    }
}

TEST_P(Copies, RepeatAndCutRowsOfAnyWidth) {
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16}) {
        expect_exact([&](Builder& g) {
            const auto add = [&](int64_t width) {
                const auto some = [&](const Dims& dims) { return g.input(dims, uniform(), type); };
                g.output(ggml_repeat_4d(g, some({1, 5}), width, 5, 1, 1));
                g.output(ggml_repeat_4d(g, some({width, 1}), 2 * width, 3, 1, 1));
                g.output(ggml_concat(g, some({width, 9}), some({3, 9}), 0));
                g.output(ggml_concat(g, some({width, 2}), some({width, 3}), 1));
            };
            std::ranges::for_each(swept_widths, add);
            std::ranges::for_each(swept_counts, add);
        });
    }
}

TEST_P(Copies, MoveAFewQuantisedBlocksOfEachRow) {
    expect_exact([](Builder& g) {
        for (const int64_t rows : swept_counts) {
            for (const int64_t blocks : {1, 3, 7}) {
                ggml_tensor* cache = g.input({256, rows}, uniform(), GGML_TYPE_Q8_0);
                g.expand(ggml_cpy(g, ggml_view_2d(g, cache, 32 * blocks, rows, cache->nb[1], 0),
                                  g.state(GGML_TYPE_Q8_0, {32 * blocks, rows})));
            }
        }
    });
}

TEST_P(Copies, ScatterAndGatherAnyNumberOfSingleElements) {
    const Fill places = [](int64_t i, Random&) { return static_cast<float>(i * 7 % 50); };
    for (const ggml_type type : float_types) {
        expect_exact([&](Builder& g) {
            for (const int64_t count : swept_counts) {
                for (const ggml_type index : {GGML_TYPE_I32, GGML_TYPE_I64}) {
                    g.expand(ggml_set_rows(g, g.state(type, {1, 50}), g.input({1, count}),
                                           g.input({count}, places, index)));
                }
                g.output(ggml_get_rows(g, g.input({1, 50}, uniform(), type),
                                       g.indices({count}, indices_below(50))));
            }
        });
    }
}

} // namespace
} // namespace hexloom::test::copy_cases
