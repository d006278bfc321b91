#pragma once

// Decode attention on HMX; device/kernels/attention/hmx/decode.cpp describes it. Its
// tiles:
//
//   [constants][queries][a block of keys or of values][its weights][results]

#include "batch/plans/attention.h"

namespace hexloom {

inline constexpr uint32_t max_decode_keys = 128; ///< in a block
/// Which four workers share evenly, and six.
inline constexpr uint32_t max_decode_segments = 12;

struct HmxDecodePlan : KeyBlocks {
    uint32_t heads_per_task = 0; ///< KV heads
    uint32_t segments = 0;
    uint32_t teams_per_token = 0;
    uint32_t partial_bytes = 0; ///< of each task's results, in the workspace
    Region tiles;
    static constexpr uint32_t queries_at = constant_tiles;
    uint32_t packed_at = 0;
    uint32_t weights_at = 0;
    uint32_t sums_at = 0;
};

struct DecodeHmxKernel : Row<AttentionOp, HmxDecodePlan, Unit::HmxHalves> {};

} // namespace hexloom
