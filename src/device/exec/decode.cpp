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
    uint64_t extent = format.bytes;
    for (int axis = 0; axis < 4; ++axis) {
        const uint32_t count = tensor.shape[axis] / (axis == 0 ? format.block : 1);
        uint64_t reach = 0;
        if (count == 0 ||
            __builtin_mul_overflow(uint64_t{count - 1}, tensor.stride[axis], &reach) ||
            __builtin_add_overflow(extent, reach, &extent)) {
            return false;
        }
    }
    return tensor.shape[0] % format.block == 0 &&
           within(tensor.offset, extent, view.buffers[tensor.buffer].bytes);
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
    for (size_t i = 0; i < command.operand_count; ++i) {
        if (!known(read_as<uint32_t>(view.bytes + command.operands_at + 4 * i))) {
            return false;
        }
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
