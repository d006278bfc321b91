// What happens between graphs: weights that change, cached plans, threads, callbacks and failures.

#include <algorithm>
#include <numeric>
#include <thread>

#include "ggml-alloc.h"
#include "support/harness.h"

namespace hexloom::test::stream_test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type q4 = GGML_TYPE_Q4_0;

void expect_results(Program& program, const Build& build) {
    ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
    EXPECT_EQ(difference(program.results(), Program::reference(build)), "");
}

bool reads_tiles(const Plan& plan) {
    return std::ranges::any_of(plan.ops.at(0).op.operands, &View::tiled);
}

/// A matmul whose weights can be looked at and replaced.
struct Product {
    bool known_as_weight = true;
    ggml_tensor* weight = nullptr; ///< of the last graph that was built
    Bytes bytes;

    Build build() {
        return [this](Builder& g) {
            weight = known_as_weight ? g.weight(q4, {64, 70}) : g.state(q4, {64, 70});
            bytes = g.contents(weight) = bytes.empty() ? g.contents(weight) : bytes;
            g.output(ggml_mul_mat(g, weight, g.state(f32, {64, 2}, byte_grid())));
        };
    }
};

ON_EVERY_TARGET(Weights);

TEST_P(Weights, AreUsedAfterEachWriteAndReadBackAsWritten) {
    for (const bool known : {true, false}) {
        Product product{known};
        Program program(backend(), product.build());
        ggml_tensor* weight = product.weight;
        const size_t size = product.bytes.size();
        Random random(2);
        for (const auto& [offset, count] :
             {std::pair<size_t, size_t>{0, 0}, {0, size}, {18, 36}, {1100, 104}, {size - 1, 1}}) {
            const Bytes other = make_bytes(*weight, uniform(), random);
            std::copy_n(&other[offset], count, &product.bytes[offset]);
            ggml_backend_tensor_set(weight, &other[offset], offset, count);
            expect_results(program, product.build());
            EXPECT_TRUE(reads_tiles(backend().plan()));
            EXPECT_TRUE(bytes_of(*weight) == product.bytes);
        }
    }
}

TEST_P(Weights, StayPlainIfTilingAtFirstUseIsOff) {
    Product product{.known_as_weight = false};
    EXPECT_FALSE(reads_tiles(check(product.build(), {{"RT_REPACK", "0"}})));
}

TEST_P(Weights, OfACacheSurviveSlicesThatOnlyReadOrOnlyWrite) {
    const auto build = [](Builder& g) {
        ggml_tensor* cache = g.state(GGML_TYPE_Q8_0, {64, 64});
        for (const float row : {3.0F, 40.0F}) {
            g.output(ggml_mul_mat(g, cache, g.input({64, 2})));
            g.expand(ggml_set_rows(g, cache, g.input({64, 1}),
                                   g.input({1}, constant(row), GGML_TYPE_I64)));
        }
    };
    Program program(backend(), build);
    ASSERT_EQ(program.compute(std::vector{1, 2, 3}), GGML_STATUS_SUCCESS);
    EXPECT_EQ(difference(program.results(), Program::reference(build)), "");
}

ON_EVERY_TARGET(PlanCache);

TEST_P(PlanCache, PlansAgainForAnotherParameterShapeOrAddress) {
    ggml_tensor* rows = nullptr;
    ggml_tensor* scaled = nullptr;
    Program program(backend(), [&](Builder& g) {
        rows = ggml_view_2d(g, g.weight(f32, {1, 4}, cycle({1, 2, 3, 4})), 1, 3, sizeof(float), 0);
        scaled = g.output(ggml_scale(g, rows, 2));
    });
    const auto expect = [&](const Values& values, uint64_t plans) {
        ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
        EXPECT_EQ(values_of(*scaled), values);
        EXPECT_EQ(backend().plans_made(), plans);
    };
    expect({2, 4, 6}, 1);
    expect({2, 4, 6}, 1);
    write_as(scaled->op_params, 3.0F);
    expect({3, 6, 9}, 2);
    rows->ne[1] = scaled->ne[1] = 2;
    expect({3, 6}, 3);
    rows->data = static_cast<float*>(rows->data) + 1;
    expect({6, 9}, 4);
}

TEST_P(PlanCache, PlansAgainWhenAValueBecomesAnOutput) {
    ggml_tensor* inner = nullptr;
    Program program(backend(), [&](Builder& g) {
        inner = g.output(ggml_neg(g, g.input({2}, cycle({1, 2}))));
        g.output(ggml_relu(g, inner));
    });
    inner->flags &= ~GGML_TENSOR_FLAG_OUTPUT;
    ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
    EXPECT_EQ(backend().plan().ops.size(), 1U);
    ggml_set_output(inner);
    ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
    EXPECT_EQ(values_of(*inner), (Values{-1, -2}));
}

