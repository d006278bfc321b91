#include "targets/cpu/amx_batches.h"

#include <cstddef>

#include "batch/checksum.h"
#include "batch/plans/kernels.h"

namespace hexloom {
namespace {

/// Calls visit(offset) for the code of each command that runs on AMX. The batch has not been
/// decoded yet, so nothing in it is trusted.
template <class Visit> void for_each_amx_code(std::span<const uint8_t> batch, const Visit& visit) {
    if (batch.size() < sizeof(BatchHeader)) {
        return;
    }
    const auto header = read_as<BatchHeader>(batch.data());
    uint64_t at = sizeof header + uint64_t{header.tensors} * sizeof(TensorDesc);
    for (uint32_t i = 0; i < header.commands && at + sizeof(Command) <= batch.size();
         ++i, at += sizeof(Command)) {
        if (read_as<Command>(&batch[at]).code == code_of<MatmulAmxKernel>) {
            visit(at + offsetof(Command, code));
        }
    }
}

} // namespace

bool uses_amx(std::span<const uint8_t> batch) {
    bool found = false;
    for_each_amx_code(batch, [&](uint64_t /*at*/) { found = true; });
    return found;
}

std::vector<uint8_t> without_amx(std::span<const uint8_t> batch) {
    std::vector<uint8_t> copy(batch.begin(), batch.end());
    if (batch.size() >= sizeof(BatchHeader) &&
        read_as<uint64_t>(batch.data()) == batch_checksum(batch.data(), batch.size())) {
        for_each_amx_code(batch, [&](uint64_t at) { write_as(&copy[at], code_of<MatmulKernel>); });
        write_as(copy.data(), batch_checksum(copy.data(), copy.size()));
    }
    return copy;
}

} // namespace hexloom
