// Whatever a batch that decodes refers to must be there to read.

#include <cstring>
#include <vector>

#include "batch/checksum.h"
#include "batch/plans/kernels.h"
#include "device/exec/decode.h"

using namespace hexloom;

namespace {

void touch(const uint8_t* byte) { static_cast<void>(*static_cast<const volatile uint8_t*>(byte)); }

void require(bool holds) {
    if (!holds) {
        __builtin_trap();
    }
}

void touch_tensor(const BatchView& view, uint32_t number) {
    if (number == no_tensor) {
        return;
    }
    const TensorDesc& tensor = view.tensors[number];
    __uint128_t end = __uint128_t{tensor.offset} + info(tensor.type).bytes;
    for (int axis = 0; axis < 4; ++axis) {
        const uint32_t count = tensor.shape[axis] / (axis == 0 ? info(tensor.type).block : 1);
        end += __uint128_t{count - 1} * tensor.stride[axis];
    }
    require(end <= view.buffers[tensor.buffer].bytes);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    std::vector<uint8_t> batch(data, data + size);
    const MappedBuffer buffers[] = {{nullptr, 256}, {nullptr, uint64_t{1} << 33}};
    constexpr size_t scratch_bytes = 65536;
    // No fuzzer guesses a checksum, so most inputs get the right one.
    if (size >= sizeof(BatchHeader) && size % 8 == 0 && data[0] != 0xFF) {
        auto header = read_as<BatchHeader>(data);
        header.magic = batch_magic;
        header.version = batch_version;
        header.bytes = static_cast<uint32_t>(size);
        write_as(batch.data(), header);
        write_as(batch.data(), batch_checksum(batch.data(), size));
    }
    BatchView view;
    if (decode(batch.data(), size, buffers, 2, scratch_bytes, view) != Status::Ok) {
        return 0;
    }
    for (uint32_t i = 0; i < view.header->commands; ++i) {
        const Command& command = view.commands[i];
        require(static_cast<uint32_t>(command.code) < KernelTable::size);
        require(command.spill != no_tensor || command.scratch_bytes <= scratch_bytes);
        require(uint64_t{command.first_counter} + command.counters <= view.header->counters);
        touch_tensor(view, command.workspace);
        touch_tensor(view, command.spill);
        for (size_t operand = 0; operand < command.operand_count; ++operand) {
            touch_tensor(view, read_as<uint32_t>(view.bytes + command.operands_at + 4 * operand));
        }
        if (command.params_bytes > 0) {
            touch(view.bytes + command.params_at + command.params_bytes - 1);
        }
    }
    return 0;
}
