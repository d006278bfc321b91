// Runs one op on HTP0 of the plug-in that GGML_BACKEND_PATH names, and checks its result.
// workloads.py gives the arguments:
//
//   matmul TYPE ROWS COLUMNS TOKENS
//   exact TYPE ROWS COLUMNS TOKENS      a matmul that asks for an F32 accumulator
//   gated TYPE ROWS COLUMNS TOKENS      a norm, two matmuls and SwiGLU, which fuse
//   normed TYPE ROWS COLUMNS TOKENS     a norm and a matmul
//   residual TYPE ROWS COLUMNS TOKENS   a matmul and a sum
//   chained TYPE ROWS COLUMNS TOKENS    the same as gated, and then a matmul back to the columns
//   queries TYPE ROWS COLUMNS TOKENS    a matmul, and a norm and rope of its heads of 128
//   experts TYPE ROWS COLUMNS TOKENS EXPERTS USED
//   attention or rotated-attention TYPE HEADS KV_HEADS HEAD_SIZE KEYS TOKENS
//   copy, add, silu, norm, softmax, rope, normed-rope, sum, sort or hadamard TYPE COLUMNS ROWS
//   TOKENS

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include <ggml-alloc.h>
#include <ggml-backend.h>

#include "counted_run.h"

namespace {

class Graph {
public:
    ggml_tensor* matmul(ggml_type type, int64_t rows, int64_t columns, int64_t tokens,
                        bool exact = false) {
        ggml_tensor* product = ggml_mul_mat(others_, blocks(weights_, type, columns, rows, 1),
                                            floats(columns, tokens, 1));
        if (exact) {
            ggml_prec_set_acc(product, GGML_PREC_F32);
        }
        return product;
    }

    ggml_tensor* normed(ggml_type type, int64_t rows, int64_t columns, int64_t tokens, bool gated) {
        ggml_tensor* x = with_norm(floats(columns, tokens, 1));
        ggml_tensor* first = ggml_mul_mat(others_, blocks(weights_, type, columns, rows, 1), x);
        return gated ? ggml_swiglu_split(
                           others_, first,
                           ggml_mul_mat(others_, blocks(weights_, type, columns, rows, 1), x))
                     : first;
    }

    ggml_tensor* residual(ggml_type type, int64_t rows, int64_t columns, int64_t tokens) {
        return ggml_add(others_, matmul(type, rows, columns, tokens), floats(rows, tokens, 1));
    }

    ggml_tensor* chained(ggml_type type, int64_t rows, int64_t columns, int64_t tokens) {
        has_temporaries_ = true;
        return ggml_mul_mat(others_, blocks(weights_, type, rows, columns, 1),
                            normed(type, rows, columns, tokens, true));
    }

    ggml_tensor* queries(ggml_type type, int64_t rows, int64_t columns, int64_t tokens) {
        constexpr int64_t head = 128;
        require(rows % head == 0, "the rows are not whole heads");
        has_temporaries_ = true;
        ggml_tensor* x = matmul(type, rows, columns, tokens);
        return turned(with_norm(ggml_reshape_3d(others_, x, head, rows / head, tokens)),
                      GGML_ROPE_TYPE_NEOX);
    }

    /// Only a copy and `hadamard` have a result of another type than F32.
    ggml_tensor* on_rows(std::string_view name, ggml_type type, int64_t columns, int64_t rows,
                         int64_t tokens) {
        ggml_tensor* x = floats(columns, rows, tokens);
        if (name.ends_with("rope")) {
            return turned(name == "normed-rope" ? with_norm(x) : x, GGML_ROPE_TYPE_NORMAL);
        }
        if (name == "hadamard") { // after a rope, as for a quantised cache
            x = rotated(turned(x, 0), columns);
            has_temporaries_ = type != GGML_TYPE_F32;
            return has_temporaries_
                       ? ggml_cpy(others_, x, blocks(others_, type, columns, rows, tokens))
                       : x;
        }
        if (name == "copy") {
            return ggml_cpy(others_, x, blocks(others_, type, columns, rows, tokens));
        }
        return name == "add"       ? ggml_add(others_, x, floats(columns, rows, tokens))
               : name == "silu"    ? ggml_silu(others_, x)
               : name == "norm"    ? ggml_rms_norm(others_, x, 1e-5F)
               : name == "softmax" ? ggml_soft_max(others_, x)
               : name == "sum"     ? ggml_sum_rows(others_, x)
                                   : ggml_argsort(others_, x, GGML_SORT_ORDER_DESC);
    }

    ggml_tensor* experts(ggml_type type, int64_t rows, int64_t columns, int64_t tokens,
                         int64_t count, int64_t used) {
        require(used <= count, "more experts are used than there are");
        std::vector<int32_t> all(count);
        std::iota(all.begin(), all.end(), 0);
        std::vector<int32_t> chosen;
        for (int64_t token = 0; token < tokens; ++token) {
            std::ranges::shuffle(all, random_);
            chosen.insert(chosen.end(), all.begin(), all.begin() + used);
        }
        return ggml_mul_mat_id(
            others_, blocks(weights_, type, columns, rows, count), floats(columns, 1, tokens),
            filled(ggml_new_tensor_2d(others_, GGML_TYPE_I32, used, tokens), chosen));
    }

