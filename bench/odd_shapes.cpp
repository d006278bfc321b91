// Times graphs of unusual shapes on ggml's CPU backend and on a device, by turns and on one thread,
// for `scripts/bench-ops --odd-shapes`. A line has a name, and then two times for each round.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include <ggml-cpp.h>

#include "one_op.h"

namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;

class Graph {
public:
    using Build = std::function<ggml_tensor*(Graph&)>;

    Graph(ggml_backend_t backend, const Build& build) : backend_(backend) {
        ggml_tensor* result = build(*this);
        ggml_set_output(result);
        graph_ = graph_of(result);
        const ggml_backend_buffer_ptr& weights =
            buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(weights_.get(), backend));
        if (weights) {
            ggml_backend_buffer_set_usage(weights.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
        require(buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(*this, backend)) != nullptr,
                "out of memory");
        for (const auto& [tensor, rare_scale] : leaves_) {
            fill(tensor, rare_scale);
        }
        if (mask_ != nullptr) {
            ggml_backend_tensor_set(mask_, halves_.data(), 0, ggml_nbytes(mask_));
        }
        compute(graph_);
        if (once != nullptr) {
            compute(graph_of(once));
        }
    }

    operator ggml_context*() const { return others_.get(); }

    /// One row in a hundred is multiplied by `rare_scale`.
    ggml_tensor* weight(ggml_type type, const std::vector<int64_t>& shape, float rare_scale = 1) {
        return leaf(weights_.get(), type, shape, rare_scale);
    }
    ggml_tensor* input(const std::vector<int64_t>& shape, ggml_type type = f32) {
        return leaf(*this, type, shape, 1);
    }

    /// The tokens have the last of the keys. Sequences take the cells in turn.
    ggml_tensor* causal_mask(int64_t keys, int64_t tokens, int64_t sequences) {
        for (int64_t i = 0; i < keys * tokens; ++i) {
            const int64_t back = keys - tokens + i / keys - i % keys;
            halves_.push_back(
                ggml_fp32_to_fp16(back >= 0 && back % sequences == 0 ? 0 : -INFINITY));
        }
        return mask_ = ggml_new_tensor_2d(*this, f16, keys, tokens);
    }

    /// The best of the runs that fit in 40 ms, and of two at least.
    double microseconds() {
        using Clock = std::chrono::steady_clock;
        const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(40);
        Clock::duration best = Clock::duration::max();
        for (int runs = 0; runs < 2 || Clock::now() < deadline; ++runs) {
            const Clock::time_point start = Clock::now();
            compute(graph_);
            best = std::min(best, Clock::now() - start);
        }
        return std::chrono::duration<double, std::micro>(best).count();
    }

    ggml_tensor* once = nullptr; ///< computed before the timing starts

private:
    ggml_tensor* leaf(ggml_context* context, ggml_type type, const std::vector<int64_t>& shape,
                      float rare_scale) {
        ggml_tensor* tensor =
            ggml_new_tensor(context, type, static_cast<int>(shape.size()), shape.data());
        leaves_.emplace_back(tensor, rare_scale);
        return tensor;
    }

    /// Indices are below their own count.
    void fill(ggml_tensor* tensor, float rare_scale) {
        const int64_t count = ggml_nelements(tensor);
        if (tensor->type == GGML_TYPE_I32) {
            std::vector<int32_t> indices(count);
            std::ranges::generate(indices, [&] { return random_() % count; });
            ggml_backend_tensor_set(tensor, indices.data(), 0, ggml_nbytes(tensor));
            return;
        }
        std::vector<float> values(count);
        for (int64_t i = 0; i < count; ++i) {
            values[i] = std::uniform_real_distribution<float>(-1, 1)(random_) *
                        (i / tensor->ne[0] % 100 == 0 ? rare_scale : 1);
        }
        std::vector<uint8_t> bytes(ggml_nbytes(tensor));
        ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, ggml_nrows(tensor),
                            tensor->ne[0], nullptr);
        ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
    }

    ggml_cgraph* graph_of(ggml_tensor* result) {
        ggml_cgraph* graph = ggml_new_graph_custom(*this, 32, false);
        ggml_build_forward_expand(graph, result);
        return graph;
    }

    void compute(ggml_cgraph* graph) {
        require(ggml_backend_graph_compute(backend_, graph) == GGML_STATUS_SUCCESS,
                "a graph failed");
    }

    ggml_backend_t backend_;
    ggml_context_ptr weights_{ggml_init({1 << 16, nullptr, true})};
    ggml_context_ptr others_{ggml_init({1 << 16, nullptr, true})};
    std::vector<ggml_backend_buffer_ptr> buffers_;
    std::vector<std::pair<ggml_tensor*, float>> leaves_;
    ggml_tensor* mask_ = nullptr;
    std::vector<ggml_fp16_t> halves_;
    ggml_cgraph* graph_ = nullptr;
    std::minstd_rand random_{1}; // NOLINT(cert-msc32-c, cert-msc51-cpp): both get the same numbers
};

