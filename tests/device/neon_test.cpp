// Plans are made here, and their batches run as Arm code under qemu-aarch64. HEXLOOM_TEST_REPLAY
// names the aarch64 preset's hexloom-replay; tests/e2e/test_neon.py builds that, and runs these.

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "neon/job.h"
#include "support/harness.h"
#include "targets/cpu/cpu.h"

namespace hexloom::test::neon_cases {
namespace {

const char* replay() { return std::getenv("HEXLOOM_TEST_REPLAY"); } // NOLINT(concurrency-mt-unsafe)

// A WorkFunction has no context.
const char* processor = nullptr;
std::string chosen_set;

void work_under_qemu(hexloom::Run& run, Worker& /*worker*/) {
    std::vector<MappedBuffer> parts{
        {const_cast<uint8_t*>(run.batch.bytes), run.batch.header->bytes}};
    parts.insert(parts.end(), run.batch.buffers, run.batch.buffers + run.batch.header->buffers);
    ASSERT_LE(parts.size(), Job::most_parts);
    Job head{.scratch_bytes = 1 << 20, .status = Status::BadBatch};
    for (const MappedBuffer& part : parts) {
        head.bytes[head.parts++] = part.bytes;
    }
    const uint64_t bytes = head.offset(head.parts);
    const int file = memfd_create("job", 0);
    ASSERT_EQ(ftruncate(file, static_cast<off_t>(bytes)), 0);
    auto& job = *new (mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) Job(head);
    for (uint32_t i = 0; i < job.parts; ++i) {
        std::memcpy(job.part(i), parts[i].data, parts[i].bytes);
    }

    const std::string path = text("/proc/self/fd/{}", file);
    const char* qemu = HEXLOOM_GGML_BACKEND_DIR "/qemu-aarch64";
    const char* command[] = {qemu, "-cpu", processor, replay(), path.c_str(), nullptr};
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, qemu, nullptr, nullptr, const_cast<char**>(command), environ) == 0) {
        waitpid(child, &status, 0);
    }
    EXPECT_EQ(status, 0);

    for (uint32_t i = 1; i < job.parts; ++i) {
        std::memcpy(parts[i].data, job.part(i), parts[i].bytes);
    }
    run.status = static_cast<uint32_t>(job.status);
    chosen_set = job.instruction_set;
    munmap(&job, bytes);
    close(file);
}

struct Arm {
    const char* processor;
    const char* set;
};

Backend backend_on(const char* name) {
    processor = name;
    return Backend({.name = name, .settings = {{"NHVX", "1"}}, .open = [](const Options& options) {
                        return make_cpu_device(options, {"neon", 16, work_under_qemu, true});
                    }});
}

class Neon : public testing::TestWithParam<Arm> {
protected:
    void SetUp() override {
        if (replay() == nullptr) {
            GTEST_SKIP() << "HEXLOOM_TEST_REPLAY is not set";
        }
    }

    static Plan check(const Build& build) {
        Plan plan = test::check(backend_on(GetParam().processor), build);
        EXPECT_EQ(chosen_set, GetParam().set);
        return plan;
    }
};

INSTANTIATE_TEST_SUITE_P(, Neon, testing::Values(Arm{"cortex-a76", "dotprod"}, Arm{"max", "i8mm"}),
                         [](const auto& info) { return info.param.set; });

TEST_P(Neon, MultipliesEveryTypeByOneTokenAndByMany) {
    for (const int64_t tokens : {1, 13}) {
        const Plan plan = check([&](Builder& g) {
            for (const ggml_type type : weight_types) {
                g.output(ggml_mul_mat(g, g.weight(type, {512, 69}),
                                      g.input({512, tokens}, byte_grid())));
            }
        });
        EXPECT_EQ(plan.ops.size(), std::size(weight_types));
    }
}

// One token has a loop of its own, and several go through a panel.
TEST_P(Neon, GivesExpandedTypesTheSameBitsForOneTokenAsForMany) {
    constexpr ggml_type types[] = {
        GGML_TYPE_IQ1_S,   GGML_TYPE_IQ1_M, GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ2_XS, GGML_TYPE_IQ2_S,
        GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S, GGML_TYPE_TQ1_0,   GGML_TYPE_TQ2_0,  GGML_TYPE_NVFP4};
    const Build build = [&](Builder& g) {
        for (const ggml_type type : types) {
            const int64_t columns = align_up(int64_t{320}, ggml_blck_size(type));
            ggml_tensor* weight = g.weight(type, {columns, 69});
            ggml_tensor* x = g.input({columns, 7}, byte_grid());
            g.output(ggml_mul_mat(g, weight, ggml_view_1d(g, x, columns, 0)));
            g.output(ggml_mul_mat(g, weight, x));
        }
    };
    check(build);
    const std::vector<Values> results = run(backend_on(GetParam().processor), build);
    for (size_t i = 0; i < std::size(types); ++i) {
        const Values& many = results.at(2 * i + 1);
        EXPECT_EQ(results.at(2 * i), Values(many.begin(), many.begin() + 69))
            << ggml_type_name(types[i]);
    }
}

TEST_P(Neon, RunsRowProgramsAndAttention) {
    check([](Builder& g) {
        ggml_tensor* normal = ggml_rms_norm(g, g.input({70, 3, 2}), 1e-6F);
        g.output(ggml_soft_max(g, ggml_silu(g, normal)));
        g.output(ggml_rope(g, g.input({64, 3, 2}), g.indices({2}, indices_below(99)), 64, 0));
        for (const ggml_type cache : {GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
            g.output(ggml_cpy(g, g.input({64, 3}), g.state(cache, {64, 3})));
            for (const int64_t tokens : {1, 9}) {
                g.output(ggml_flash_attn_ext(
                    g, g.input({64, tokens, 4}), g.input({64, 70, 2}, uniform(), cache),
                    g.input({64, 70, 2}, uniform(), cache),
                    g.input({70, tokens}, cycle({0, 0, -INFINITY}), GGML_TYPE_F16), 0.125F, 0, 0));
            }
        }
    });
}

TEST_P(Neon, ChoosesNoKernelsWithoutTheDotProduct) {
    EXPECT_ANY_THROW(
        run(backend_on("cortex-a53"), [](Builder& g) { g.output(ggml_neg(g, g.input({4}))); }));
    EXPECT_EQ(chosen_set, "");
}

} // namespace
} // namespace hexloom::test::neon_cases
