#pragma once

// Rows of a KV cache that have arrived in the scratchpad, as halves for the matrix unit. Only
// builds with matrix kernels have these.

#include "device/exec/stream.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

uint32_t largest_halfword(U32 halfwords);

/// A piece has room for its rows to be rounded up to a whole tile.
struct CacheRows {
    Type type; ///< F16, or one for which `is_cache_block`
    Piece piece;
    uint32_t columns;

    void clear(uint32_t row) const;
    /// Clears the rows that fill the last tile. The functions below read those too.
    void pad() const;

    /// Of a quantised type, into rows that are `pitch` vectors apart. False if a number may be too
    /// large for a half.
    [[nodiscard]] bool to_halves(U32* to, size_t pitch) const;

    /// The tile of rows 32k onwards and columns 32c onwards goes to to[k * key_pitch + c *
    /// column_pitch]. Returns what the tiles must be multiplied by, which is 1 unless a quantised
    /// number may be too large for a half. With `alternate`, of each 64 columns the even ones are
    /// the first tile and the odd ones the second, which for Q8_0 is less work.
    [[nodiscard]] float to_tiles(Tile* to, size_t key_pitch, size_t column_pitch,
                                 bool alternate) const;
};

} // namespace hexloom::HEXLOOM_ISA