TEST_P(PlanCache, KeepsAPlanWhileOtherWeightsOfItsBufferAreTiled) {
    const Build build = [](Builder& g) {
        ggml_tensor* both = g.state(GGML_TYPE_Q8_0, {64, 128});
        ggml_tensor* x = g.input({64}, byte_grid());
        for (const size_t first_row : {0, 64}) {
            const size_t row = both->nb[1];
            g.output(ggml_mul_mat(g, ggml_view_2d(g, both, 64, 64, row, first_row * row), x));
        }
    };
    Program program(backend(), build);
    for (int round = 0; round < 2; ++round) {
        ASSERT_EQ(program.compute(std::array{2}), GGML_STATUS_SUCCESS);
        EXPECT_TRUE(std::ranges::any_of(backend().plan().ops.at(0).op.operands, &View::tiled));
        EXPECT_EQ(backend().plans_made(), 2U);
    }
    EXPECT_EQ(difference(program.results(), Program::reference(build)), "");
}

TEST_P(PlanCache, KeepsHundredsOfPlansButNotThousands) {
    ggml_tensor* scaled = nullptr;
    Program program(backend(), [&](Builder& g) {
        scaled = g.output(ggml_scale(g, g.weight(f32, {1}, constant(1)), 0));
    });
    const auto sweep = [&](int count) {
        for (int factor = 1; factor <= count; ++factor) {
            write_as(scaled->op_params, static_cast<float>(factor));
            EXPECT_EQ(program.compute(), GGML_STATUS_SUCCESS);
            EXPECT_NEAR(values_of(*scaled)[0], factor, 0.01);
        }
        return backend().plans_made();
    };
    EXPECT_EQ(sweep(300), 300U);
    EXPECT_EQ(sweep(300), 300U);
    EXPECT_EQ(sweep(1100), 1100U);
    EXPECT_EQ(sweep(1), 1101U);
}

void feed_forward(Builder& g) {
    ggml_tensor* x = ggml_rms_norm(g, g.state(f32, {64, 5}), 1e-6F);
    x = ggml_silu(g, ggml_mul_mat(g, g.weight(f32, {64, 256}), x));
    g.output(ggml_mul_mat(g, g.weight(q4, {256, 64}), x));
}

ON_EVERY_TARGET(LifeCycle);

TEST_P(LifeCycle, TwoContextsShareADeviceFromTwoThreads) {
    ggml_backend_dev_t device = ggml_backend_get_device(backend());
    const auto context = [device](const std::vector<Estimate>& expected, uint64_t seed) {
        const ggml_backend_ptr own(ggml_backend_dev_init(device, nullptr));
        for (int round = 0; round < 10; ++round) {
            Program program(own.get(), feed_forward, seed);
            EXPECT_EQ(program.compute(), GGML_STATUS_SUCCESS);
            EXPECT_EQ(difference(program.results(), expected), "");
        }
    };
    const std::vector<Estimate> first = Program::reference(feed_forward, 1);
    const std::jthread other(context, Program::reference(feed_forward, 2), 2);
    context(first, 1);
}

TEST_P(LifeCycle, QueuedWorkFinishesBeforeABufferIsTouched) {
    const std::function<void(ggml_tensor*)> touches[] = {
        [](ggml_tensor*) {},
        [](ggml_tensor* x) { ggml_backend_tensor_set(x, Values(64).data(), 0, 256); },
        [](ggml_tensor* x) { ggml_backend_tensor_memset(x, 0, 0, 256); },
        [](ggml_tensor* x) { ggml_backend_buffer_clear(x->buffer, 0); },
        [](ggml_tensor* x) { ggml_backend_buffer_free(std::exchange(x->buffer, nullptr)); }};
    for (const auto& touch : touches) {
        ggml_tensor* x = nullptr;
        const Program program(backend(), [&](Builder& g) {
            x = ggml_new_tensor_1d(g, f32, 64);
            ggml_backend_alloc_ctx_tensors(g, backend());
            ggml_backend_tensor_set(x, Values(64, 2).data(), 0, 256);
            g.output(ggml_mul_mat(g, g.weight(f32, {64, 512}, constant(1)), x));
        });
        ASSERT_EQ(ggml_backend_graph_compute_async(backend(), program.graph()),
                  GGML_STATUS_SUCCESS);
        touch(x);
        EXPECT_EQ(difference(program.results()[0], {Values(512, 128), 0.01F}), "");
        ggml_backend_buffer_free(x->buffer);
    }
}

TEST_P(LifeCycle, AnEvaluationCallbackSeesTheActivationsOfEachProduct) {
    const auto observed = [](Builder& g) {
        ggml_tensor* x = g.output(ggml_rms_norm(g, g.input({64, 5}), 1e-6F));
        x = g.output(ggml_silu(g, ggml_mul_mat(g, g.weight(f32, {64, 64}), x)));
        g.expand(ggml_mul_mat(g, g.weight(f32, {64, 64}), x));
    };
    const Program program(backend(), [&](Builder& g) {
        ggml_tensor* x = ggml_rms_norm(g, g.state(f32, {64, 5}), 1e-6F);
        x = ggml_silu(g, ggml_mul_mat(g, g.weight(f32, {64, 64}), x));
        g.output(ggml_mul_mat(g, g.weight(f32, {64, 64}), x));
    });
    ggml_backend_t backends[] = {backend(), reference_backend()};
    const ggml_backend_sched_ptr scheduler(
        ggml_backend_sched_new(backends, nullptr, 2, 64, false, false));
    std::vector<Values> seen;
    const auto callback = [](ggml_tensor* node, bool asking, void* list) {
        if (!asking) {
            static_cast<std::vector<Values>*>(list)->push_back(values_of(*node->src[1]));
        }
        return node->op == GGML_OP_MUL_MAT;
    };
    ggml_backend_sched_set_eval_callback(scheduler.get(), callback, &seen);
    ASSERT_EQ(ggml_backend_sched_graph_compute(scheduler.get(), program.graph()),
              GGML_STATUS_SUCCESS);
    EXPECT_EQ(difference(seen, Program::reference(observed)), "");
    EXPECT_EQ(backend().plans_made(), 2U);
}

