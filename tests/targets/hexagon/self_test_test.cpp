// What the self-test covers, and its verdicts. tests/e2e/test_phone.py seeds faults into the DMA
// engine and the matrix unit.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "batch/plans/kernels.h"
#include "host/estimate/estimate.h"
#include "host/runtime/self_test.h"
#include "support/harness.h"
#include "targets/checked/checked.h"
#include "targets/hexagon/host/paths.h"

namespace hexloom::test::self_test_test {

using npu::Paths;

/// A tensor of the batch that runs.
struct Seen {
    const TensorDesc& desc;
    uint8_t* data;
};
using Fault = std::function<void(const Seen&)>;

/// The checked target, with a fault that may change any tensor before or after each batch.
class Unsound final : public Device {
public:
    Unsound(Fault before, Fault after) : before_(std::move(before)), after_(std::move(after)) {}

    [[nodiscard]] bool is_npu() const override { return true; }
    [[nodiscard]] std::string description() const override { return "unsound"; }
    [[nodiscard]] MemoryReport memory() const override { return {}; }
    [[nodiscard]] Machine machine(uint32_t threads) const override {
        Machine machine = sound_->machine(threads);
        machine.hmx_halves = machine.hmx_bytes = false; // its model is slow
        return machine;
    }
    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        return sound_->allocate(bytes);
    }
    Result<Status> wait() override { return sound_->wait(); }

    void submit(const Submission& submission) override {
        apply(before_, submission);
        sound_->submit(submission);
        apply(after_, submission);
    }

private:
    static void apply(const Fault& fault, const Submission& submission) {
        const auto* header = reinterpret_cast<const BatchHeader*>(submission.batch.data());
        for (const TensorDesc& desc :
             std::span(reinterpret_cast<const TensorDesc*>(header + 1), header->tensors)) {
            if (fault) {
                fault({desc, submission.buffers[desc.buffer]->data() + desc.offset});
            }
        }
    }

    std::unique_ptr<Device> sound_ = open_checked({});
    Fault before_;
    Fault after_;
};

void flip_a_bit(const Seen& tensor) { tensor.data[3] ^= tensor.desc.type == Type::F32 ? 0x40 : 0; }

std::string verdict(Fault before, Fault after = {}) {
    Unsound device(std::move(before), std::move(after));
    const Result<> passed = check_known_answers(device);
    return passed ? "passed" : passed.error().message;
}

TEST(SelfTest, NamesTheOpThatAFaultSpoils) {
    const auto expect = [](const std::string& message, const char* words) {
        EXPECT_NE(message.find(words), std::string::npos) << message;
    };
    expect(verdict({}), "passed");
    const auto ignore_mask = [](const Seen& tensor) {
        if (tensor.desc.type == Type::F16 && tensor.desc.shape[1] == 1) {
            std::memset(tensor.data, 0, size_t{2} * tensor.desc.shape[0]);
        }
    };
    expect(verdict(ignore_mask), "attention gave");
    const auto lose_a_high_bit = [](const Seen& tensor) {
        tensor.data[5000 % tensor.desc.stride[2]] ^= tensor.desc.type == Type::Q6_K ? 0x20 : 0;
    };
    expect(verdict(lose_a_high_bit), "a Q6_K matmul gave");
    const auto zero_is_not_a_number = [](const Seen& tensor) {
        auto* floats = reinterpret_cast<float*>(tensor.data);
        if (tensor.desc.type == Type::F32) {
            std::replace(floats, floats + tensor.desc.shape[0], 0.0F, NAN);
        }
    };
    expect(verdict({}, zero_is_not_a_number), "a norm gave");
    const auto skip_last_strip = [](const Seen& tensor) {
        if (tensor.desc.type == Type::Q4_0 && tensor.desc.shape[1] > 32) {
            std::memset(tensor.data + tensor.desc.stride[2] - 32 * tensor.desc.stride[1], 0, 576);
        }
    };
    expect(verdict(skip_last_strip), "a Q4_0 matmul gave");
}

