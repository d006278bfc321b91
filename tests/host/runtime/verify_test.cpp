// The option VERIFY on ops that write only part of an operand.

#include <algorithm>

#include "support/harness.h"

namespace hexloom::test::verify_test {
namespace {

ON_EVERY_TARGET(Verify);

TEST_P(Verify, LeavesOutTheColumnsThatARoutingSortDoesNotWrite) {
    for (const int64_t tokens : {1, 5}) {
        const Build build = [&](Builder& g) {
            ggml_tensor* input = g.input({64, tokens});
            ggml_tensor* logits = ggml_mul_mat(g, g.weight(GGML_TYPE_F32, {64, 8}), input);
            ggml_tensor* scores = ggml_soft_max(g, logits);
            ggml_tensor* chosen = ggml_argsort_top_k(g, scores, 2);
            ggml_tensor* weights =
                g.expand(ggml_get_rows(g, ggml_reshape_3d(g, scores, 1, 8, tokens), chosen));
            ggml_tensor* experts =
                ggml_mul_mat_id(g, g.weight(GGML_TYPE_Q8_0, {64, 32, 8}),
                                ggml_reshape_3d(g, input, 64, 1, tokens), chosen);
            g.output(ggml_mul(g, experts, weights));
        };
        const std::vector<Values> expected = run(build);
        ASSERT_TRUE(std::ranges::any_of(backend().plan().ops, [](const PlannedOp& planned) {
            return planned.op.is<SortOp>() && planned.op.as<SortOp>().keep == 2;
        }));
        EXPECT_EQ(run(build, {{"VERIFY", "1"}}), expected);
    }
}

} // namespace
} // namespace hexloom::test::verify_test