std::vector<std::pair<std::string, Graph::Build>> cases() {
    std::vector<std::pair<std::string, Graph::Build>> all;
    all.emplace_back("conv_transpose_1d, 200,000 frames", [](Graph& g) {
        return ggml_conv_transpose_1d(g, g.weight(f32, {7, 32, 4}), g.input({200'000, 4}), 1, 0, 1);
    });
    all.emplace_back("a token on q4_0 after add_inplace", [](Graph& g) {
        ggml_tensor* weight = g.weight(GGML_TYPE_Q4_0, {1024, 1024});
        g.once = ggml_add_inplace(g, weight, g.input({1024, 1024}));
        return ggml_mul_mat(g, weight, g.input({1024}));
    });
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
        all.emplace_back(
            std::string("a token on permuted keys, ") + ggml_type_name(type), [=](Graph& g) {
                return ggml_mul_mat(g, ggml_permute(g, g.input({128, 8, 4096}, type), 0, 2, 1, 3),
                                    g.input({128, 1, 8}));
            });
    }
    for (const float scale : {1e-39F, 0.0F}) {
        all.emplace_back(scale > 0 ? "64 tokens on bf16, 1% subnormal"
                                   : "64 tokens on bf16, 1% zero",
                         [=](Graph& g) {
                             return ggml_mul_mat(g, g.weight(GGML_TYPE_BF16, {1024, 1024}, scale),
                                                 g.input({1024, 64}));
                         });
    }
    for (const int taps : {3000, 10, 5, 2}) {
        all.emplace_back("pool_1d, the mean of " + std::to_string(taps), [=](Graph& g) {
            return ggml_pool_1d(g, g.input({3000, 128}), GGML_OP_POOL_AVG, taps, taps, 0);
        });
    }
    all.emplace_back("pool_2d, the mean of 7 x 7", [](Graph& g) {
        return ggml_pool_2d(g, g.input({7, 7, 1280}), GGML_OP_POOL_AVG, 7, 7, 7, 7, 0, 0);
    });
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}) {
        all.emplace_back(std::string("get_rows, 4,096 of ") + ggml_type_name(type), [=](Graph& g) {
            return ggml_get_rows(g, g.weight(type, {1024, 4096}), g.input({4096}, GGML_TYPE_I32));
        });
    }
    for (const int side : {1, 2, 5}) {
        all.emplace_back(
            "1x1 conv_2d, 1,280 channels, pixels: " + std::to_string(side * side), [=](Graph& g) {
                return ggml_conv_2d_direct(g, g.weight(f16, {1, 1, 1280, 1280}),
                                           g.input({side, side, 1280}), 1, 1, 0, 0, 1, 1);
            });
    }
    for (const int channels : {192, 640}) {
        all.emplace_back(
            "3x3 conv_2d, 16 x 16, channels: " + std::to_string(channels), [=](Graph& g) {
                return ggml_conv_2d_direct(g, g.weight(f16, {3, 3, channels, channels}),
                                           g.input({16, 16, channels}), 1, 1, 1, 1, 1, 1);
            });
    }
    all.emplace_back("add, two elements along a row",
                     [](Graph& g) { return ggml_add(g, g.input({4096, 16}), g.input({2})); });
    all.emplace_back("add, two elements to each row",
                     [](Graph& g) { return ggml_add(g, g.input({2, 4096}), g.input({2})); });
    struct Batch {
        const char* name;
        int64_t keys, tokens, sequences;
    };
    for (const Batch batch : {Batch{"attention, a token at 64", 64, 1, 1},
                              {"attention, a token at 4,096", 4096, 1, 1},
                              {"attention, a prompt of 256", 256, 256, 1},
                              {"attention, 2 sequences in one cache", 4096, 2, 2},
                              {"attention, 8 sequences in one cache", 4096, 8, 8}}) {
        all.emplace_back(batch.name, [=](Graph& g) {
            const auto cache = [&] {
                return ggml_permute(g, g.input({64, 8, batch.keys}, f16), 0, 2, 1, 3);
            };
            return ggml_flash_attn_ext(g, g.input({64, batch.tokens, 32}), cache(), cache(),
                                       g.causal_mask(batch.keys, batch.tokens, batch.sequences),
                                       0.125F, 0, 0);
        });
    }
    return all;
}

ggml_backend_ptr with_one_thread(const char* name) {
    ggml_backend_ptr backend(ggml_backend_init_by_name(name, nullptr));
    require(backend != nullptr, "there is no such device");
    ggml_backend_reg_t registry =
        ggml_backend_dev_backend_reg(ggml_backend_get_device(backend.get()));
    if (void* set = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads")) {
        reinterpret_cast<ggml_backend_set_n_threads_t>(set)(backend.get(), 1);
    }
    return backend;
}

} // namespace

int main(int count, char** arguments) {
    require(count == 3 || count == 4, "usage: hexloom-odd-shapes DEVICE ROUNDS [PART OF A NAME]");
    ggml_backend_load_all();
    const ggml_backend_ptr cpu = with_one_thread("CPU");
    const ggml_backend_ptr device = with_one_thread(arguments[1]);
    for (const auto& [name, build] : cases()) {
        if (count == 4 && name.find(arguments[3]) == std::string::npos) {
            continue;
        }
        Graph theirs(cpu.get(), build);
        Graph ours(device.get(), build);
        std::printf("%s", name.c_str());
        for (long round = std::strtol(arguments[2], nullptr, 10); round > 0; --round) {
            const double reference = theirs.microseconds();
            std::printf("\t%.2f\t%.2f", reference, ours.microseconds());
        }
        std::printf("\n");
    }
}