TEST_P(LifeCycle, AGraphPlacedByHandKeepsWhatFusionDoesNotDrop) {
    ggml_tensor* inner = nullptr;
    const Program program(backend(), [&](Builder& g) {
        ggml_tensor* x = ggml_new_tensor_1d(g, f32, 4);
        inner = ggml_relu(g, ggml_neg(g, x));
        g.expand(ggml_sum(g, inner));
        ggml_backend_alloc_ctx_tensors(g, backend());
        ggml_backend_tensor_set(x, Values{1, -2, 3, -4}.data(), 0, 16);
    });
    const ggml_backend_buffer_ptr buffer(inner->buffer);
    ASSERT_EQ(ggml_backend_graph_compute(backend(), program.graph()), GGML_STATUS_SUCCESS);
    EXPECT_EQ(backend().plan().ops.size(), 2U);
    EXPECT_EQ(values_of(*inner), (Values{0, 2, 0, 4}));
}

TEST_P(LifeCycle, TheAbortCallbackEndsAGraphAndNotTheNext) {
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend()));
    const auto set_callback = reinterpret_cast<ggml_backend_set_abort_callback_t>(
        ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_abort_callback"));
    bool wanted = true;
    set_callback(backend(), [](void* flag) { return *static_cast<bool*>(flag); }, &wanted);
    Program program(backend(), feed_forward);
    EXPECT_EQ(program.compute(), GGML_STATUS_ABORTED);
    wanted = false;
    expect_results(program, feed_forward);
}

TEST_P(LifeCycle, AnIndexOutOfRangeFailsTheGraphAndNotTheNext) {
    using Use = ggml_tensor* (*)(Builder&, const Fill&);
    const Use uses[] = {
        [](Builder& g, const Fill& index) {
            return ggml_get_rows(g, g.weight(f32, {64, 32}), g.indices({2}, index));
        },
        [](Builder& g, const Fill& index) {
            ggml_tensor* rows = ggml_get_rows(g, g.weight(q4, {64, 32}), g.indices({2}, index));
            return ggml_mul_mat(g, g.weight(q4, {64, 32}), rows);
        },
        [](Builder& g, const Fill& index) {
            return ggml_set_rows(g, g.state(GGML_TYPE_F16, {64, 32}), g.input({64, 2}),
                                 g.input({2}, index, GGML_TYPE_I64));
        },
        [](Builder& g, const Fill& index) {
            return ggml_mul_mat_id(g, g.weight(q4, {32, 32, 32}), g.input({32, 1, 1}),
                                   g.indices({2, 1}, index));
        }};
    for (const Use use : uses) {
        for (const float bad : {32.0F, -2.0F, 0x1p30F}) {
            Program program(backend(), [&](Builder& g) { g.output(use(g, cycle({1, bad}))); });
            const LogCapture log;
            EXPECT_EQ(program.compute(), GGML_STATUS_FAILED);
            ASSERT_EQ(log.lines().size(), 1U);
            EXPECT_NE(log.lines()[0].find("out of range"), std::string::npos);
        }
        check([&](Builder& g) { g.output(use(g, cycle({1, 31}))); });
    }
}

TEST_P(LifeCycle, AViewPastTheEndOfItsBufferFailsTheGraph) {
    ggml_tensor* rows = nullptr;
    Program program(backend(), [&](Builder& g) {
        rows = ggml_view_2d(g, g.weight(f32, {64, 2}), 64, 2, 256, 0);
        g.output(ggml_neg(g, rows));
    });
    rows->nb[1] = 1 << 20;
    const LogCapture log;
    EXPECT_EQ(program.compute(), GGML_STATUS_FAILED);
    EXPECT_EQ(log.lines().size(), 1U);
}

TEST_P(LifeCycle, AModelLargerThanTheAddressWindowRunsInBatches) {
    const auto build = [](Builder& g) {
        ggml_tensor* x = g.input({256, 1});
        for (int layer = 0; layer < 6; ++layer) {
            x = ggml_mul_mat(g, g.weight(f32, {256, 256}, uniform(-0.1F, 0.1F)), x);
        }
        g.output(x);
    };
    EXPECT_GT(check(build, {{"VMEM", "1M"}}).batches.size(), 1U);
}

} // namespace
} // namespace hexloom::test::stream_test
