#pragma once

// Brings a block of one KV head's keys and values into a prompt's tiles, as halves.

#include "batch/plans/hmx_prefill.h"
#include "device/kernels/attention/attention.h"
#include "device/kernels/attention/hmx/cache_rows.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint16_t infinite_half = 0x7C00;
/// Queries must be below this, since one that is too large for a half comes out above it.
inline constexpr uint16_t query_limit = half_power(15);

/// The bits of halves. One is infinite if a number may not be a finite half.
struct LargestHalves {
    uint16_t key;
    uint16_t value;
};

/// Places in the scratchpad, each with room for whole granules of keys.
struct CacheTiles {
    // Rows on their way: as the cache has them, and as halves if it is quantised.
    uint8_t* key_rows;
    uint8_t* value_rows;
    U32* halves;

    Tile* keys; ///< a run for each 32 keys, whose terms are the head's columns
    size_t key_pitch;
    Tile* values; ///< a run for each 32 columns, whose terms are keys
    size_t value_pitch;
    /// Then `halves` is aligned as a tile, values keep any alternate columns that their type has,
    /// and of the largest halves it matters only whether they are finite.
    bool is_for_pages = false;
};

/// Fills whole granules. A key is taken for zeros if `dead` has a flag for it.
[[nodiscard]] LargestHalves pack_cache(const Attention& in, uint32_t kv_head, uint32_t sequence,
                                       Span keys, const CacheTiles& to,
                                       const uint16_t* dead = nullptr);

} // namespace hexloom::HEXLOOM_ISA
