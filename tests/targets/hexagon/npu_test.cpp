// The host's side of an NPU, on the emulator, and the device's arithmetic.

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "host/runtime/self_test.h"
#include "support/harness.h"
#include "targets/hexagon/device/division.h"
#include "targets/hexagon/host/hexagon.h"

namespace hexloom::test {
namespace {

[[maybe_unused]] bool mentions(const std::vector<std::string>& lines, std::string_view words) {
    return std::ranges::any_of(lines, [&](auto& line) { return line.find(words) != line.npos; });
}

TEST(DeviceArithmetic, QuotientsAndRootsAreThoseOfTheHost) {
    std::mt19937_64 random(1); // NOLINT(cert-msc51-cpp)
    const uint32_t edges[] = {0,          1,          0x7FFFFF,   0x800000,
                              0x3F800000, 0x40000000, 0x7F7FFFFF, 0x7F800000};
    const auto bits = [&] {
        const auto any = static_cast<uint32_t>(random());
        return random() % 4 == 0 ? edges[any % 8] | (any & 0x80000000) : any >> random() % 2 * 9;
    };
    const auto same = [](uint32_t ours, float right) {
        return std::isnan(right) ? std::isnan(std::bit_cast<float>(ours))
                                 : ours == std::bit_cast<uint32_t>(right);
    };
    for (int i = 0; i < 100000; ++i) {
        const uint32_t a = bits();
        const uint32_t b = bits();
        const auto top = std::bit_cast<float>(a);
        ASSERT_TRUE(same(npu::floats::quotient(a, b), top / std::bit_cast<float>(b)))
            << a << '/' << b;
        ASSERT_TRUE(same(npu::floats::root(a), std::sqrt(top))) << a;
        const uint64_t dividend = random() >> random() % 64;
        const uint64_t divisor = std::max<uint64_t>(random() >> random() % 64, 1);
        ASSERT_EQ(npu::divide(dividend, divisor).quotient, dividend / divisor);
        ASSERT_EQ(npu::divide(a, b | 1).remainder, a % (b | 1));
    }
}

#ifdef HEXLOOM_HAS_EMULATOR

Backend emulator(const Settings& settings = {}) {
    return Backend({"emulator", {{"TARGET", "emulator"}}}, settings);
}

/// Twelve weights of 272 KiB, each in a buffer of its own.
void layers_graph(Builder& g) {
    ggml_tensor* x = g.input({512, 2});
    for (int i = 0; i < 12; ++i) {
        ggml_tensor* normal = ggml_rms_norm(g, x, 1e-6F);
        x = ggml_add(g, x, ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {512, 512}), normal));
    }
    g.output(x);
}

/// A block of a transformer, in small.
void block_graph(Builder& g) {
    ggml_tensor* x = ggml_rms_norm(g, g.input({1024, 9}), 1e-6F);
    ggml_tensor* gate = ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {1024, 256}), x);
    ggml_tensor* up = ggml_mul_mat(g, g.weight(GGML_TYPE_Q6_K, {1024, 256}), x);
    ggml_tensor* query = ggml_reshape_3d(g, ggml_swiglu_split(g, gate, up), 64, 9, 4);
    g.output(ggml_flash_attn_ext(g, query, g.state(GGML_TYPE_F16, {64, 160, 2}),
                                 g.state(GGML_TYPE_F16, {64, 160, 2}), nullptr, 0.01F, 0, 0));
}

void small_graph(Builder& g) { g.output(ggml_silu(g, g.input({64, 3}))); }

std::vector<pid_t> children() {
    std::vector<pid_t> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        std::ifstream stat(entry.path() / "stat");
        std::string name;
        char state = 0;
        pid_t process = 0;
        pid_t parent = 0;
        if (stat >> process >> name >> state >> parent && parent == getpid()) {
            found.push_back(process);
        }
    }
    return found;
}

/// The most KiB of our shared memory that a process has mapped now.
uint64_t mapped_kibibytes(pid_t process) {
    std::ifstream maps(text("/proc/{}/maps", process));
    uint64_t bytes = 0;
    for (std::string line; std::getline(maps, line);) {
        if (line.find("memfd:hexloom") != line.npos) {
            bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) -
                     std::stoull(line, nullptr, 16);
        }
    }
    return bytes >> 10;
}

