// What a stream holds on to: its arena, and the plain layout of a weight that a graph has written.

#include <algorithm>

#include "adapter/registry.h"
#include "support/harness.h"
#include "targets/targets.h"

namespace hexloom::test::life_cycle_test {
namespace {

/// Counts the bytes that it has given out and not got back.
class CountingDevice final : public Device {
public:
    CountingDevice(std::unique_ptr<Device> inner, size_t& held)
        : inner_(std::move(inner)), held_(held) {}

    [[nodiscard]] bool is_npu() const override { return inner_->is_npu(); }
    [[nodiscard]] std::string description() const override { return "counting"; }
    [[nodiscard]] MemoryReport memory() const override { return inner_->memory(); }
    [[nodiscard]] Machine machine(uint32_t threads) const override {
        return inner_->machine(threads);
    }
    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        return {std::make_unique<Counted>(std::move(*inner_->allocate(bytes)), held_)};
    }
    void submit(const Submission& submission) override { inner_->submit(submission); }
    Result<Status> wait() override { return inner_->wait(); }

private:
    struct Counted final : Memory {
        Counted(std::unique_ptr<Memory> its, size_t& sum)
            : Memory({its->data(), its->size()}), inner(std::move(its)), held(sum) {
            held += size();
        }
        ~Counted() override { held -= size(); }

        std::unique_ptr<Memory> inner;
        size_t& held;
    };

    std::unique_ptr<Device> inner_;
    size_t& held_;
};

TEST(Arena, GoesWithTheComputeBufferAndWithNoOther) {
    for (const char* count : {"1", "2"}) {
        const Options options = options_from({{"TARGET", "checked"}, {"NDEV", count}});
        size_t held = 0;
        std::vector<std::unique_ptr<Device>> devices = open_devices(options);
        devices[0] = std::make_unique<CountingDevice>(std::move(devices[0]), held);
        ggml::Registry registry(std::move(devices), options);
        const ggml_backend_ptr backend(ggml_backend_dev_init(&registry.devices[0].handle, nullptr));

        const ggml_context_ptr inputs(ggml_init({.mem_size = 1 << 12, .no_alloc = true}));
        ggml_tensor* filters = ggml_new_tensor_4d(inputs.get(), GGML_TYPE_F16, 3, 3, 4, 4);
        ggml_tensor* image = ggml_new_tensor_3d(inputs.get(), GGML_TYPE_F32, 16, 16, 4);
        const ggml_backend_buffer_ptr weights(
            ggml_backend_alloc_ctx_tensors(inputs.get(), backend.get()));
        ggml_backend_buffer_clear(weights.get(), 0);
        const size_t at_rest = held;
        for (int round = 0; round < 2; ++round) {
            const ggml_context_ptr g(ggml_init({.mem_size = 1 << 16, .no_alloc = true}));
            ggml_tensor* bias = ggml_new_tensor_1d(g.get(), GGML_TYPE_F32, 16);
            ggml_backend_buffer_ptr small(ggml_backend_alloc_ctx_tensors(g.get(), backend.get()));
            ggml_backend_buffer_clear(small.get(), 0);
            ggml_tensor* result = ggml_conv_2d(g.get(), filters, image, 1, 1, 1, 1, 1, 1);
            ggml_cgraph* graph = ggml_new_graph_custom(g.get(), 32, false);
            ggml_build_forward_expand(graph, ggml_add(g.get(), result, bias));
            ggml_gallocr_ptr allocator(
                ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend.get())));
            ASSERT_TRUE(ggml_gallocr_alloc_graph(allocator.get(), graph));
            const size_t placed = held - ggml_backend_buffer_get_size(small.get());
            ASSERT_EQ(ggml_backend_graph_compute(backend.get(), graph), GGML_STATUS_SUCCESS);
            small.reset();
            EXPECT_GT(held, placed);
            allocator.reset();
            EXPECT_EQ(held, at_rest);
        }
    }
}

/// A product, and another graph on the same weight.
class TwoGraphs {
public:
    using Other = std::function<ggml_tensor*(Builder& g, ggml_tensor* weight)>;

    TwoGraphs(const Backend& backend, const Other& other)
        : backend_(backend),
          product_(backend,
                   [this](Builder& g) { multiply(g, weight_ = g.weight(type, {64, 64})); }),
          other_(backend, [&](Builder& g) { g.expand(other(g, weight_)); }) {}

    /// Runs the product, expects that of the weight as it is now, and says whether it read tiles.
    bool multiplies_tiles() {
        EXPECT_EQ(product_.compute(), GGML_STATUS_SUCCESS);
        const auto as_it_is = [&](Builder& g) {
            ggml_tensor* weight = g.weight(type, {64, 64});
            g.contents(weight) = bytes_of(*weight_);
            multiply(g, weight);
        };
        EXPECT_EQ(difference(product_.results(), Program::reference(as_it_is)), "");
        return std::ranges::any_of(backend_.plan().ops.at(0).op.operands, &View::tiled);
    }

    void run_other() { EXPECT_EQ(other_.compute(), GGML_STATUS_SUCCESS); }

private:
    static constexpr ggml_type type = GGML_TYPE_Q4_0;

    static void multiply(Builder& g, ggml_tensor* weight) {
        g.output(ggml_mul_mat(g, weight, g.input({64, 1}, byte_grid())));
    }

    const Backend& backend_;
    ggml_tensor* weight_ = nullptr;
    Program product_;
    Program other_;
};

const TwoGraphs::Other plain_uses[] = {
    [](Builder& g, ggml_tensor* weight) { return ggml_add_inplace(g, weight, g.input({64, 64})); },
    [](Builder& g, ggml_tensor* weight) { return ggml_cpy(g, g.input({64, 64}), weight); },
    [](Builder& g, ggml_tensor* weight) { // it only reads, but half rows
        return ggml_mul_mat(g, ggml_view_2d(g, weight, 32, 64, weight->nb[1], 0), g.input({32}));
    },
};

ON_EVERY_TARGET(UntiledWeight);

TEST_P(UntiledWeight, IsTiledAgainEachTimeThatItGoesBackToProducts) {
    for (const TwoGraphs::Other& use : plain_uses) {
        TwoGraphs graphs(backend(), use);
        EXPECT_TRUE(graphs.multiplies_tiles());
        graphs.run_other();
        EXPECT_TRUE(graphs.multiplies_tiles());
        for (int round = 0; round < 2; ++round) {
            graphs.run_other();
            for (int run = 0; run < 3; ++run) {
                graphs.multiplies_tiles();
            }
            EXPECT_TRUE(graphs.multiplies_tiles());
        }
    }
}

TEST_P(UntiledWeight, DoesNotGoBackAndForthBetweenTwoUses) {
    for (const TwoGraphs::Other& use : plain_uses) {
        TwoGraphs graphs(backend(), use);
        uint64_t plans = 0;
        for (int round = 0; round < 9; ++round) {
            graphs.run_other();
            graphs.multiplies_tiles();
            plans = round == 1 ? backend().plans_made() : plans;
        }
        EXPECT_EQ(backend().plans_made(), plans);
    }
}

} // namespace
} // namespace hexloom::test::life_cycle_test
