// A device with two engines. The target `checked` stands for the NPU, behind a wrapper that fails
// on request.

#include <algorithm>

#include "adapter/backend.h"
#include "host/profile/matmul_timer.h"
#include "support/harness.h"
#include "support/random/grower.h"
#include "targets/auto/two_engines.h"
#include "targets/checked/checked.h"
#include "targets/cpu/cpu.h"

namespace hexloom::test::engines_test {
namespace {

struct Script {
    int batches_left = INT32_MAX; ///< that the NPU runs before it dies
    bool fails_graph = false;     ///< even if it has run them all
    bool skips_work = false;
    bool can_be_stopped = true;
    size_t most_bytes = SIZE_MAX;
    KernelSet switched_off;
    DeviceProfile profile;
};

Script script;

class ScriptedNpu final : public Device {
public:
    explicit ScriptedNpu(const Options& options) : inner_(open_checked(options)) {}

    [[nodiscard]] bool is_npu() const override { return true; }
    [[nodiscard]] std::string description() const override { return "scripted"; }
    [[nodiscard]] MemoryReport memory() const override { return inner_->memory(); }
    [[nodiscard]] Machine machine(uint32_t threads) const override {
        Machine machine = inner_->machine(threads);
        machine.switched_off |= script.switched_off;
        return machine;
    }
    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        return bytes <= script.most_bytes ? inner_->allocate(bytes) : error("it has no room");
    }
    void submit(const Submission& submission) override {
        if (script.batches_left-- > 0 && !script.skips_work) {
            inner_->submit(submission);
        }
    }
    Result<Status> wait() override {
        const Result<Status> status = inner_->wait();
        return script.batches_left < 0 || script.fails_graph ? error("it has died") : status;
    }
    [[nodiscard]] bool has_stopped() override { return script.can_be_stopped; }

private:
    std::unique_ptr<Device> inner_;
};

/// The host reads `gemv_rate` bytes a nanosecond, and does `gemm_rate` multiply-adds.
Script with_host(double gemv_rate, double gemm_rate) {
    return {.profile = {.host = {{gemv_rate, gemm_rate}, 1, gemv_rate, gemm_rate, 0.001},
                        .npu = NpuProfile{.costs = costs_of(73), .trials = {{40, 2000}}}}};
}

Script with_slow_host() {
    Script slow = with_host(10, 10);
    slow.profile.host.stage_microseconds = 1e9;
    return slow;
}

Backend two_engines(const Script& its_script, const Settings& settings = {}) {
    script = its_script;
    const auto open = [](const Options& options) {
        return join_engines(std::make_unique<ScriptedNpu>(options),
                            std::move(*open_cpu(for_host_engine(options))), script.profile,
                            options);
    };
    return Backend({"auto", {}, open}, settings);
}

class Engines : public testing::Test {
protected:
    void SetUp() override {
        if (!open_cpu({})) {
            GTEST_SKIP() << "this build has no kernels for the processor";
        }
    }
};

Build product(int64_t tokens) {
    return [=](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {256, 256}), g.input({256, tokens})));
    };
}

bool takes_npu(const Backend& backend, int64_t tokens) {
    return check(backend, product(tokens)).machine.is_npu();
}

/// For a batch of 64, the NPU takes 1.5 times as long.
Script with_slightly_faster_host() {
    Script result = with_host(1e3, 1);
    const Backend backend = two_engines(result);
    const Forecast forecast = check(backend, product(64)).forecast.value();
    result.profile.host.gemm_rate = 1.5 * forecast.host_seconds / forecast.npu_seconds;
    return result;
}

TEST_F(Engines, EachGraphGoesToTheOneThatTheProfileMakesFaster) {
    Script slow_for_prompts = with_host(50, 1);
    {
        const Backend backend = two_engines(slow_for_prompts);
        EXPECT_FALSE(takes_npu(backend, 1));
        EXPECT_TRUE(takes_npu(backend, 64));
    }
    slow_for_prompts.profile.npu.value().trials = {{40, 2000}, 1e4, 1e4};
    EXPECT_FALSE(takes_npu(two_engines(slow_for_prompts), 64)) << "the model is far off there";
}

TEST_F(Engines, ForTheBatteryTheNpuMayTakeTwiceAsLong) {
    Script close = with_slightly_faster_host();
    EXPECT_FALSE(takes_npu(two_engines(close, {{"PREFER", "speed"}}), 64));
    EXPECT_TRUE(takes_npu(two_engines(close, {{"PREFER", "Battery"}}), 64));
    close.profile.host.gemm_rate *= 1.5;
    EXPECT_FALSE(takes_npu(two_engines(close, {{"PREFER", "battery"}}), 64));
}

TEST_F(Engines, BatchInvarianceKeepsToOne) {
    for (const bool is_npu_best : {false, true}) {
        const Backend backend =
            two_engines(with_host(50, is_npu_best ? 1 : 4000), {{"BATCH_INVARIANT", "1"}});
        EXPECT_EQ(takes_npu(backend, 1), is_npu_best);
        EXPECT_EQ(takes_npu(backend, 64), is_npu_best);
    }
}

