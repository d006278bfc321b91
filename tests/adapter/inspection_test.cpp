// The options VERIFY and TRACE, and what differs between versions of ggml.

#include <filesystem>
#include <fstream>

#include "adapter/backend.h"
#include "adapter/buffers.h"
#include "adapter/import.h"
#include "host/runtime/verify.h"
#include "host/trace/trace.h"
#include "support/harness.h"

namespace hexloom::test {
namespace {

ON_EVERY_TARGET(Inspection);

void two_layers(Builder& g) {
    ggml_tensor* state = g.input({64, 3});
    for (int layer = 0; layer < 2; ++layer) {
        ggml_tensor* normal = ggml_scale(g, ggml_rms_norm(g, state, 1e-6F), 0.5F);
        ggml_tensor* product = ggml_mul_mat(g, g.weight(GGML_TYPE_F16, {64, 64}), normal);
        state = ggml_add_inplace(g, product, state);
    }
    g.output(state);
}

TEST_P(Inspection, VerifyingKeepsTheResults) {
    EXPECT_EQ(run(two_layers, {{"VERIFY", "1"}}), run(two_layers));
}

TEST_P(Inspection, VerifyingNamesTheFirstFusedOpThatDiffers) {
    Program program(backend(), [](Builder& g) {
        for (const char* name : {"first", "second", "third"}) {
            ggml_tensor* normal = ggml_rms_norm(g, g.weight(GGML_TYPE_F32, {64, 3}), 1e-6F);
            g.output(ggml_set_name(ggml_scale(g, normal, 0.5F), name));
        }
    });
    ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
    SharedDevice& device = ggml::state_of(ggml_graph_node(program.graph(), 0)->buffer)->device;
    Result<Verifiable> graph = plan_verified(*ggml::import_graph(*program.graph(), device), device);
    ASSERT_EQ(graph->plan.ops.size(), 3U);
    EXPECT_TRUE(succeeded(run_verified(*graph, *device.device, ggml::decode_row)));
    for (const size_t broken : {1, 2}) {
        graph->plan.ops[broken].op.as<RowsOp>().program.steps.at[1].a = 0.5125F;
    }
    const Result<Status> status = run_verified(*graph, *device.device, ggml::decode_row);
    ASSERT_FALSE(status);
    EXPECT_NE(status.error().message.find("RMS_NORM+SCALE"), std::string::npos);
    EXPECT_NE(status.error().message.find("row 0 of 'second' is off by 0.02"), std::string::npos);
}

TEST_P(Inspection, ATraceKeepsNamesAsTextAndStopsWhenItIsFull) {
    const Plan plan = check(
        [](Builder& g) { g.output(ggml_set_name(ggml_neg(g, g.input({8})), "\"\\\né\xE2\x82")); });
    const std::string path = text("{}hexloom-trace-{}", testing::TempDir(), getpid());
    const LogCapture log;
    Trace trace(path, 2000);
    for (int run = 0; run < 100; ++run) {
        trace.add("LOOM0", plan, {{.busy = {1000, 3005, 0, 0}}});
    }
    std::string written;
    std::getline(std::ifstream(path), written, '\0');
    std::filesystem::remove(path);
    EXPECT_NE(written.find(R"("result":"\"\\\né)"
                           "\xEF\xBF\xBD\""),
              std::string::npos);
    EXPECT_NE(written.find(R"("ts":0.000,"dur":2.005)"), std::string::npos);
    EXPECT_TRUE(written.ends_with("}}\n]\n"));
    EXPECT_LT(written.size(), 2600U);
    EXPECT_EQ(log.lines().size(), 1U);
}

// ggml allows this since 1.1, so the CPU backend of 0.27 cannot be the reference.
TEST_P(Inspection, ExpertMinusOneGivesARowOfZeros) {
    constexpr size_t rows = 40;
    const Values ids = {2, -1, 0, 1, -1, -1};
    for (const int64_t tokens : {1, 3, 30}) {
        const auto with = [&](const Values& chosen) {
            return run([&](Builder& g) {
                ggml_tensor* experts = g.weight(GGML_TYPE_Q4_0, {64, rows, 3});
                ggml_tensor* input = g.input({64, 1, tokens});
                g.output(ggml_mul_mat_id(g, experts, input, g.indices({2, tokens}, cycle(chosen))));
            })[0];
        };
        const Values skipping = with(ids);
        const Values full = with({2, 1, 0, 1, 2, 0});
        for (size_t i = 0; i < full.size(); ++i) {
            ASSERT_NEAR(skipping[i], ids[i / rows % ids.size()] < 0 ? 0 : full[i], 1e-4) << i;
        }
    }
}

} // namespace
} // namespace hexloom::test
