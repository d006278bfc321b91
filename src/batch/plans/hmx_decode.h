#pragma once

// Narrow attention on the matrix unit; device/kernels/attention/hmx/decode.cpp describes it. Its
// tiles:
//
//   [constants][queries][a block of keys or of values][its weights][results]

#include "batch/plans/hmx.h"

namespace hexloom {

inline constexpr uint32_t max_decode_keys = 128; ///< in a block
/// Which four workers share evenly, and six.
inline constexpr uint32_t max_decode_segments = 12;

struct DecodePlan {
    uint32_t segments = 0; ///< zero if the op runs on another kernel
    uint32_t teams_per_token = 0;
    uint32_t partial_bytes = 0; ///< of each task's results, in the workspace
    Region tiles;
    static constexpr uint32_t queries_at = constant_tiles;
    uint32_t packed_at = 0;
    uint32_t weights_at = 0;
    uint32_t sums_at = 0;

    [[nodiscard]] bool used() const { return segments != 0; }
};

} // namespace hexloom
