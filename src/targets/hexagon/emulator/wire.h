#pragma once

// The emulator's counterpart of FastRPC's driver: the child gets a Message on its standard input,
// which is a socket, and sends it back with the results.

#include <stdint.h>

namespace hexloom::npu {

struct Message {
    enum class Kind : uint32_t {
        Attach, ///< comes with a descriptor of shared memory
        Detach,
        Invoke,
    };
    static constexpr uint32_t max_buffers = 2;
    static constexpr uint32_t max_buffer_bytes = 512;

    Kind kind;
    int32_t descriptor; ///< the parent's number for it
    uint32_t scalars;
    int32_t result;
    uint32_t bytes[max_buffers];
    alignas(8) uint8_t buffers[max_buffers][max_buffer_bytes];
};

} // namespace hexloom::npu
