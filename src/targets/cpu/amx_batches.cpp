#include "targets/cpu/amx_batches.h"

#include <cstddef>

#include "batch/checksum.h"
#include "batch/op_code.h"

namespace hexloom {
namespace {

/// Calls visit(offset) for each flag in the batch that puts a matmul on AMX. The batch has not been
/// decoded yet, so nothing in it is trusted.
template <class Visit> void for_each_amx_flag(std::span<const uint8_t> batch, const Visit& visit) {
    static_assert(sizeof(MatMulParams) == sizeof(MatMulOp) + sizeof(MatMulTiling));
    constexpr uint64_t flag_in_params = sizeof(MatMulOp) + offsetof(MatMulTiling, on_amx);
    if (batch.size() < sizeof(BatchHeader)) {
        return;
    }
    const auto header = read_as<BatchHeader>(batch.data());
    uint64_t at = sizeof header + uint64_t{header.tensors} * sizeof(TensorDesc);
    for (uint32_t i = 0; i < header.commands && at + sizeof(Command) <= batch.size();
         ++i, at += sizeof(Command)) {
        const auto command = read_as<Command>(&batch[at]);
        const uint64_t flag = command.params_at + flag_in_params;
        if (command.code == code_of<MatMulParams> && flag < batch.size() && batch[flag] != 0) {
            visit(flag);
        }
    }
}

} // namespace

bool uses_amx(std::span<const uint8_t> batch) {
    bool found = false;
    for_each_amx_flag(batch, [&](uint64_t /*flag*/) { found = true; });
    return found;
}

std::vector<uint8_t> without_amx(std::span<const uint8_t> batch) {
    std::vector<uint8_t> copy(batch.begin(), batch.end());
    if (batch.size() >= sizeof(BatchHeader) &&
        read_as<uint64_t>(batch.data()) == batch_checksum(batch.data(), batch.size())) {
        for_each_amx_flag(batch, [&](uint64_t flag) { copy[flag] = 0; });
        write_as(copy.data(), batch_checksum(copy.data(), copy.size()));
    }
    return copy;
}

} // namespace hexloom