    /// The tokens are the last of the keys, under a causal mask, laid out as llama.cpp does.
    ggml_tensor* attention(ggml_type type, int64_t heads, int64_t groups, int64_t size,
                           int64_t keys, int64_t tokens, bool rotates) {
        require(tokens <= keys && heads % groups == 0,
                "attention needs at least as many keys as tokens, and whole groups of heads");
        const auto by_head = [&](ggml_tensor* x) { return ggml_permute(others_, x, 0, 2, 1, 3); };
        constexpr uint16_t minus_infinity = 0xFC00;
        std::vector<uint16_t> mask(keys * tokens, minus_infinity);
        for (int64_t token = 0; token < tokens; ++token) {
            std::fill_n(mask.begin() + token * keys, keys - tokens + token + 1, 0);
        }
        has_temporaries_ = rotates;
        ggml_tensor* queries = floats(size, heads, tokens);
        ggml_tensor* result = ggml_flash_attn_ext(
            others_, by_head(rotates ? rotated(queries, size) : queries),
            by_head(cache(type, size, groups, keys)), by_head(cache(type, size, groups, keys)),
            filled(ggml_new_tensor_2d(others_, GGML_TYPE_F16, keys, tokens), mask), 0.125F, 0, 0);
        for (const auto& [input, pattern] : patterns_) {
            ggml_set_output(input); // or a result might lie on it, which prevents a fusion
        }
        return rotates ? rotated(result, 64) : result;
    }

    std::vector<float> run(const char* device, ggml_tensor* result) {
        ggml_backend_t backend = ggml_backend_init_by_name(device, nullptr);
        require(backend != nullptr, "a device is missing");
        require(ggml_backend_supports_op(backend, result), "HTP0 refuses the op");
        if (ggml_get_first_tensor(weights_) != nullptr) {
            ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(weights_, backend);
            require(buffer != nullptr, "the weights are too large");
            ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
        ggml_cgraph* graph = ggml_new_graph(others_);
        ggml_build_forward_expand(graph, result);
        require(has_temporaries_
                    ? ggml_gallocr_alloc_graph(
                          ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)), graph)
                    : ggml_backend_alloc_ctx_tensors(others_, backend) != nullptr,
                "it is too large");
        for (const auto& [tensor, pattern] : patterns_) {
            std::vector<uint8_t> bytes(ggml_nbytes(tensor));
            for (size_t at = 0; at < bytes.size(); at += pattern.size()) {
                std::memcpy(&bytes[at], pattern.data(),
                            std::min(pattern.size(), bytes.size() - at));
            }
            ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
        }
        require(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS, "the op failed");
        std::vector<float> values = values_of(*result);
        ggml_backend_free(backend);
        return values;
    }

private:
    static constexpr size_t period = 997;

    ggml_tensor* with_norm(ggml_tensor* x) {
        return ggml_mul(others_, ggml_rms_norm(others_, x, 1e-5F), floats(x->ne[0], 1, 1));
    }

    ggml_tensor* turned(ggml_tensor* x, int mode) {
        ggml_tensor* positions = ggml_new_tensor_1d(others_, GGML_TYPE_I32, x->ne[2]);
        std::vector<int32_t> numbers(x->ne[2]);
        std::iota(numbers.begin(), numbers.end(), 0);
        return ggml_rope(others_, x, filled(positions, numbers), static_cast<int>(x->ne[0]), mode);
    }

    static std::vector<float> values_of(const ggml_tensor& tensor) {
        std::vector<int32_t> words(ggml_nbytes(&tensor) / 4 + 1);
        std::vector<float> values(ggml_nelements(&tensor));
        ggml_backend_tensor_get(&tensor, words.data(), 0, ggml_nbytes(&tensor));
        if (tensor.type == GGML_TYPE_F32) {
            std::memcpy(values.data(), words.data(), ggml_nbytes(&tensor));
        } else if (tensor.type == GGML_TYPE_I32) {
            std::copy_n(words.begin(), values.size(), values.begin());
        } else {
            ggml_get_type_traits(tensor.type)
                ->to_float(words.data(), values.data(), std::ssize(values));
        }
        return values;
    }

    template <class T> ggml_tensor* filled(ggml_tensor* tensor, const std::vector<T>& pattern) {
        const auto* bytes = reinterpret_cast<const uint8_t*>(pattern.data());
        ggml_set_input(tensor);
        patterns_.emplace_back(tensor, std::vector(bytes, bytes + pattern.size() * sizeof(T)));
        return tensor;
    }

