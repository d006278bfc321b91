// Shapes on which an op could take far more time or memory than its size calls for. Each test is of
// the cause; bench/odd_shapes.cpp times them.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "support/harness.h"
#include "support/instructions.h"

namespace hexloom::test::odd_shapes_test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;

ON_EVERY_TARGET(OddShapes);

TEST_P(OddShapes, TransposedConvolutionsGoBandByBand) {
    const Plan plan = check([](Builder& g) {
        g.output(
            ggml_conv_transpose_1d(g, g.weight(f32, {7, 32, 4}), g.input({12000, 4}), 1, 0, 1));
    });
    EXPECT_LT(plan.arena_bytes, 3U << 20); // all taps of all places would be 10 MB
    // Bands of places that overlap and that leave gaps, and bands of lines.
    const Plan others = check([](Builder& g) {
        g.output(
            ggml_conv_transpose_1d(g, g.weight(f32, {16, 128, 2}), g.input({300, 2}), 3, 0, 1));
        g.output(
            ggml_conv_transpose_1d(g, g.weight(f32, {2, 1024, 1}), g.input({257, 1}), 3, 0, 1));
        ggml_tensor* filters = g.weight(f16, {4, 3, 171, 2});
        g.output(ggml_conv_transpose_2d_p0(g, filters, g.input({14, 20, 2}), 2));
    });
    EXPECT_EQ(count_kernel(others, "overlap-add"), 6U);
}

TEST_P(OddShapes, TransposedConvolutionsTakeManySmallImagesInGroups) {
    const Plan plan = check([](Builder& g) {
        g.output(ggml_conv_transpose_2d_p0(g, g.weight(f16, {4, 4, 128, 2}),
                                           g.input({10, 10, 2, 3}), 2));
    });
    EXPECT_EQ(count_kernel(plan, "overlap-add"), 2U);
}

TEST_P(OddShapes, ImagesAreCutIntoWindowsInBands) {
    const Plan plan = check([](Builder& g) {
        ggml_tensor* windows = g.output(ggml_win_part(g, g.input({64, 100, 150}), 14));
        g.output(ggml_win_unpart(g, windows, 100, 150, 14));
    });
    EXPECT_LT(plan.arena_bytes, 2 * (2U << 20)); // a band for each op; an image would be 4.4 MB
}

TEST_P(OddShapes, OuterProductsGoInBands) {
    const auto product = [&](ggml_type type, int64_t left, int64_t right) {
        return check([=](Builder& g) {
            g.output(ggml_out_prod(g, g.weight(type, {left, 2048}), g.input({right, 2048})));
        });
    };
    EXPECT_LT(product(f32, 800, 2).arena_bytes, 3U << 20); // a whole source would be 6.5 MB
    EXPECT_LT(product(GGML_TYPE_Q8_0, 800, 2).arena_bytes, 5U << 20);
    EXPECT_LT(product(f32, 2, 800).arena_bytes, 5U << 20);
    if (GetParam().name == "avx2") { // too slow under emulation
        product(f32, 300, 270);
    }
}

TEST_P(OddShapes, ShortRowsOfActivationsAreNotPadded) {
    constexpr int64_t tokens = 5000;
    for (const int64_t columns : {3, 40}) {
        const Plan plan = check(
            [&](Builder& g) {
                g.output(ggml_mul_mat(g, g.weight(f32, {columns, 5}), g.input({columns, tokens})));
                g.output(ggml_mul_mat(g, g.weight(f32, {columns, 5}),
                                      ggml_rms_norm(g, g.input({columns, tokens}), 1e-6F)));
            },
            {{"NHMX", "0"}});
        EXPECT_LE(plan.arena_bytes, align_up(columns * tokens * sizeof(float), 128)) << columns;
    }
}

TEST_P(OddShapes, PoolingOfLargeOrFewWindowsGoesAlongTheirTaps) {
    const Plan plan = check([](Builder& g) {
        for (const ggml_op_pool op : {GGML_OP_POOL_AVG, GGML_OP_POOL_MAX}) {
            g.output(ggml_pool_1d(g, g.input({3000, 9}), op, 3000, 3000, 0));
            g.output(
                ggml_pool_1d(g, g.input({2100, 2, 2}, uniform(-2, -1), f16), op, 1500, 400, 300));
            g.output(ggml_pool_1d(g, g.input({6, 700}), op, 2, 2, 1));
            g.output(ggml_pool_2d(g, g.input({7, 7, 600, 2}), op, 7, 7, 7, 7, 0, 0));
            g.output(ggml_pool_2d(g, g.input({37, 23, 3}), op, 9, 11, 2, 3, 4, 5));
        }
    });
    EXPECT_EQ(count_kernel(plan, "window-taps"), 10U);
}

TEST_P(OddShapes, ConvolutionsOfAFewPlacesAreMatmuls) {
    const Plan plan = check([](Builder& g) {
        const auto convolve = [&](ggml_type type, const Dims& filters, const Dims& image, int pad) {
            return ggml_conv_2d_direct(g, g.weight(type, filters), g.input(image), 1, 1, pad, pad,
                                       1, 1);
        };
        g.output(ggml_add(g, convolve(f16, {1, 1, 1280, 40}, {1, 1, 1280}, 0),
                          g.weight(f32, {1, 1, 40})));
        g.output(ggml_silu(g, convolve(f32, {3, 3, 10, 33}, {3, 2, 10, 3}, 1)));
        g.output(convolve(f16, {3, 3, 32, 64}, {4, 4, 32, 3}, 1));
        g.output(ggml_conv_3d_direct(g, g.weight(f16, {2, 2, 2, 4 * 5}), g.input({3, 3, 3, 4 * 2}),
                                     1, 1, 1, 0, 0, 0, 1, 1, 1, 4, 2, 5));
    });
    EXPECT_EQ(
        std::ranges::count_if(plan.ops, [](const PlannedOp& its) { return its.op.is<MatMulOp>(); }),
        4);
    EXPECT_LT(plan.arena_bytes, 1280U * 40 * sizeof(float)); // no filters are expanded
}

