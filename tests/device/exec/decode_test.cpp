#include "device/exec/decode.h"

#include <algorithm>

#include "batch/checksum.h"
#include "batch/plans/kernels.h"
#include "support/harness.h"

namespace hexloom::test::decode_test {
namespace {

/// A real batch, and buffers of the sizes that it was planned for. Decoding never looks into them.
class Decode : public testing::Test {
protected:
    Decode() {
        const Plan plan = check(Backend(targets()[0]), [](Builder& g) {
            ggml_tensor* product =
                ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {64, 40}), g.input({64, 2}));
            g.output(ggml_soft_max(g, product));
        });
        batch = plan.batches.at(0).bytes;
        scratch = plan.machine.worker_scratch();
        for (const uint32_t buffer : plan.batches[0].buffers) {
            buffers.push_back({nullptr, buffer == plan.arena() ? plan.arena_bytes
                                                               : plan.graph.buffer_bytes[buffer]});
        }
    }

    bool accepts(const Bytes& bytes) {
        return decode(bytes.data(), bytes.size(), buffers.data(),
                      static_cast<uint32_t>(buffers.size()), scratch, view) == Status::Ok;
    }

    /// In numbers that cannot overflow.
    [[nodiscard]] bool stays_inside(const TensorDesc& tensor) const {
        if (tensor.type >= Type::Count) {
            return false;
        }
        const TypeInfo& format = info(tensor.type);
        auto end = static_cast<long double>(tensor.offset) + format.bytes;
        for (int axis = 0; axis < 4; ++axis) {
            const uint32_t steps = tensor.shape[axis] / (axis == 0 ? format.block : 1) - 1;
            end += static_cast<long double>(tensor.stride[axis]) * steps;
        }
        return end <= buffers.at(tensor.buffer).bytes;
    }

    [[nodiscard]] bool stays_inside(const Command& command) const {
        const BatchHeader& header = *view.header;
        std::vector<uint32_t> tensors{command.workspace, command.spill};
        for (size_t i = 0; i < command.operand_count; ++i) {
            const size_t at = command.operands_at + 4 * i;
            tensors.push_back(at + 4 <= header.bytes ? read_as<uint32_t>(view.bytes + at)
                                                     : header.tensors);
        }
        const auto exists = [&](uint32_t tensor) {
            return tensor == no_tensor || tensor < header.tensors;
        };
        return static_cast<uint32_t>(command.code) < KernelTable::size &&
               std::ranges::all_of(tensors, exists) &&
               uint64_t{command.params_at} + command.params_bytes <= header.bytes &&
               uint64_t{command.first_counter} + command.counters <= header.counters &&
               (command.spill != no_tensor || command.scratch_bytes <= scratch);
    }

    Bytes batch;
    std::vector<MappedBuffer> buffers;
    size_t scratch = 0;
    BatchView view;
};

TEST_F(Decode, RefusesEveryTruncation) {
    EXPECT_TRUE(accepts(batch));
    for (auto end = batch.begin(); end != batch.end(); ++end) {
        ASSERT_FALSE(accepts({batch.begin(), end})) << end - batch.begin();
    }
}

TEST_F(Decode, RefusesEveryFlippedBit) {
    for (size_t bit = 0; bit < 8 * batch.size(); ++bit) {
        Bytes altered = batch;
        altered[bit / 8] ^= 1U << bit % 8;
        ASSERT_FALSE(accepts(altered)) << bit;
    }
}

TEST_F(Decode, RefusesBuffersOrScratchThatAreTooSmall) {
    for (MappedBuffer& buffer : buffers) {
        const uint64_t bytes = std::exchange(buffer.bytes, 100);
        EXPECT_FALSE(accepts(batch));
        buffer.bytes = bytes;
    }
    const size_t enough = std::exchange(scratch, 128);
    EXPECT_FALSE(accepts(batch));
    scratch = enough;
    buffers.pop_back();
    EXPECT_FALSE(accepts(batch));
}

TEST_F(Decode, AcceptsOnlyWhatStaysInBoundsEvenWithARightChecksum) {
    Random random(1);
    int accepted = 0;
    constexpr int rounds = 20000;
    for (int round = 0; round < rounds; ++round) {
        Bytes altered = batch;
        for (int64_t left = random.between(1, 3); left > 0; --left) {
            const auto word = static_cast<uint32_t>(random.bits() >> random.between(32, 63));
            write_as(&altered[random.between(2, std::ssize(batch) / 4 - 1) * 4],
                     random.one_in(4) ? ~word : word);
        }
        write_as(altered.data(), batch_checksum(altered.data(), altered.size()));
        if (accepts(altered)) {
            ++accepted;
            const auto inside = [&](const auto& entry) { return stays_inside(entry); };
            ASSERT_TRUE(std::all_of(view.tensors, view.tensors + view.header->tensors, inside) &&
                        std::all_of(view.commands, view.commands + view.header->commands, inside))
                << round;
        }
    }
    EXPECT_GT(accepted, rounds / 10);
    EXPECT_LT(accepted, rounds * 9 / 10);
}

} // namespace
} // namespace hexloom::test::decode_test
