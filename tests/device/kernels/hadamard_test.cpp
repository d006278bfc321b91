// The rotation that llama.cpp puts around a quantised cache.

#include <cmath>

#include "support/prompt.h"

namespace hexloom::test::hadamard_cases {
namespace {

class Hadamard : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(, Hadamard, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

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

// On the NPU, in 16-bit integers. Heads differ in size, and one is constant, whose sums saturate.
TEST_P(Hadamard, WritesAPromptsKeysIntoAQuantisedCache) {
    constexpr int64_t tokens = 9;
    for (const auto& [type, levels] : {std::pair{GGML_TYPE_Q8_0, 127}, {GGML_TYPE_Q4_0, 8}}) {
        for (const auto& [run_length, heads] :
             {std::pair<int64_t, int64_t>{128, 9}, {64, 3}, {64, 10}}) {
            const int64_t length = run_length;
            const int64_t width = length * heads;
            const Fill fill = [&](int64_t i, Random& random) {
                const float size = i / length % 3 == 0 ? 0.02F : 40.0F;
                return i / length == 1 ? 5 : random.real(-size, size);
            };
            const auto written = [&, count = heads](ggml_type cache) {
                return run([&](Builder& g) {
                    const Fill cells = [](int64_t i, Random&) { return static_cast<float>(i); };
                    ggml_tensor* x = g.input({length, count, tokens}, fill);
                    x = rotated(g, ggml_rope(g, x, g.indices({tokens}, cells), 64, 0), length);
                    g.expand(ggml_set_rows(g, g.state(cache, {width, tokens}, constant(0)),
                                           ggml_reshape_2d(g, x, width, tokens),
                                           g.input({tokens}, cells, GGML_TYPE_I64)));
                })[0];
            };
            const Values right = written(GGML_TYPE_F32);
            const Values cached = written(type);
            for (size_t first = 0; first < right.size(); first += 32) {
                const auto largest_of = [&](size_t size) {
                    const float* start = &right[first / size * size];
                    return largest(Values(start, start + size));
                };
                // Half a level, or a whole one where Q4_0 lacks +8; and an integer's few units.
                const float error =
                    largest_of(32) / static_cast<float>(levels) * (levels == 8 ? 1.01F : 0.57F) +
                    0x1p-9F * largest_of(length);
                for (size_t i = first; i < first + 32; ++i) {
                    ASSERT_NEAR(cached[i], right[i], error)
                        << ggml_type_name(type) << " " << width << " " << i;
                }
            }
        }
    }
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
