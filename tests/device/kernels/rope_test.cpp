// Rope in every mode, a row at a time and a token at a time. Positions are small, since the bound
// grows with them.

#include "device/kernels/sweeps.h"

namespace hexloom::test::rope_cases {
namespace {

struct Scaling {
    float frequency = 1;
    float extrapolation = 0;
    bool factors = false;
};

constexpr Scaling scalings[] = {{}, {.frequency = 0.5F, .factors = true}, {0.25F, 0.8F}};

ggml_tensor* turned(Builder& g, ggml_tensor* x, int columns, int mode,
                    const Scaling& scaling = {}) {
    const bool sectioned = (mode & GGML_ROPE_TYPE_MROPE) != 0;
    ggml_tensor* positions = g.indices({x->ne[2] * (sectioned ? 4 : 1)}, uniform(1, 12));
    ggml_tensor* factors =
        scaling.factors ? g.weight(GGML_TYPE_F32, {columns}, uniform(1, 2)) : nullptr;
    if (!sectioned) {
        return ggml_rope_ext(g, x, positions, factors, columns, mode, 64, 100, scaling.frequency,
                             scaling.extrapolation, 1.1F, 8, 1);
    }
    int sections[] = {columns / 8 + 1, columns / 8, columns / 16 + 1, columns / 16};
    return ggml_rope_multi(g, x, positions, factors, columns, sections, mode, 64, 100,
                           scaling.frequency, scaling.extrapolation, 1.1F, 8, 1);
}

ON_EVERY_TARGET(Rope);

TEST_P(Rope, TurnsAnyNumberOfPairsInEveryModeAndScaling) {
    for (const int mode : {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX, GGML_ROPE_TYPE_MROPE,
                           GGML_ROPE_TYPE_IMROPE, GGML_ROPE_TYPE_VISION}) {
        SCOPED_TRACE(mode);
        check([&](Builder& g) {
            for (const int pairs : {3, 4, 9, 16, 23, 32, 50, 77, 112, 177, 306}) {
                if (mode == GGML_ROPE_TYPE_VISION && pairs % 2 != 0) {
                    continue; // ggml refuses it
                }
                ggml_tensor* x = g.input({int64_t{2} * pairs, 1, 2});
                for (const Scaling& scaling : scalings) {
                    g.output(turned(g, x, mode == GGML_ROPE_TYPE_VISION ? pairs : 2 * pairs, mode,
                                    scaling));
                }
            }
        });
    }
}

TEST_P(Rope, CopiesWhatLiesBeforeAndBehindItsPairs) {
    check([](Builder& g) {
        for (const int64_t width : swept_widths) {
            const auto before = static_cast<int>(width / 2 * 2);
            ggml_tensor* x = g.state(GGML_TYPE_F32, {2 * before + 22, 3, 1});
            g.output(ggml_rope_set_offset(turned(g, x, 20, GGML_ROPE_TYPE_NEOX), before));
        }
    });
}

TEST_P(Rope, FollowsANormOverAnyNumberOfHeadsOfAnyWidth) {
    for (const auto& [width, heads] : {std::pair{32, 19},
                                       {64, 2},
                                       {96, 3},
                                       {128, 8},
                                       {160, 9},
                                       {224, 7},
                                       {256, 4},
                                       {384, 5},
                                       {608, 3},
                                       {1184, 2},
                                       {2208, 2}}) {
        check([&](Builder& g) {
            const auto prompt = [&] { return g.input({width, heads, 2}); };
            const auto weighed = [&](ggml_tensor* x, const Dims& dims) {
                x = ggml_mul(g, x, g.weight(GGML_TYPE_F32, dims));
                g.output(turned(g, x, 32, GGML_ROPE_TYPE_NORMAL));
            };
            weighed(ggml_rms_norm(g, prompt(), 1e-3F), {width});
            weighed(ggml_norm(g, prompt(), 1e-3F), {width, heads});
        });
    }
}

} // namespace
} // namespace hexloom::test::rope_cases
