#pragma once

#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// From there an instruction's offset, -8 to 7, reaches each of a tile's vectors.
HEXLOOM_INLINE U32* middle_of(Tile* tile) {
    U32* middle = vectors_of(tile) + vectors_per_tile / 2;
#ifdef __HVX__
    __asm__("" : "+r"(middle));
#endif
    return middle;
}

/// Makes tiles, `pitch` apart, of 32 neighbouring rows that have `vectors` vectors of 16-bit
/// numbers each. Calls see(i, vector) for the i-th vector of each tile.
template <class See>
HEXLOOM_INLINE void interleave_rows(const U32* __restrict rows, size_t vectors, Tile* __restrict to,
                                    size_t pitch, const See& see) {
#pragma GCC unroll 1
    for (size_t vector = 0; vector < vectors; ++vector, to += 2 * pitch) {
        const U32* from = rows + vector;
        U32* first = middle_of(to);
        U32* second = middle_of(to + pitch);
        // Loads run ahead of stores, so that a packet can hold one of each.
        constexpr size_t ahead = 4;
        U32 loaded[matrix_side];
        const auto fetch = [&](size_t row) HEXLOOM_LAMBDA {
            if (row < matrix_side) {
                loaded[row] = *from;
                from += vectors;
            }
        };
        unrolled<ahead>(fetch);
        unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA {
            const VectorPair both = interleave_halves(loaded[2 * i], loaded[2 * i + 1]);
            see(i, both.first);
            see(i, both.second);
            fetch(2 * i + ahead);
            first[i - 8] = both.first;
            fetch(2 * i + ahead + 1);
            second[i - 8] = both.second;
        });
    }
}

__attribute__((noinline)) inline void interleave_rows(const U32* rows, size_t vectors, Tile* to,
                                                      size_t pitch) {
    interleave_rows(rows, vectors, to, pitch, [](int, U32) HEXLOOM_LAMBDA {});
}

} // namespace hexloom::HEXLOOM_ISA