TEST(SelfTest, SwitchesOffJustThePathThatGivesWrongAnswers) {
    const std::tuple<bool Paths::*, std::string, Paths> cases[] = {
        {&Paths::qfloat, "qfloat", {.dma = true, .bypass = true}},
        {&Paths::matrix_unit, "HMX", {.qfloat = true, .dma = true, .bypass = true}},
    };
    for (const auto& [broken, name, left] : cases) {
        const LogCapture log;
        Paths opened;
        const auto open = [&, bad = broken](Paths paths,
                                            const KernelSet&) -> Result<std::unique_ptr<Device>> {
            opened = paths;
            return {std::make_unique<Unsound>(Fault{}, paths.*bad ? flip_a_bit : Fault{})};
        };
        EXPECT_TRUE(npu::open_with_working_paths(open, npu::all_paths));
        EXPECT_EQ(opened, left);
        ASSERT_FALSE(log.lines().empty());
        EXPECT_NE(log.lines()[0].find(name + " fails the self-test"), std::string::npos);
    }
}

TEST(SelfTest, SwitchesOffAKernelAloneUnlessItIsRightWithoutDma) {
    const Fault spoil_indices = [](const Seen& tensor) {
        if (tensor.desc.type == Type::I32 && tensor.desc.shape[0] > 8) {
            std::memset(tensor.data, 0, 32);
        }
    };
    for (const bool needs_dma : {false, true}) {
        Paths opened;
        KernelSet off;
        const auto open = [&](Paths paths,
                              const KernelSet& faulty) -> Result<std::unique_ptr<Device>> {
            opened = paths;
            off = faulty;
            return {std::make_unique<Unsound>(Fault{},
                                              paths.dma || !needs_dma ? spoil_indices : Fault{})};
        };
        const LogCapture log;
        EXPECT_TRUE(npu::open_with_working_paths(open, {.qfloat = true, .dma = true}));
        EXPECT_EQ(opened, (Paths{.qfloat = true, .dma = !needs_dma}));
        EXPECT_EQ(off[static_cast<size_t>(code_of<SortKernel>)], !needs_dma);
        EXPECT_FALSE(off[static_cast<size_t>(code_of<RowsKernel>)]);
    }
}

TEST(SelfTest, OffersNoDeviceThatIsAlwaysWrong) {
    const auto open = [](Paths, const KernelSet&) -> Result<std::unique_ptr<Device>> {
        return {std::make_unique<Unsound>(Fault{}, flip_a_bit)};
    };
    EXPECT_FALSE(npu::open_with_working_paths(open, npu::all_paths));
}

TEST(SelfTest, TakesEachKernelAndHasATaskForEachWorker) {
    Options options;
    options.workers = 8;
    options.matmul = options.attention = Ceiling::Refuse; // which is for the program's graphs only
    std::set<std::string> taken;
    uint64_t most_tasks = 0;
    const Result<> passed =
        check_known_answers(*open_checked(options), {.observe = [&](const Plan& plan) {
            for (const PlannedOp& planned : plan.ops) {
                taken.insert(planned.solution.kernel->name);
                most_tasks = std::max<uint64_t>(most_tasks, planned.solution.phases.back());
            }
        }});
    ASSERT_TRUE(passed) << passed.error().message;
    for (const Kernel& kernel : kernels()) {
        EXPECT_EQ(taken.contains(kernel.name), kernel.needs != Unit::Amx) << kernel.name;
    }
    EXPECT_GE(most_tasks, options.workers);
}

TEST(SelfTest, TakesUnder200MillisecondsByTheCostModel) {
    std::vector<Plan> plans;
    Options options;
    options.workers = 2;
    ASSERT_TRUE(check_known_answers(*open_checked(options),
                                    {.observe = [&](const Plan& plan) { plans.push_back(plan); }}));
    double seconds = 0;
    for (const Plan& plan : plans) {
        seconds += modelled_seconds(plan, costs_of(68)); // the slowest
    }
    RecordProperty("microseconds", static_cast<int>(seconds * 1e6));
    EXPECT_GT(seconds, 0);
    EXPECT_LT(seconds, 0.2);
}

} // namespace hexloom::test::self_test_test
