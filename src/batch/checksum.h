#pragma once

#include "base/hash.h"
#include "base/unroll.h"

namespace hexloom {

/// What belongs in the first word of a batch, which is aligned to 8 bytes.
inline uint64_t batch_checksum(const uint8_t* batch, size_t bytes) {
    constexpr int line_words = 8;
    constexpr size_t line_bytes = line_words * sizeof(uint64_t);
    Hash hash;
    size_t at = sizeof(uint64_t);
    // Each line has a hash of its own, so that an in-order core can work on several.
    const auto add_lines = [&]<int Lines>(Constant<Lines>) {
        for (; at + Lines * line_bytes <= bytes; at += Lines * line_bytes) {
            Hash lines[Lines];
            unrolled<line_words * Lines>([&](size_t i) HEXLOOM_LAMBDA {
                const uint8_t* word =
                    batch + at + i % Lines * line_bytes + i / Lines * sizeof(uint64_t);
                lines[i % Lines].add(read_as<uint64_t>(__builtin_assume_aligned(word, 8)));
            });
            unrolled<Lines>([&](int i) HEXLOOM_LAMBDA { hash.add(lines[i].value()); });
        }
    };
    add_lines(Constant<4>{});
    add_lines(Constant<1>{});
    hash.add_words(batch + at, bytes - at);
    return hash.value();
}

} // namespace hexloom
