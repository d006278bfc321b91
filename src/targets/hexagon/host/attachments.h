#pragma once

#include <map>

#include "targets/hexagon/host/transport.h"

namespace hexloom::npu {

/// The blocks that a process may map. Each is attached when it is first used, and stays so until
/// it is freed; the device maps buffers as its batches need them.
class Attachments {
public:
    explicit Attachments(Transport& transport) : transport_(transport) {}

    Result<> attach(const SharedBlock& block);
    /// For our own small blocks, which keep the address that this gives.
    Result<uint32_t> pin(const SharedBlock& block);
    void forget(const SharedBlock& block);
    void clear();

private:
    Transport& transport_;
    std::map<SharedBlock, uint32_t> addresses_; ///< 0 unless the block is pinned
};

} // namespace hexloom::npu
