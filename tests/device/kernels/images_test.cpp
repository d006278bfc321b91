// The ops on images, with every remainder of their loops over pixels, channels and taps.

#include "device/kernels/sweeps.h"

namespace hexloom::test::image_cases {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;

ON_EVERY_TARGET(Images);

TEST_P(Images, AreResizedToAnyWidthByEveryFilter) {
    constexpr uint32_t bilinear = GGML_SCALE_MODE_BILINEAR;
    for (const uint32_t mode : std::initializer_list<uint32_t>{
             GGML_SCALE_MODE_NEAREST, bilinear, bilinear | GGML_SCALE_FLAG_ALIGN_CORNERS,
             bilinear | GGML_SCALE_FLAG_ANTIALIAS, GGML_SCALE_MODE_BICUBIC}) {
        SCOPED_TRACE(mode);
        check([&](Builder& g) {
            for (const int64_t width : {5, 32, 45, 71, 96, 161, 289}) {
                g.output(ggml_interpolate(g, g.input({width, 3}), 2 * width, 5, 1, 1, mode));
            }
            for (const int64_t count : swept_counts) {
                g.output(ggml_interpolate(g, g.input({40, 21, 2}), count + 1, count / 2 + 2, 3, 1,
                                          mode));
            }
        });
    }
}

TEST_P(Images, ArePooledAtAnyWidth) {
    for (const ggml_op_pool op : {GGML_OP_POOL_MAX, GGML_OP_POOL_AVG}) {
        check([&](Builder& g) {
            for (const int64_t width : swept_widths) {
                ggml_tensor* image = g.input({width + 8, 2, 3});
                g.output(ggml_pool_1d(g, image, op, 3, 1, 1));
                g.output(ggml_pool_2d(g, image, op, 3, 2, 1, 1, 1, 0));
            }
        });
    }
}

TEST_P(Images, AreConvolvedByChannelInEitherLayout) {
    check([](Builder& g) {
        for (const int64_t width : swept_widths) {
            g.output(ggml_conv_2d_dw_direct(g, g.weight(f32, {3, 2, 1, 3}), g.input({width, 2, 3}),
                                            1, 1, 1, 0, 1, 1));
        }
        for (const int64_t channels : {5, 32, 71, 289}) {
            for (const int taps : {1, 2, 3, 7, 11, 19}) {
                ggml_tensor* filters =
                    ggml_permute(g, g.weight(f32, {channels, 1, taps, 2}), 3, 2, 0, 1);
                ggml_tensor* image = ggml_permute(g, g.input({channels, taps + 1, 2}), 2, 0, 1, 3);
                g.output(ggml_conv_2d_dw_direct(g, filters, image, 1, 1, 1, 1, 1, 1));
            }
        }
    });
}

TEST_P(Images, OfHalvesAreCutIntoPatches) {
    check([](Builder& g) {
        for (const int64_t count : swept_counts) {
            ggml_tensor* filters = g.weight(GGML_TYPE_F16, {3, 2, count, 1});
            for (const ggml_type type : {f32, GGML_TYPE_F16}) {
                g.output(ggml_im2col(g, filters, g.input({count + 2, 3, count}), 1, 1, 1, 1, 1, 1,
                                     true, type));
            }
            ggml_tensor* halves = g.input({count + 9, 3, count}, uniform(), GGML_TYPE_F16);
            g.output(ggml_pool_2d(g, halves, GGML_OP_POOL_MAX, 2, 2, 1, 1, 0, 0));
        }
    });
}

// ggml takes contiguous filters only.
TEST_P(Images, AreConvolvedWithFiltersInAnyLayout) {
    for (const int64_t channels : {3, 19}) {
        const auto convolve = [&](bool packed) {
            return [=](Builder& g) {
                ggml_tensor* filters =
                    ggml_permute(g, g.weight(f32, {channels, 3, 2, 5}), 2, 0, 1, 3);
                g.output(ggml_conv_2d_direct(g, packed ? ggml_cont(g, filters) : filters,
                                             g.input({9, 7, channels}), 1, 1, 1, 1, 1, 1));
            };
        };
        EXPECT_EQ(difference(run(convolve(false)), Program::reference(convolve(true))), "");
    }
}

} // namespace
} // namespace hexloom::test::image_cases