TEST_F(Engines, AnOpThatOnlyTheHostCanDoLeavesTheOthersOnTheNpu) {
    Script no_sort = with_slow_host();
    for (const Kernel& kernel : kernels()) {
        no_sort.switched_off[kernel.number()] = kernel.op == Meaning(SortOp{}).index();
    }
    const Backend backend = two_engines(no_sort);
    const LogCapture log;
    check(backend, [](Builder& g) {
        ggml_tensor* order = ggml_argsort(g, ggml_neg(g, g.input({8})), GGML_SORT_ORDER_ASC);
        g.output(ggml_get_rows(g, g.weight(GGML_TYPE_F32, {32, 8}), order));
    });
    const StreamCounts& counts = ggml::stream_of(backend)->counts();
    EXPECT_EQ(counts.graphs, 3U);
    EXPECT_EQ(counts.npu_graphs, 2U);
    EXPECT_EQ(log.lines(), std::vector<std::string>{});
}

// These graphs work in place, and on state. The host alone must give the very same bits.
TEST_F(Engines, AGraphIsRepeatedFromItsStartWhereverTheNpuDies) {
    size_t saving = 0;
    for (uint64_t seed = 0; seed < 60; ++seed) {
        Random random(seed);
        const Build build = random_graph({random.bits(), random.bits(), random.bits()});
        Script dying = with_slow_host();
        dying.fails_graph = true;
        dying.batches_left = seed % 2 == 0 ? INT32_MAX : static_cast<int>(random.between(0, 6));
        std::vector<Values> results[2];
        for (const bool dies : {false, true}) {
            const Backend backend = two_engines(dying, {{"OPBATCH", "1"}});
            const LogCapture log;
            if (!dies) {
                run(backend, product(1)); // which loses the NPU beforehand
            }
            results[dies ? 1 : 0] = run(backend, build);
            EXPECT_FALSE(backend.plan().machine.is_npu());
            ASSERT_EQ(log.lines().size(), 1U);
            EXPECT_NE(log.lines()[0].find("take its work: it has died"), std::string::npos);
        }
        EXPECT_EQ(testing::PrintToString(results[0]), testing::PrintToString(results[1])) << seed;
        const Backend well = two_engines(with_slow_host());
        run(well, build);
        saving += well.plan().overwritten.empty() ? 0 : 1;
    }
    EXPECT_GT(saving, 20U);
}

TEST_F(Engines, NewRowsOfACacheAreNotSavedButAStateIs) {
    const Backend backend = two_engines(with_slow_host());
    const Plan plan = check(backend, [](Builder& g) {
        ggml_tensor* state = g.state(GGML_TYPE_F32, {64});
        ggml_tensor* row = ggml_add(g, state, g.weight(GGML_TYPE_F32, {64}));
        g.expand(ggml_cpy(g, row, state));
        ggml_tensor* cache = ggml_set_rows(g, g.state(GGML_TYPE_F32, {64, 100}), row,
                                           g.weight(GGML_TYPE_I64, {1}, constant(3)));
        g.output(ggml_sum_rows(g, cache));
    });
    ASSERT_EQ(plan.overwritten.size(), 1U);
    EXPECT_EQ(plan.overwritten[0].bytes, 64 * sizeof(float));
}

TEST_F(Engines, AnNpuThatCannotBeStoppedFailsEveryGraph) {
    Script stuck = with_host(50, 1);
    stuck.fails_graph = true;
    stuck.can_be_stopped = false;
    const Backend backend = two_engines(stuck);
    const LogCapture log;
    EXPECT_EQ(Program(backend, product(1)).compute(), GGML_STATUS_SUCCESS);
    EXPECT_EQ(Program(backend, product(64)).compute(), GGML_STATUS_FAILED);
    EXPECT_EQ(Program(backend, product(1)).compute(), GGML_STATUS_FAILED);
    EXPECT_NE(log.lines().back().find("cannot be stopped"), std::string::npos);
}

TEST_F(Engines, ABufferThatTheNpuCannotHaveGoesToTheHost) {
    Script small = with_slow_host();
    small.most_bytes = 1000;
    const Backend backend = two_engines(small);
    const LogCapture log;
    EXPECT_FALSE(takes_npu(backend, 64));
    ASSERT_EQ(log.lines().size(), 1U);
    EXPECT_NE(log.lines()[0].find("it has no room"), std::string::npos);
}

TEST(MatmulTimer, GivesNoTimeForAWrongResult) {
    script = {};
    ScriptedNpu npu({});
    Result<MatmulTimer> timer = MatmulTimer::in_memory_of(npu);
    ASSERT_TRUE(timer);
    for (const Type type : {Type::Q4_0, Type::F16}) {
        EXPECT_TRUE(timer->time(npu, npu.machine(0), {type, 64, 64, 2}, true));
    }
    script.skips_work = true;
    const Result<TimedMatmul> timed =
        timer->time(npu, npu.machine(0), {Type::F16, 64, 64, 2}, true);
    ASSERT_FALSE(timed);
    EXPECT_NE(timed.error().message.find("gave 0 in place of"), std::string::npos);
}

} // namespace
} // namespace hexloom::test::engines_test
