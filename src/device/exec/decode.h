#pragma once

#include "batch/format.h"

namespace hexloom {

/// A buffer as the device sees it.
struct MappedBuffer {
    uint8_t* data;
    uint64_t bytes;
};

/// A batch that has been checked against its buffers.
struct BatchView {
    const uint8_t* bytes = nullptr;
    const BatchHeader* header = nullptr;
    const TensorDesc* tensors = nullptr;
    const Command* commands = nullptr;
    const MappedBuffer* buffers = nullptr;
};

/// Accepts a batch, aligned to 8 bytes, only if it is whole and unaltered, every table and tensor
/// lies within bounds, and its commands fit `scratch_bytes` for each worker. Kernel parameters are
/// the solver's word: the checksum alone guards them.
Status decode(const uint8_t* batch, size_t bytes, const MappedBuffer* buffers,
              uint32_t buffer_count, size_t scratch_bytes, BatchView& view);

} // namespace hexloom
