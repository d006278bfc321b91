// The stand-in's allocator, in a library of its own.

#include "os/pages.h"

namespace hexloom::npu {

/// Null if there is no memory.
__attribute__((visibility("default"))) std::shared_ptr<const os::SharedMemory>
allocate_for_stand_in(size_t bytes) {
    const auto memory = os::allocate_shared(bytes);
    return memory ? *memory : nullptr;
}

} // namespace hexloom::npu
