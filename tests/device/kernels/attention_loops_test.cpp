// The attention kernels' loops, with every remainder of keys, columns and heads.

#include <algorithm>
#include <cmath>

#include "device/kernels/sweeps.h"

namespace hexloom::test::attention_loop_cases {
namespace {

enum class Mask : uint8_t { None, Causal, Holes, ForEachHead };

struct Shape {
    int64_t tokens;
    int64_t keys;
    int64_t group; ///< heads on each of two KV heads
    int64_t key_width;
    int64_t value_width;
    Mask mask = Mask::Holes;
    float softcap = 0;
};

void attend(Builder& g, const Shape& shape, ggml_type cache, const Fill& keys, const Fill& values) {
    const int64_t heads = 2 * shape.group;
    const auto by_head = [&](ggml_tensor* t) { return ggml_permute(g, t, 0, 2, 1, 3); };
    const Fill masking = [&](int64_t i, Random& random) {
        const int64_t key = i % shape.keys;
        if (shape.mask == Mask::Causal) {
            return key > shape.keys * 3 / 4 + i / shape.keys ? -INFINITY : 0;
        }
        return key < shape.keys - 1 && random.one_in(4) ? -INFINITY : random.real(-1, 0);
    };
    ggml_tensor* q = by_head(g.input({shape.key_width, heads, shape.tokens}));
    ggml_tensor* k = by_head(g.input({shape.key_width, 2, shape.keys}, keys, cache));
    ggml_tensor* v = by_head(g.input({shape.value_width, 2, shape.keys}, values, cache));
    const int64_t masks = shape.mask == Mask::ForEachHead ? heads : 1;
    ggml_tensor* mask = shape.mask == Mask::None
                            ? nullptr
                            : g.input({shape.keys, shape.tokens, masks}, masking, GGML_TYPE_F16);
    const float scale = 2 / std::sqrt(static_cast<float>(shape.key_width));
    g.output(ggml_flash_attn_ext(g, q, k, v, mask, scale, 0, shape.softcap));
}

class AttentionLoops : public OnTarget {
protected:
    void expect_on_vectors(const char* kernel, const std::vector<Shape>& shapes) {
        for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16}) {
            const Plan plan =
                check_as_f32(backend({{"NHMX", "0"}}), type, [&](Builder& g, ggml_type stored) {
                    for (const Shape& shape : shapes) {
                        attend(g, shape, stored, exact_in(type), exact_in(type));
                    }
                });
            EXPECT_EQ(count_kernel(plan, kernel), shapes.size());
        }
    }

