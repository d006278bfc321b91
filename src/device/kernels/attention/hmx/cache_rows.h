#pragma once

// Rows of a KV cache that have arrived in the scratchpad, as halves for the matrix unit. Only
// builds with matrix kernels have these.

#include "device/exec/stream.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

uint32_t largest_halfword(U32 halfwords);

/// While d and m are below this, every number of a block is a finite half.
template <class Q> constexpr uint16_t scale_limit = half_power(Q::largest > 31 ? 8 : 10);

/// Whether `CacheRows::to_tiles` has less work with `alternate`, and a head is whole pairs of
/// tiles.
inline bool has_alternate_columns(const Tensor& cache) {
    const Type type = cache.type();
    return (type == Type::Q8_0 || type == Type::Q4_0 || type == Type::IQ4_NL) &&
           cache.shape(0) % (2 * matrix_side) == 0;
}

/// Of two tiles: to alternate columns, or back.
void reorder_columns(Tile& first, Tile& second, bool alternate);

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
    /// the first tile and the odd ones the second.
    [[nodiscard]] float to_tiles(Tile* to, size_t key_pitch, size_t column_pitch,
                                 bool alternate) const;
    /// False if the rows do not suit the loops for that, or a number may be too large for a half.
    [[nodiscard]] bool to_alternate_tiles(Tile* to, size_t key_pitch, size_t column_pitch) const;
};

} // namespace hexloom::HEXLOOM_ISA
