#include "device/exec/decode.h"

#include "batch/checksum.h"
#include "batch/codebook_tables.h"

// Implicit padding would put undefined bytes into a batch, and might differ between the two sides.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "batch/plans/kernels.h"
#pragma GCC diagnostic pop

namespace hexloom {
namespace {

static_assert([] {
    uint32_t other_bits = 0;
    for (const TypeInfo& format : type_table) {
        other_bits |= format.block & (format.block - 1);
    }
    return other_bits == 0;
}());

bool within(uint64_t offset, uint64_t bytes, uint64_t limit) {
    return offset <= limit && bytes <= limit - offset;
}

bool tensor_fits(const TensorDesc& tensor, const BatchView& view) {
    if (tensor.buffer >= view.header->buffers || tensor.type >= Type::Count) {
        return false;
    }
    const TypeInfo& format = info(tensor.type);
    if (format.entries > 0 &&
        (tensor.codebook % 8 != 0 || tensor.codebook < bytes_with_tables(tensor.type) ||
         tensor.codebook > view.header->bytes - sizeof(BatchHeader))) {
        return false;
    }
    const uint32_t blocks = tensor.shape[0] >> __builtin_ctz(format.block); // a power of two
    // The extent is summed in two digits of 32 bits, which takes the NPU no test for each term.
    uint64_t low = format.bytes;
    uint64_t high = 0;
    uint64_t beyond = 0;
    bool empty = false;
    unrolled<4>([&](int axis) HEXLOOM_LAMBDA {
        const uint32_t count = axis == 0 ? blocks : tensor.shape[axis];
        const uint64_t steps = count - 1;
        const uint64_t lower = steps * static_cast<uint32_t>(tensor.stride[axis]);
        const uint64_t upper = steps * (tensor.stride[axis] >> 32);
        low += static_cast<uint32_t>(lower);
        high += upper + (lower >> 32);
        beyond |= upper; // while each is below 2^32, `high` cannot wrap
        empty |= count == 0;
    });
    high += low >> 32;
    return !empty && (beyond | high) >> 32 == 0 && blocks * format.block == tensor.shape[0] &&
           within(tensor.offset, high << 32 | static_cast<uint32_t>(low),
                  view.buffers[tensor.buffer].bytes);
}

bool command_fits(const Command& command, const BatchView& view, size_t scratch_bytes) {
    const BatchHeader& header = *view.header;
    const auto known = [&](uint32_t tensor) {
        return tensor == no_tensor || tensor < header.tensors;
    };
    const auto row = static_cast<uint32_t>(command.code);
    if (row >= KernelTable::size || command.params_bytes != KernelTable::params_bytes[row] ||
        command.operands_at % 4 != 0 || command.params_at % 8 != 0 ||
        !within(command.operands_at, uint64_t{command.operand_count} * 4, header.bytes) ||
        !within(command.params_at, command.params_bytes, header.bytes) ||
        !within(command.first_counter, command.counters, header.counters) ||
        !known(command.workspace) || !known(command.spill)) {
        return false;
    }
    const auto* operands = reinterpret_cast<const uint32_t*>(view.bytes + command.operands_at);
    uint32_t end = 0; // of the tensors that they name; `no_tensor` wraps to zero
    for (size_t i = 0; i < command.operand_count; ++i) {
        end = larger(end, operands[i] + 1);
    }
    if (end > header.tensors) {
        return false;
    }
    if (command.spill == no_tensor) {
        return command.scratch_bytes <= scratch_bytes;
    }
    const TensorDesc& spill = view.tensors[command.spill];
    return spill.type == Type::I8 && spill.stride[0] == 1 &&
           command.scratch_bytes <= spill.shape[0] && header.workers <= spill.shape[1];
}

} // namespace

Status decode(const uint8_t* batch, size_t bytes, const MappedBuffer* buffers,
              uint32_t buffer_count, size_t scratch_bytes, BatchView& view) {
    if (bytes < sizeof(BatchHeader) || bytes % 8 != 0) {
        return Status::BadBatch;
    }
    const auto& header = *reinterpret_cast<const BatchHeader*>(batch);
    const uint64_t tensor_bytes = uint64_t{header.tensors} * sizeof(TensorDesc);
    const uint64_t command_bytes = uint64_t{header.commands} * sizeof(Command);
    if (header.magic != batch_magic || header.version != batch_version || header.bytes != bytes ||
        header.buffers != buffer_count || header.workers == 0 || header.workers > max_workers ||
        header.counters > max_batch_counters ||
        !within(sizeof header, tensor_bytes + command_bytes, bytes) ||
        header.checksum != batch_checksum(batch, bytes)) {
        return Status::BadBatch;
    }
    const auto* tensors = reinterpret_cast<const TensorDesc*>(&header + 1);
    const BatchView checked{batch, &header, tensors,
                            reinterpret_cast<const Command*>(tensors + header.tensors), buffers};
    for (uint32_t i = 0; i < header.tensors; ++i) {
        if (!tensor_fits(tensors[i], checked)) {
            return Status::BadBatch;
        }
    }
    for (uint32_t i = 0; i < header.commands; ++i) {
        if (!command_fits(checked.commands[i], checked, scratch_bytes)) {
            return Status::BadBatch;
        }
    }
    view = checked;
    return Status::Ok;
}

} // namespace hexloom
