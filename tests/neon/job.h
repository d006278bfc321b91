#pragma once

// A batch with its memory, in a file that a test and an Arm program both map:
//
//   [Job][the batch][buffer 0][buffer 1] ...      each starts on a page

#include "device/exec/decode.h"

namespace hexloom::test {

struct Job {
    static constexpr uint64_t page = 4096;
    static constexpr uint32_t most_parts = 64;

    uint64_t scratch_bytes;
    uint32_t parts;
    uint64_t bytes[most_parts];
    // The answer.
    Status status;
    char instruction_set[16];

    [[nodiscard]] uint64_t offset(uint32_t part) const {
        uint64_t at = page;
        for (uint32_t i = 0; i < part; ++i) {
            at += align_up(bytes[i], page);
        }
        return at;
    }
    [[nodiscard]] uint8_t* part(uint32_t i) { return reinterpret_cast<uint8_t*>(this) + offset(i); }
};

} // namespace hexloom::test
