#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "diagnostics/result.h"

namespace hexloom::os {

/// Memory that another process can map, once it has been sent the descriptor.
struct SharedMemory {
    uint8_t* data;
    size_t bytes;
    int descriptor;
};

/// Zeroed. The last owner frees it.
Result<std::shared_ptr<const SharedMemory>> allocate_shared(size_t bytes);

/// Puts a private copy in its place, for the child of a fork; or zeros, if it allows no such copy.
void stop_sharing(const SharedMemory& memory);

} // namespace hexloom::os
