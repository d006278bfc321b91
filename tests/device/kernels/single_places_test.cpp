// Random inputs average a wrong element away, and leave a search nothing to miss. In these, each
// result hangs on one place of an input, and every place has its turn.

#include <algorithm>
#include <cmath>

#include "support/harness.h"

namespace hexloom::test::single_place_cases {
namespace {

constexpr ggml_type quantised_caches[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1,
                                          GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL};
constexpr int64_t width = 96; // a pair of blocks, and one more
constexpr int64_t keys = 64;

/// Row r has `on` in column (first + r) % columns.
Fill diagonal(int64_t columns, int64_t first, float on, float off) {
    return [=](int64_t i, Random&) {
        return (first + i / columns) % columns == i % columns ? on : off;
    };
}

void attend(Builder& g, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v, ggml_tensor* mask) {
    g.output(ggml_flash_attn_ext(g, q, k, v, mask, 2, 0, 0));
}

/// Each key is the only one that some token sees: in a prompt, and for tokens alone.
void read_each_value(Builder& g, ggml_type type, const Fill& values) {
    ggml_tensor* k = g.input({32, keys}, constant(0), type);
    ggml_tensor* v = g.input({width, keys}, values, type);
    const auto only = [&](int64_t first, int64_t tokens) {
        attend(g, g.input({32, tokens}), k, v,
               g.input({keys, tokens}, diagonal(keys, first, 0, -INFINITY), GGML_TYPE_F16));
    };
    only(0, keys);
    for (int64_t key = 0; key < keys; key += 3) {
        only(key, 1);
    }
}

class SinglePlaces : public OnTarget {
protected:
    /// For so many roundings to a half, by either side, of numbers up to the largest result.
    void expect_within(float roundings, const Build& build, const Settings& settings = {}) {
        std::vector<Estimate> expected = Program::reference(build);
        float top = 0;
        for (const Estimate& each : expected) {
            top = std::max<float>(top, largest(each.values));
        }
        for (Estimate& each : expected) {
            each.error = roundings * 0x1p-11F * top;
        }
        EXPECT_EQ(difference(run(build, settings), expected), "");
    }
};
INSTANTIATE_TEST_SUITE_P(, SinglePlaces, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(SinglePlaces, EveryValueOfAQuantisedCacheReachesTheOutput) {
    for (const ggml_type type : quantised_caches) {
        SCOPED_TRACE(ggml_type_name(type));
        for (const Fill& values : {uniform(), uniform(-6e4F, 3e5F)}) {
            expect_within(4, [&](Builder& g) { read_each_value(g, type, values); });
        }
    }
}

TEST_P(SinglePlaces, OneBlockOfValuesMayBeBeyondTheRangeOfF16) {
    for (const ggml_type type : quantised_caches) {
        for (int64_t block = 0; block < 9 * width / 32; block += 4) {
            SCOPED_TRACE(text("{}, block {}", ggml_type_name(type), block));
            const Fill values = [=](int64_t i, Random& random) {
                return i / 32 == block ? random.real(-6e4F, 3e5F) : random.real(-1, 1);
            };
            expect_within(4, [&](Builder& g) { read_each_value(g, type, values); });
        }
    }
}

// A query picks one column of the keys, and the values put each key's weight in a column of its
// own.
TEST_P(SinglePlaces, EveryElementOfAQuantisedKeyGivesItsWeight) {
    for (const ggml_type type : quantised_caches) {
        SCOPED_TRACE(ggml_type_name(type));
        // Scores of up to 2 have four roundings, and the weights four more.
        expect_within(2 * 4 + 4, [&](Builder& g) {
            ggml_tensor* k = g.input({width, keys}, uniform(), type);
            ggml_tensor* v = g.input({keys, keys}, diagonal(keys, 0, 1, 0), type);
            attend(g, g.input({width, width}, diagonal(width, 0, 1, 0)), k, v, nullptr);
            for (int64_t first = 0; first < width; first += 32) {
                attend(g, g.input({width, 1, 32}, diagonal(width, first, 1, 0)), k, v, nullptr);
            }
        });
    }
}

TEST_P(SinglePlaces, OneKeyMayBeMaskedOrAloneAtAnyPlace) {
    for (const char* matrix_units : {"0", "1"}) {
        for (const int64_t count : {72, 75}) {
            const Build build = [&](Builder& g) {
                ggml_tensor* q = g.input({32, 1, 2}, constant(0));
                ggml_tensor* k = g.input({32, count}, constant(0), GGML_TYPE_Q8_0);
                ggml_tensor* v = g.input({96, count}, diagonal(96, 0, 1, 0), GGML_TYPE_Q8_0);
                for (int64_t key = 0; key < count; ++key) {
                    for (const Fill& mask :
                         {diagonal(count, key, -INFINITY, 0), diagonal(count, key, 0, -INFINITY)}) {
                        attend(g, q, k, v, g.input({count}, mask, GGML_TYPE_F16));
                    }
                }
            };
            expect_within(4, build, preferring_hmx({{"NHMX", matrix_units}}));
        }
    }
}

TEST_P(SinglePlaces, ANanInAnyTokenOfAnyPlaneSpoilsThatTokenAlone) {
    constexpr int64_t tokens = 35;
    constexpr int64_t planes = 3;
    constexpr int64_t columns = 64;
    const std::vector<Values> results = run([](Builder& g) {
        ggml_tensor* weight = g.weight(GGML_TYPE_Q4_0, {columns, 32, planes});
        for (int64_t token = 0; token < tokens * planes; ++token) {
            const Fill fill = [=](int64_t i, Random& random) {
                return i == token * columns + token % columns ? NAN : random.real(-1, 1);
            };
            g.output(ggml_mul_mat(g, weight, g.input({columns, tokens, planes}, fill)));
        }
    });
    for (int64_t token = 0; token < tokens * planes; ++token) {
        for (int64_t i = 0; i < 32 * tokens * planes; ++i) {
            ASSERT_EQ(std::isnan(results[token][i]), i / 32 == token) << token << ' ' << i;
        }
    }
}

TEST_P(SinglePlaces, ArithmeticKeepsWhatIsNotFiniteAtAnyPlaceOfARow) {
    constexpr int64_t columns = 301;
    const float specials[] = {INFINITY, -INFINITY, NAN, 0, 2, -3};
    const Fill fill = [&](int64_t, Random& random) { return specials[random.between(0, 5)]; };
    for (const auto operation : {ggml_add, ggml_sub, ggml_mul}) {
        const Build build = [&](Builder& g) {
            ggml_tensor* left = g.input({columns, 40}, fill);
            g.output(operation(g, left, g.input({columns, 40}, fill)));
        };
        const Values ours = run(build)[0];
        const Values right = Program::reference(build)[0].values;
        for (size_t i = 0; i < right.size(); ++i) {
            ASSERT_TRUE(std::isnan(right[i]) ? std::isnan(ours[i]) : ours[i] == right[i])
                << i << ": " << ours[i] << " for " << right[i];
        }
    }
}

} // namespace
} // namespace hexloom::test::single_place_cases
