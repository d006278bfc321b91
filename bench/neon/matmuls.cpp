// matmuls LIBRARY ROWS COLUMNS [TYPE TOKENS]...
//
// Runs matmuls on one thread of a backend, each once to warm up and then once between two calls of
// `count_mark`, which bench/neon/stream.py finds in qemu's log. It fails if a product is wrong.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include <ggml-alloc.h>
#include <ggml-backend.h>

#include "../one_op.h"

extern "C" __attribute__((noinline, visibility("default"))) void count_mark() {
    __asm__ volatile("");
}

namespace {

/// The CPU backend's repacking one if it takes these weights, or else the device's own.
ggml_backend_buffer_type_t type_for_weights(ggml_backend_dev_t device, ggml_tensor* product) {
    const auto extra =
        reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
            ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts"));
    ggml_backend_buffer_type_t first = extra != nullptr ? extra(device)[0] : nullptr;
    if (first != nullptr) {
        product->src[0]->buffer = ggml_backend_buft_alloc_buffer(first, 0);
        first = ggml_backend_dev_supports_op(device, product) ? first : nullptr;
        product->src[0]->buffer = nullptr;
    }
    return first != nullptr ? first : ggml_backend_dev_buffer_type(device);
}

/// Sets a tensor to a short pattern, repeated: qemu logs every turn of a loop.
template <class T> std::vector<T> fill(ggml_tensor* tensor, T (*value)(size_t)) {
    constexpr size_t period = 251;
    std::vector<T> all(ggml_nbytes(tensor) / sizeof(T));
    for (size_t i = 0; i < period; ++i) {
        all[i] = value(i);
    }
    for (size_t done = period; done < all.size(); done *= 2) {
        std::copy_n(all.data(), std::min(done, all.size() - done), &all[done]);
    }
    ggml_backend_tensor_set(tensor, all.data(), 0, ggml_nbytes(tensor));
    return all;
}

/// Checks the last row's product with the last token.
void check(const ggml_tensor* product, const std::vector<uint8_t>& weights,
           const std::vector<float>& x) {
    const ggml_tensor* weight = product->src[0];
    std::vector<float> row(weight->ne[0]);
    ggml_get_type_traits(weight->type)
        ->to_float(&weights[weights.size() - weight->nb[1]], row.data(), weight->ne[0]);
    double right = 0;
    double magnitude = 0;
    for (size_t i = 0; i < row.size(); ++i) {
        const double term = double{row[i]} * x[x.size() - row.size() + i];
        right += term;
        magnitude += std::abs(term);
    }
    float got = 0;
    ggml_backend_tensor_get(product, &got, ggml_nbytes(product) - sizeof got, sizeof got);
    // Stock keeps a block's sum of activations as a half.
    require(std::abs(got - right) <= magnitude * 0x1p-11, "a product is wrong");
}

void run(ggml_backend_t backend, ggml_type type, int64_t rows, int64_t columns, int64_t tokens) {
    ggml_context* weights = ggml_init({1 << 16, nullptr, true});
    ggml_context* others = ggml_init({1 << 20, nullptr, true});
    ggml_tensor* weight = ggml_new_tensor_2d(weights, type, columns, rows);
    ggml_tensor* x = ggml_new_tensor_2d(others, GGML_TYPE_F32, columns, tokens);
    ggml_tensor* product = ggml_mul_mat(others, weight, x);
    ggml_backend_buffer_set_usage(
        ggml_backend_alloc_ctx_tensors_from_buft(
            weights, type_for_weights(ggml_backend_get_device(backend), product)),
        GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_alloc_ctx_tensors(others, backend);
    require(ggml_backend_supports_op(backend, product), "the backend refuses a matmul");
    // These bytes are finite as any float, and these activations are exact in eight bits.
    const auto bytes =
        fill<uint8_t>(weight, [](size_t i) { return static_cast<uint8_t>(i * i % 251 & 0xBB); });
    const auto values = fill<float>(
        x, [](size_t i) { return i % 8 == 0 ? 127.0F : static_cast<float>(i * 37 % 251) - 125; });
    ggml_cgraph* graph = ggml_new_graph(others);
    ggml_build_forward_expand(graph, product);
    require(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS, "a matmul failed");
    count_mark();
    ggml_backend_graph_compute(backend, graph);
    count_mark();
    check(product, bytes, values);
}

} // namespace

int main(int count, char** arguments) {
    require(count >= 4, "this program is for scripts/bench --neon");
    ggml_backend_reg_t library = ggml_backend_load(arguments[1]);
    require(library != nullptr && ggml_backend_reg_dev_count(library) > 0, "there is no device");
    ggml_backend_t backend = ggml_backend_dev_init(ggml_backend_reg_dev_get(library, 0), nullptr);
    reinterpret_cast<ggml_backend_set_n_threads_t>(
        ggml_backend_reg_get_proc_address(library, "ggml_backend_set_n_threads"))(backend, 1);
    const auto number = [&](int i) { return std::strtoll(arguments[i], nullptr, 10); };
    for (int i = 4; i + 1 < count; i += 2) {
        run(backend, type_named(arguments[i]), number(2), number(3), number(i + 1));
    }
}