TEST(Emulator, GivesTheSameBitsWithOneToEightWorkers) {
    const std::vector<Values> alone = run(emulator({{"NHVX", "1"}}), block_graph);
    for (int workers = 2; workers <= 8; ++workers) {
        const Backend backend = emulator({{"NHVX", std::to_string(workers)}});
        EXPECT_EQ(run(backend, block_graph), alone) << workers;
        EXPECT_EQ(backend.plan().machine.workers, workers);
    }
}

TEST(Emulator, IsRightWithAnyScratchpad) {
    for (const uint64_t kibibytes : {256, 1024, 8192}) {
        for (const char* workers : {"1", "8"}) {
            const Plan plan = check(
                emulator({{"VTCM_SIZE", text("{}K", kibibytes)}, {"NHVX", workers}}), block_graph);
            EXPECT_EQ(plan.machine.scratch_bytes, kibibytes << 10);
        }
    }
}

TEST(Emulator, BuffersTakeTurnsInASmallWindow) {
    const std::vector<Values> roomy = run(emulator(), layers_graph);
    const Backend backend = emulator({{"VMEM", "1M"}, {"OPQUEUE", "2"}});
    Program program(backend, layers_graph);
    for (int round = 0; round < 2; ++round) {
        ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
        EXPECT_EQ(program.results(), roomy);
    }
    EXPECT_GE(backend.plan().batches.size(), 4U);
    EXPECT_LT(mapped_kibibytes(children().at(0)), 1024 + 256); // and the queue's own blocks
}

TEST(Emulator, UnmapsWhatIsFreed) {
    const Backend backend = emulator();
    run(backend, layers_graph);
    run(backend, small_graph);
    EXPECT_LT(mapped_kibibytes(children().at(0)), 272U);
}

TEST(Emulator, BatchesRunInOrderThroughAnyQueue) {
    const std::vector<Values> whole = run(emulator(), layers_graph);
    for (const auto& [depth, poll] : {std::pair{"1", "0"}, {"3", "1"}, {"100", "0"}}) {
        const Backend backend = emulator({{"OPBATCH", "1"}, {"OPQUEUE", depth}, {"OPPOLL", poll}});
        EXPECT_EQ(run(backend, layers_graph), whole);
        EXPECT_GE(backend.plan().batches.size(), 12U);
    }
}

TEST(Emulator, ADeadOrSilentDeviceGivesAnErrorAndLeavesNoChild) {
    for (const auto& [signal, words] :
         {std::pair{SIGKILL, "has died"}, {SIGSTOP, "silent for 5"}}) {
        {
            const Backend backend = emulator({{"TIMEOUT", "5"}});
            Program program(backend, small_graph);
            ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
            const LogCapture log;
            kill(children().at(0), signal);
            EXPECT_EQ(program.compute(), GGML_STATUS_FAILED);
            EXPECT_EQ(program.compute(), GGML_STATUS_FAILED);
            EXPECT_TRUE(mentions(log.lines(), words));
        }
        EXPECT_TRUE(children().empty());
    }
}

TEST(Emulator, WorkersTakeTurnsOnTheMatrixUnit) {
    Options options;
    options.matrix_unit = true;
    const Result<std::unique_ptr<Device>> device = open_emulator(options);
    ASSERT_TRUE(device) << device.error().message;
    EXPECT_TRUE((*device)->machine(0).hmx_halves);
    EXPECT_TRUE(check_known_answers(**device));
}

TEST(Emulator, PassesTheSelfTestBesideAnotherOfItsKind) {
    const Result<std::unique_ptr<Device>> first = open_emulator({});
    const Result<std::unique_ptr<Device>> second = open_emulator({});
    ASSERT_TRUE(first && second);
    EXPECT_EQ(children().size(), 2U);
    EXPECT_TRUE(check_known_answers(**first));
    EXPECT_TRUE(check_known_answers(**second));
}

#endif

} // namespace
} // namespace hexloom::test
