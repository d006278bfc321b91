// The rotation that llama.cpp puts around a quantised cache.

#include <bit>
#include <cmath>

#include "support/harness.h"

namespace hexloom::test::hadamard_cases {
namespace {

class Hadamard : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(, Hadamard, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

ggml_tensor* rotated(Builder& g, ggml_tensor* x, int64_t run) {
    const Fill matrix = [run](int64_t i, Random&) {
        const bool minus = std::popcount(static_cast<uint64_t>(i / run & i % run)) % 2 != 0;
        return (minus ? -1 : 1) / std::sqrt(static_cast<float>(run));
    };
    ggml_tensor* product = ggml_mul_mat(g, g.weight(GGML_TYPE_F32, {run, run}, matrix),
                                        ggml_reshape_2d(g, x, run, ggml_nelements(x) / run));
    ggml_mul_mat_set_hint(product, GGML_HINT_SRC0_IS_HADAMARD);
    return ggml_reshape(g, product, x);
}

TEST_P(Hadamard, IsAStepOfRowsFromARunOf64) {
    for (const int64_t run : {32, 64, 128, 512}) {
        const auto plan = check([&](Builder& g) { g.output(rotated(g, g.input({run, 7}), run)); });
        EXPECT_EQ(count_kernel(plan, "rows"), run < 64 ? 0U : 1U) << run;
    }
}

TEST_P(Hadamard, FusesWithRopeTheCachesWriteAndTheNextMatmul) {
    constexpr int64_t tokens = 11;
    constexpr int64_t width = 384;
    const auto plan = check([&](Builder& g) {
        const Fill cells = [](int64_t i, Random&) { return static_cast<float>(15 - i); };
        const auto store = [&](ggml_tensor* x) {
            g.expand(ggml_set_rows(g, g.state(GGML_TYPE_F16, {width, 16}),
                                   ggml_reshape_2d(g, x, width, tokens),
                                   g.input({tokens}, cells, GGML_TYPE_I64)));
        };
        store(rotated(
            g, ggml_rope(g, g.input({128, 3, tokens}), g.indices({tokens}, cells), 128, 0), 128));
        store(rotated(g, g.input({128, 3, tokens}), 64));
        g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_F32, {width, 32}),
                              rotated(g, g.input({width, tokens}), 64)));
    });
    EXPECT_EQ(count_kernel(plan, "rows") + count_kernel(plan, "rows-heads"), 2U) << describe(plan);
}

TEST_P(Hadamard, KeepsANumberThatIsNotFiniteWithinItsRun) {
    const Fill fill = [](int64_t i, Random&) { return i == 70 ? NAN : 1.0F; };
    const std::vector<Values> results =
        run([&](Builder& g) { g.output(rotated(g, ggml_scale(g, g.input({192}, fill), 2), 64)); });
    for (size_t i = 0; i < 192; ++i) {
        EXPECT_EQ(std::isfinite(results[0][i]), i / 64 != 1) << i;
    }
}

} // namespace
} // namespace hexloom::test::hadamard_cases
