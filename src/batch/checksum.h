#pragma once

#include "base/hash.h"

namespace hexloom {

/// What belongs in the first word of a batch.
inline uint64_t batch_checksum(const uint8_t* batch, size_t bytes) {
    Hash hash;
    size_t at = sizeof(uint64_t);
    for (; at + 64 <= bytes; at += 64) { // by lines, so that the processor can work on several
        Hash line;
        line.add_words(batch + at, 64);
        hash.add(line.value());
    }
    hash.add_words(batch + at, bytes - at);
    return hash.value();
}

} // namespace hexloom
