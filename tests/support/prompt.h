#pragma once

// A prompt's attention as a graph, and its answer.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "support/harness.h"

namespace hexloom::test {

/// As llama.cpp rotates around a quantised cache.
inline ggml_tensor* rotated(Builder& g, ggml_tensor* x, int64_t run) {
    const Fill matrix = [run](int64_t i, Random&) {
        const bool minus = std::popcount(static_cast<uint64_t>(i / run & i % run)) % 2 != 0;
        return (minus ? -1 : 1) / std::sqrt(static_cast<float>(run));
    };
    ggml_tensor* product = ggml_mul_mat(g, g.weight(GGML_TYPE_F32, {run, run}, matrix),
                                        ggml_reshape_2d(g, x, run, ggml_nelements(x) / run));
    ggml_mul_mat_set_hint(product, GGML_HINT_SRC0_IS_HADAMARD);
    return ggml_reshape(g, product, x);
}

inline const Values sink_scores{4, -2, 30};

/// A causal prompt at the end of the cache's live cells. Token t sees keys up to `past + t`.
struct Prompt {
    int64_t tokens = 37;
    int64_t past = 63;
    int64_t keys = 256;
    int64_t heads = 3;
    int64_t kv_heads = 1;
    int64_t key_width = 64;
    int64_t value_width = 64;
    int64_t window = 1 << 20;
    int64_t hole = 0; ///< so many keys from the 200th on are seen by no token
    ggml_type cache = GGML_TYPE_F16;
    Fill query_fill = uniform();
    Fill key_fill = uniform();
    Fill value_fill = uniform();
    float scale = 0.5F;
    float clear = 0; ///< the mask's value for a live key
    bool masked = true;
    bool rotates = false; ///< whole queries, and results in runs of 64
    bool sinks = false;
    bool shows_inputs = false; ///< then the queries, keys and values come before the result

    [[nodiscard]] bool sees(int64_t token, int64_t key) const {
        const int64_t back = past + token - key;
        return !masked || (back >= 0 && back < window && (key < 200 || key >= 200 + hole));
    }

    void operator()(Builder& g) const {
        const Fill causal = [&](int64_t i, Random&) {
            return sees(i / keys, i % keys) ? clear : -INFINITY;
        };
        const auto make = [&](ggml_type type, const Dims& shape, const Fill& fill) {
            return shows_inputs ? g.state(type, shape, fill) : g.input(shape, fill, type);
        };
        ggml_tensor* q = make(GGML_TYPE_F32, {key_width, tokens, heads}, query_fill);
        ggml_tensor* k = make(cache, {key_width, keys, kv_heads}, key_fill);
        ggml_tensor* v = make(cache, {value_width, keys, kv_heads}, value_fill);
        ggml_tensor* mask =
            !masked   ? nullptr
            : rotates ? g.weight(GGML_TYPE_F16, {keys, tokens}, causal) // so no result lies on it
                      : g.input({keys, tokens}, causal, GGML_TYPE_F16);
        ggml_tensor* result =
            ggml_flash_attn_ext(g, rotates ? rotated(g, q, key_width) : q, k, v, mask, scale, 0, 0);
        if (sinks) {
            ggml_flash_attn_ext_add_sinks(result, g.input({heads}, cycle(sink_scores)));
        }
        g.output(rotates ? rotated(g, result, 64) : result);
    }
};

inline Fill with_row(int64_t row, float junk) {
    return [=](int64_t i, Random& random) {
        const float value = random.real(-1, 1);
        return i / 64 == row ? junk : value;
    };
}

/// Attention in double precision, with no rotation. `in` has the queries, keys and values.
inline Values in_double_precision(const Prompt& prompt, const std::vector<Values>& in) {
    Values results;
    for (int64_t row = 0; row < prompt.tokens * prompt.heads; ++row) {
        const int64_t token = row / prompt.heads;
        const int64_t head = row % prompt.heads;
        const float* query = &in[0][(head * prompt.tokens + token) * prompt.key_width];
        const int64_t first = head / (prompt.heads / prompt.kv_heads) * prompt.keys;
        std::vector<double> weights(prompt.keys);
        for (int64_t key = 0; key < prompt.keys; ++key) {
            const double dot = std::inner_product(query, query + prompt.key_width,
                                                  &in[1][(first + key) * prompt.key_width], 0.0);
            weights[key] = prompt.sees(token, key) ? dot * prompt.scale : -INFINITY;
        }
        const double top = std::ranges::max(weights);
        std::ranges::for_each(weights, [&](double& score) { score = std::exp(score - top); });
        const double total = std::reduce(weights.begin(), weights.end(),
                                         prompt.sinks ? std::exp(sink_scores[head] - top) : 0);
        for (int64_t column = 0; column < prompt.value_width; ++column) {
            double sum = 0;
            for (int64_t key = 0; key < prompt.keys; ++key) {
                sum += weights[key] * in[2][(first + key) * prompt.value_width + column];
            }
            results.push_back(static_cast<float>(sum / total));
        }
    }
    return results;
}

} // namespace hexloom::test
