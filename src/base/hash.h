#pragma once

#include "base/arithmetic.h"

namespace hexloom {

/// A quick 128-bit hash, for plan keys and batch checksums. It detects accidents, not attacks.
/// Each round is a bijection of its lane, so a change within one word always shows.
class Hash {
public:
    HEXLOOM_INLINE void add(uint64_t word) {
        low_ = round(low_, word, 0x9E3779B97F4A7C15U);
        high_ = round(high_, word, 0xD6E8FEB86659FD93U);
    }

    /// Adds whole 8-byte words.
    HEXLOOM_INLINE void add_words(const void* data, size_t bytes) {
        for (size_t at = 0; at + 8 <= bytes; at += 8) {
            add(read_as<uint64_t>(static_cast<const uint8_t*>(data) + at));
        }
    }

    HEXLOOM_INLINE void add(const Hash& other) {
        add(other.low_);
        add(other.high_);
    }

    [[nodiscard]] uint64_t value() const { return low_; }
    bool operator==(const Hash&) const = default;

private:
    HEXLOOM_INLINE static uint64_t round(uint64_t state, uint64_t word, uint64_t odd) {
        const uint64_t product = (state ^ word) * odd;
        return product ^ (product >> 32);
    }

    uint64_t low_ = 1;
    uint64_t high_ = 2;
};

} // namespace hexloom
