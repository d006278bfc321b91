// The check of a host's instruction sets, and when AMX is asked for. A process checks a set once,
// by its name, so each test names its own.

#include "host/runtime/self_test.h"
#include "support/harness.h"
#include "targets/cpu/amx_batches.h"
#include "targets/cpu/cpu.h"

namespace hexloom::test::known_answers {

using testing::IsSubstring;

InstructionSet real_set() { return instruction_sets()[*best_instruction_set({})]; }

void spoil_results(const Run& run, const Meaning& kind, Operand (*output)(const uint8_t* params)) {
    for (const Command& command : std::span(run.batch.commands, run.batch.header->commands)) {
        if (kernels()[static_cast<size_t>(command.code)].op == kind.index()) {
            const Operand operand = output(run.batch.bytes + command.params_at);
            const TensorDesc& tensor = run.batch.tensors[read_as<uint32_t>(
                run.batch.bytes + command.operands_at + size_t{4} * operand)];
            uint8_t* first = run.batch.buffers[tensor.buffer].data + tensor.offset;
            write_as(first, read_as<float>(first) + 0.01F);
        }
    }
}

void wrong_matmuls(Run& run, Worker& worker) {
    real_set().work(run, worker);
    spoil_results(run, MatMulOp{},
                  [](const uint8_t* params) { return read_as<MatMulOp>(params).parts[0].output; });
}

void wrong_rows(Run& run, Worker& worker) {
    real_set().work(run, worker);
    spoil_results(run, RowsOp{},
                  [](const uint8_t* params) { return read_as<RowsOp>(params).sink.tensor; });
}

void wrong_attention(Run& run, Worker& worker) {
    real_set().work(run, worker);
    spoil_results(run, AttentionOp{},
                  [](const uint8_t* params) { return read_as<AttentionOp>(params).output; });
}

class HostSets : public testing::Test {
protected:
    void SetUp() override {
        if (!best_instruction_set({})) {
            GTEST_SKIP() << "this build has no kernels for the processor";
        }
    }

    static InstructionSet set_named(const char* name, WorkFunction* work) {
        return {name, real_set().vector_bytes, work, true};
    }
};

TEST_F(HostSets, OneWithAFaultIsDroppedWithOneWarning) {
    const std::vector sets{set_named("sound", real_set().work), set_named("rows", wrong_rows),
                           set_named("matmuls", wrong_matmuls),
                           set_named("attention", wrong_attention)};
    const LogCapture log;
    for (int device = 0; device < 2; ++device) {
        const Result<std::unique_ptr<Device>> opened = open_cpu({}, sets);
        ASSERT_TRUE(opened);
        EXPECT_PRED_FORMAT2(IsSubstring, "(sound)", (*opened)->description());
    }
    const std::vector<std::string> lines = log.lines();
    ASSERT_EQ(lines.size(), 3U);
    EXPECT_PRED_FORMAT2(IsSubstring, "set attention is dropped", lines[0]);
    EXPECT_PRED_FORMAT2(IsSubstring, "a Q4_0 matmul gave", lines[1]);
    EXPECT_PRED_FORMAT2(IsSubstring, "a norm gave", lines[2]);
}

TEST_F(HostSets, WithNoSoundOneThereIsNoDevice) {
    const LogCapture log;
    const Result<std::unique_ptr<Device>> opened = open_cpu({}, {set_named("only", wrong_matmuls)});
    ASSERT_FALSE(opened);
    EXPECT_PRED_FORMAT2(IsSubstring, "self-test", opened.error().message);
}

/// The vector kernels stand in for AMX here, so that any host runs these tests.
struct MockAmx {
    const char* name = "";
    bool is_granted = true;
    bool is_faulty = false;
    int requests = 0;
    int batches = 0;
} amx;

void work_with_mock_amx(Run& run, Worker& worker) {
    const std::span batch(run.batch.bytes, run.batch.header->bytes);
    const bool on_amx = uses_amx(batch);
    EXPECT_TRUE(!on_amx || (amx.requests > 0 && amx.is_granted)) << "an illegal instruction";
    amx.batches += on_amx ? 1 : 0;
    const std::vector<uint8_t> plain = without_amx(batch);
    Run on_vectors = run;
    on_vectors.batch.bytes = plain.data();
    on_vectors.batch.commands = reinterpret_cast<const Command*>(
        plain.data() + (reinterpret_cast<const uint8_t*>(run.batch.commands) - batch.data()));
    (on_amx && amx.is_faulty ? wrong_matmuls : real_set().work)(on_vectors, worker);
    run.status = on_vectors.status;
}

const Target with_mock_amx{
    .name = "mock", .settings = {{"NHVX", "1"}}, .open = [](const Options& options) {
        return make_cpu_device(options,
                               {amx.name, real_set().vector_bytes, work_with_mock_amx, true, [] {
                                    ++amx.requests;
                                    return amx.is_granted;
                                }});
    }};

Build product_for(int64_t tokens) {
    return [tokens](Builder& g) {
        g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {256, 64}), g.input({256, tokens})));
    };
}

TEST_F(HostSets, AmxIsAskedForOnlyWhenItIsUsed) {
    amx = {.name = "granted"};
    for (const char* option : {"MM_SELECT", "NHMX"}) {
        check(Backend(with_mock_amx, {{option, option[0] == 'N' ? "0" : "1"}}), product_for(40));
    }
    const Backend backend(with_mock_amx);
    check(backend, product_for(1));
    EXPECT_EQ(amx.requests, 0);
    check(backend, product_for(40));
    amx.batches = 0;
    check(backend, product_for(48));
    EXPECT_EQ(amx.requests, 1);
    EXPECT_EQ(amx.batches, 1);
}

TEST_F(HostSets, AmxThatIsWrongOrRefusedLeavesItsWorkToTheVectorUnits) {
    for (const auto& [mock, reason] :
         {std::pair(MockAmx{.name = "faulty", .is_faulty = true}, "AMX is dropped, since it fails"),
          std::pair(MockAmx{.name = "refused", .is_granted = false},
                    "AMX is dropped, since the system")}) {
        amx = mock;
        const LogCapture log;
        const Backend backend(with_mock_amx);
        check(backend, product_for(40));
        amx.batches = 0;
        check(backend, product_for(48));
        EXPECT_EQ(amx.batches, 0);
        ASSERT_EQ(log.lines().size(), 1U);
        EXPECT_PRED_FORMAT2(IsSubstring, reason, log.lines()[0]);
    }
}

TEST_F(HostSets, EachThatRunsHerePasses) {
    std::vector<std::unique_ptr<Device>> devices;
    for (const bool matrix_unit : {false, true}) {
        const Options options{.workers = 1, .matrix_unit = matrix_unit};
        for (const InstructionSet& set : instruction_sets()) {
            if (set.usable) {
                devices.push_back(make_cpu_device(options, set));
            }
        }
        for (const Target& emulated : extra_targets()) {
            devices.push_back(emulated.open(options));
        }
    }
    const LogCapture log;
    for (const std::unique_ptr<Device>& device : devices) {
        const Result<> passed = check_known_answers(*device);
        EXPECT_TRUE(passed) << device->description() << ": " << passed.error().message;
    }
    EXPECT_EQ(log.lines(), std::vector<std::string>());
}

} // namespace hexloom::test::known_answers