TEST_P(OddShapes, LargeFiltersAreExpandedABlockAtATime) {
    for (const char* matrix_units : {"0", "1"}) {
        const Plan plan = check(
            [](Builder& g) {
                g.output(ggml_conv_2d_direct(g, g.weight(f16, {3, 3, 113, 260}),
                                             g.input({7, 5, 113}), 1, 1, 1, 1, 1, 1));
            },
            preferring_hmx({{"NHMX", matrix_units}}));
        EXPECT_EQ(plan.arena_bytes, 0U);
    }
}

Build repeated_operand(int64_t period, int64_t columns) {
    return [=](Builder& g) { g.output(ggml_add(g, g.input({columns}), g.input({period}))); };
}

Build lookup(ggml_type type, int64_t columns, int64_t rows) {
    return [=](Builder& g) {
        g.output(
            ggml_get_rows(g, g.weight(type, {columns, 64}), g.indices({rows}, indices_below(64))));
    };
}

Build permuted_cache(ggml_type type, int64_t width, int64_t keys) {
    return [=](Builder& g) {
        ggml_tensor* cache = ggml_permute(g, g.state(type, {width, 2, keys}), 0, 2, 1, 3);
        g.output(ggml_mul_mat(g, cache, g.input({width, 1, 2}, byte_grid())));
    };
}

TEST_P(OddShapes, ShortOperandsRepeatFromAnyColumn) {
    for (const int64_t period : {2, 3, 7, 1500}) {
        check(repeated_operand(period, 4200 / period * period + period));
    }
}

TEST_P(OddShapes, LookupsReadLongTiledRowsOfEveryType) {
    for (const ggml_type type : weight_types) {
        check(lookup(type, 2560, 3));
    }
}

TEST_P(OddShapes, PermutedCachesOfEveryTypeAreTiledAsTheyAreUsed) {
    for (const ggml_type type : weight_types) {
        const Plan plan = check(permuted_cache(type, 256, 70));
        EXPECT_EQ(count_kernel(plan, "matmul"), ggml_is_quantized(type) ? 1U : 0U);
    }
}

// The bounds are those of AVX2, which every x86 build has. Sanitized builds have no such target.
TEST(OddShapeInstructions, AreFewForEachElement) {
    const auto avx2 = std::ranges::find(targets(), "avx2", &Target::name);
    if (avx2 == targets().end() || !count_instructions([] {})) {
        GTEST_SKIP() << "instructions are counted on AVX2 only";
    }
    const Backend backend(*avx2, {{"NHVX", "1"}});
    const auto instructions = [&](const Build& build) {
        Program program(backend, build);
        EXPECT_EQ(program.compute(), GGML_STATUS_SUCCESS);
        return static_cast<double>(
            *count_instructions([&] { ggml_backend_graph_compute(backend, program.graph()); }));
    };
    const auto each = [&](const Build& small, const Build& large, double more_elements) {
        return (instructions(large) - instructions(small)) / more_elements;
    };
    EXPECT_LT(each(repeated_operand(2, 2048), repeated_operand(2, 4096), 2048), 3);
    for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q8_0}) {
        EXPECT_LT(each(lookup(type, 1024, 1), lookup(type, 1024, 3), 2048), 4);
    }
    EXPECT_LT(each(permuted_cache(GGML_TYPE_Q8_0, 128, 128),
                   permuted_cache(GGML_TYPE_Q8_0, 128, 256), 2 * 128 * 128),
              1.5);
}

bool keeps_subnormals() {
    volatile float least = FLT_MIN;
    volatile float half = least / 2;
    return half * 2 == least;
}

// On a host, products take subnormal numbers for zero, since some processors are very slow at them.
TEST_P(OddShapes, SubnormalsCostNothingInProductsAndLeaveTheCallersModeAlone) {
    const Fill tiny = constant(1e-39F);
    const Build build = [&](Builder& g) {
        for (const int64_t tokens : {1, 64}) {
            g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_BF16, {64, 40}, tiny),
                                  g.input({64, tokens}, constant(1))));
        }
        g.output(ggml_conv_2d_direct(g, g.weight(f32, {3, 3, 8, 2}, tiny),
                                     g.input({9, 9, 8}, constant(1)), 1, 1, 0, 0, 1, 1));
        g.output(ggml_flash_attn_ext(g, g.input({32, 1}), g.input({32, 8}), g.input({32, 8}, tiny),
                                     nullptr, 1, 0, 0));
        g.output(ggml_scale(g, g.input({8}, tiny), 2));
    };
    const Settings on_this_thread{{"NHVX", "1"}};
    const std::vector<Values> results = run(build, on_this_thread);
    EXPECT_TRUE(keeps_subnormals());
    const bool on_host = !backend(on_this_thread).plan().machine.dma;
    for (size_t i = 0; i < 4; ++i) {
        EXPECT_LE(largest(results[i]), on_host ? 0 : 1e-36F) << i;
    }
    EXPECT_TRUE(!on_host || results[4] == Values(8, 2 * 1e-39F));
}

} // namespace
} // namespace hexloom::test::odd_shapes_test