    ggml_tensor* floats(int64_t a, int64_t b, int64_t c) {
        std::vector<float> pattern(period);
        std::ranges::generate(pattern,
                              [&] { return static_cast<float>(random_() % 4001) / 1000 - 2; });
        return filled(ggml_new_tensor_3d(others_, GGML_TYPE_F32, a, b, c), pattern);
    }

    ggml_tensor* rotated(ggml_tensor* x, int64_t run) {
        require(x->ne[0] % run == 0, "a head is not whole runs of the rotation");
        ggml_tensor* product =
            ggml_mul_mat(others_, ggml_new_tensor_2d(others_, GGML_TYPE_F32, run, run),
                         ggml_reshape_2d(others_, x, run, ggml_nelements(x) / run));
        ggml_mul_mat_set_hint(product, GGML_HINT_SRC0_IS_HADAMARD);
        return ggml_reshape(others_, product, x);
    }

    /// Normally distributed numbers, the same for each type: attention takes longer if scores lie
    /// far apart.
    ggml_tensor* cache(ggml_type type, int64_t a, int64_t b, int64_t c) {
        require(ggml_blck_size(type) > 0 && a % ggml_blck_size(type) == 0,
                "a row is not whole blocks of this type");
        return filled(ggml_new_tensor_3d(others_, type, a, b, c),
                      normal_blocks(type, period * 256, 0.5F));
    }

    std::vector<uint8_t> normal_blocks(ggml_type type, size_t count, float deviation) {
        std::vector<float> numbers(count);
        std::normal_distribution<float> normal(0, deviation);
        std::ranges::generate(numbers, [&] { return normal(random_); });
        std::vector<uint8_t> bytes(ggml_row_size(type, std::ssize(numbers)));
        ggml_quantize_chunk(type, numbers.data(), bytes.data(), 0, 1, std::ssize(numbers), nullptr);
        return bytes;
    }

    /// Normally distributed weights, where ggml quantises them with no table to build first: a GEMM
    /// takes longer if a row's scales are far apart. Otherwise bytes, among which any half or float
    /// is finite.
    ggml_tensor* blocks(ggml_context* context, ggml_type type, int64_t a, int64_t b, int64_t c) {
        require(ggml_blck_size(type) > 0 && a % ggml_blck_size(type) == 0,
                "a row is not whole blocks of this type");
        std::vector<uint8_t> pattern(period);
        std::ranges::generate(pattern, [&] { return 0x20 + random_() % 0x1C; });
        if (const std::string_view name = ggml_type_name(type);
            context == weights_ &&
            (name.starts_with('q') || name.starts_with("iq4") || name == "mxfp4")) {
            pattern = normal_blocks(type, size_t{61} * 256, 1);
        }
        return filled(ggml_new_tensor_3d(context, type, a, b, c), pattern);
    }

    ggml_context* weights_ = ggml_init({1 << 20, nullptr, true});
    ggml_context* others_ = ggml_init({1 << 20, nullptr, true});
    std::vector<std::pair<ggml_tensor*, std::vector<uint8_t>>> patterns_;
    bool has_temporaries_ = false; ///< which only ggml's graph allocator leaves to the backend
    std::mt19937 random_{0};       // NOLINT(cert-msc32-c, cert-msc51-cpp): counts must repeat
};

std::vector<float> run_on(const char* device, int count, char** arguments) {
    const ggml_type type = type_named(arguments[2]);
    const auto size = [&](int i) {
        return std::strtoll(i + 3 < count ? arguments[i + 3] : "1", nullptr, 10);
    };
    Graph graph;
    const std::string_view name = arguments[1];
    const bool gated = name == "gated";
    const bool exact = name == "exact";
    return graph.run(
        device,
        name == "matmul" || exact   ? graph.matmul(type, size(0), size(1), size(2), exact)
        : name == "normed" || gated ? graph.normed(type, size(0), size(1), size(2), gated)
        : name == "residual"        ? graph.residual(type, size(0), size(1), size(2))
        : name == "chained"         ? graph.chained(type, size(0), size(1), size(2))
        : name == "queries"         ? graph.queries(type, size(0), size(1), size(2))
        : name == "experts" ? graph.experts(type, size(0), size(1), size(2), size(3), size(4))
        : name.ends_with("attention") ? graph.attention(type, size(0), size(1), size(2), size(3),
                                                        size(4), name != "attention")
                                      : graph.on_rows(name, type, size(0), size(1), size(2)));
}

} // namespace

int main(int count, char** arguments) {
    require(count >= 6 && std::getenv("GGML_BACKEND_PATH") != nullptr,
            "this program is for scripts/bench --npu");
    ggml_backend_load(std::getenv("GGML_BACKEND_PATH"));
    if (counts_file() == nullptr) {
        run_on("HTP0", count, arguments);
        return 0;
    }
    constexpr double as_in_ggmls_tests = 5e-4;
    start_counting();
    const std::vector<float> npu = run_on("HTP0", count, arguments);
    require_agreement(npu, run_on("LOOM0", count, arguments),
                      asks_for_int8() ? within_a_tenth : as_in_ggmls_tests);
}
