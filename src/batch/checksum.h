#pragma once

#include "base/hash.h"

namespace hexloom {

/// What belongs in the first word of a batch.
inline uint64_t batch_checksum(const uint8_t* batch, size_t bytes) {
    Hash hash;
    hash.add_words(batch + sizeof(uint64_t), bytes - sizeof(uint64_t));
    return hash.value();
}

} // namespace hexloom
