// A prompt's rope on a target with DMA, which takes all heads of a token at once.

#include "support/harness.h"

namespace hexloom::test::heads_cases {
namespace {

constexpr int64_t tokens = 11;
constexpr int64_t heads = 5;

ggml_tensor* turned(Builder& g, ggml_tensor* x, int columns, int mode) {
    const Fill positions = [](int64_t i, Random&) { return static_cast<float>(3 * i); };
    return ggml_rope(g, x, g.indices({tokens}, positions), columns, mode);
}

size_t by_tokens(const Build& build) {
    return count_kernel(check(Backend(targets().front()), build), "rows-heads");
}

TEST(Heads, TurnInEitherModeWholeOrInPart) {
    for (const int mode : {0, GGML_ROPE_TYPE_NEOX}) {
        for (const int columns : {128, 64, 48}) {
            const Build build = [&](Builder& g) {
                g.output(turned(g, g.input({128, heads, tokens}), columns, mode));
            };
            EXPECT_EQ(by_tokens(build), columns == 48 ? 0U : 1U) << mode << " " << columns;
        }
    }
}

TEST(Heads, AreNormedFirstAndWrittenToACache) {
    const Build build = [](Builder& g) {
        ggml_tensor* x = ggml_rms_norm(g, g.input({64, heads, tokens}), 1e-6F);
        x = turned(g, ggml_mul(g, x, g.weight(GGML_TYPE_F32, {64})), 64, GGML_ROPE_TYPE_NEOX);
        const Fill cells = [](int64_t i, Random&) { return static_cast<float>(15 - i); };
        g.expand(ggml_set_rows(g, g.state(GGML_TYPE_F16, {64 * heads, 16}),
                               ggml_view_2d(g, x, 64 * heads, tokens, x->nb[2], 0),
                               g.input({tokens}, cells, GGML_TYPE_I64)));
    };
    EXPECT_EQ(by_tokens(build), 1U);
}

TEST(Heads, AreNormedAndWeightedInEitherModeWholeOrInPart) {
    for (const int mode : {0, GGML_ROPE_TYPE_NEOX}) {
        for (const int columns : {192, 64}) {
            const Build build = [&](Builder& g) {
                ggml_tensor* x = ggml_rms_norm(g, g.input({192, heads, tokens}), 1e-6F);
                g.output(turned(g, ggml_mul(g, x, g.weight(GGML_TYPE_F32, {192})), columns, mode));
            };
            EXPECT_EQ(by_tokens(build), 1U) << mode << " " << columns;
        }
    }
}

TEST(Heads, AreNormedAtAnySizeAndAsIfApartWhereBitsMustNotChange) {
    for (const float size : {1.0F, 1e18F}) { // the squares of the second need the careful way
        const Build build = [&](Builder& g) {
            ggml_tensor* x = g.input({128, 37, tokens}, uniform(-size, size));
            x = ggml_mul(g, ggml_rms_norm(g, x, 1e-6F), g.weight(GGML_TYPE_F32, {128}));
            g.output(turned(g, x, 128, GGML_ROPE_TYPE_NEOX));
        };
        EXPECT_EQ(by_tokens(build), 1U);
        EXPECT_EQ(
            run(Backend(targets().front(), {{"BATCH_INVARIANT", "1"}}), build),
            run(Backend(targets().front(), {{"BATCH_INVARIANT", "1"}, {"OPFUSION", "0"}}), build));
    }
}

} // namespace
} // namespace hexloom::test::heads_cases