    /// The matrix unit rounds queries, scores, weights and sums to halves.
    void expect_within_halves(const Shape& shape) {
        const auto with = [&](ggml_type cache) {
            return [=](Builder& g) {
                attend(g, shape, cache, exact_in(GGML_TYPE_F16), exact_in(GGML_TYPE_F16));
            };
        };
        const Values exact = Program::reference(with(GGML_TYPE_F32))[0].values;
        EXPECT_EQ(difference(run(with(GGML_TYPE_F16))[0], {exact, 0x1p-9F * largest(exact)}), "")
            << shape.keys << " keys";
    }
};
INSTANTIATE_TEST_SUITE_P(, AttentionLoops, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(AttentionLoops, OneTokenTakesAnyWidth) {
    std::vector<Shape> shapes;
    for (const int64_t width : swept_widths) {
        shapes.push_back({1, 37, 3, width, width});
    }
    shapes.push_back({1, 300, 1, 32, 625, Mask::None});
    shapes.push_back({1, 300, 1, 32, 96, Mask::Causal});
    shapes.push_back({1, 2400, 1, 32, 32, Mask::Causal});
    expect_on_vectors("decode", shapes);
}

TEST_P(AttentionLoops, OneTokenTakesAnyGroupMaskAndCap) {
    std::vector<Shape> shapes;
    for (const Mask mask : {Mask::None, Mask::Causal, Mask::Holes, Mask::ForEachHead}) {
        for (const int64_t group : {1, 2, 4, 7, 11}) {
            shapes.push_back({1, 64 + group, group, 64, 96, mask, group % 2 == 0 ? 1.5F : 0});
        }
    }
    expect_on_vectors("decode", shapes);
}

TEST_P(AttentionLoops, ManyTokensTakeAnyNumberOfKeysAndColumns) {
    std::vector<Shape> shapes;
    for (const int64_t count : swept_counts) {
        shapes.push_back({4 + count, count, 3, 32 + count, count, Mask::Holes, 1.5F});
        shapes.push_back({12 + count, 70 + count, 1, count, 64 + count, Mask::Causal});
    }
    shapes.push_back({5, 600, 3, 16, 19, Mask::ForEachHead});
    shapes.push_back({13, 40, 1, 32, 625, Mask::None});
    expect_on_vectors("prefill", shapes);
}

TEST_P(AttentionLoops, ManyTokensWithACapTakeAnyWidthOnTheMatrixUnit) {
    for (const int64_t count : swept_counts) {
        expect_within_halves({11, 130 + count, 3, 32 + count, 32 + count, Mask::Holes, 3});
    }
}

TEST_P(AttentionLoops, EveryQuantisedCacheMayHaveValuesBeyondTheRangeOfF16) {
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                 GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL}) {
        // With keys of zero, the weights are the mask's, and ggml's rounded queries do no harm.
        const Build build = [&](Builder& g) {
            attend(g, {1, 70, 3, 32, 96}, type, constant(0), uniform(-6e4F, 3e5F));
        };
        // Values, weights and their sums are each rounded to halves.
        const Values exact = Program::reference(build)[0].values;
        EXPECT_EQ(difference(run(build)[0], {exact, 0x1p-9F * largest(exact)}), "")
            << ggml_type_name(type);
    }
}

TEST_P(AttentionLoops, OneTokenTakesManySegmentsOnTheMatrixUnit) {
    expect_within_halves({1, 4500, 2, 32, 32});
    expect_within_halves({1, 2400, 1, 512, 32});
    expect_within_halves({1, 1100, 16, 64, 288});
}

TEST_P(AttentionLoops, OneTokenTakesACapWithNoMask) {
    expect_within_halves({1, 64, 2, 32, 32, Mask::None, 1.5F});
}

TEST_P(AttentionLoops, AValueThatIsNotFiniteSpoilsOnlyTheHeadsThatReadIt) {
    for (const auto& [tokens, width] : {std::pair{1, 32}, {1, 96}, {1, 352}, {5, 40}, {5, 289}}) {
        const Fill values = [&](int64_t i, Random& random) {
            return i == int64_t{8} * width - 3 ? INFINITY : random.real(-1, 1);
        };
        const Values results = run([&](Builder& g) {
            attend(g, {tokens, 9, 3, 32, width, Mask::None}, GGML_TYPE_F16, uniform(), values);
        })[0];
        for (int64_t query = 0; query < int64_t{6} * tokens; ++query) {
            const std::span row(&results[query * width], width);
            const auto finite = [](float value) { return std::isfinite(value); };
            EXPECT_EQ(std::ranges::all_of(row, finite), query % 6 < 3) << width << ", " << query;
        }
    }
}

TEST_P(AttentionLoops, TheIndexerTakesAnyNumberOfHeadsAndKeys) {
    const Fill mask = [](int64_t i, Random& random) {
        return i % 32 < 11 ? -INFINITY : random.real(-1, 1);
    };
    check(
        [&](Builder& g) {
            for (const int64_t count : swept_counts) {
                const int64_t keys = 63 + count;
                ggml_tensor* query = g.input({32, count, 2});
                ggml_tensor* key = g.input({32, 1, keys});
                ggml_tensor* weights = g.input({count, 2});
                g.output(ggml_lightning_indexer(g, query, key, weights,
                                                g.input({keys, 2}, mask, GGML_TYPE_F16)));
            }
        },
        {{"NHMX", "0"}});
}

} // namespace
} // namespace hexloom::test::attention_loop_cases
