#pragma once

// From a tile of the matrix unit's results to F32 sums.

#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// Sums in rows of `width` vectors, and the factors of their tokens and columns.
struct Drain {
    F32* sums;
    size_t width;
    const U32* token_factors;
    U32 column_factors;

    template <bool Adds>
    HEXLOOM_INLINE void result(TileFormat format, const Tile* tile, size_t plane_tiles) const {
        if (format == TileFormat::Bytes) {
            integers<TileFormat::Bytes, Adds>(tile, plane_tiles);
        } else if (format == TileFormat::SplitIntegers) {
            integers<TileFormat::SplitIntegers, Adds>(tile, plane_tiles);
        } else {
            halves<Adds>(tile);
        }
        if (has_exact_sums(format)) {
            halves<true>(tile + plane_tiles);
        }
    }

    template <bool Adds> __attribute__((noinline)) void halves(const Tile* tile) const {
        constexpr int group = 4;
        const size_t pitch = width;
        const F32 columns = from_bits(column_factors);
        const U32* factors = token_factors;
        const U32* from = vectors_of(tile);
        F32* to = sums;
#pragma GCC unroll 1
        for (size_t first = 0; first < vectors_per_tile; first += group) {
            FloatPair rows[group];
            const F32* old = to;
            unrolled<group>([&](size_t i) HEXLOOM_LAMBDA {
                rows[i] =
                    rescaled<Adds>(*from++, columns, {from_bits(factors[0]), from_bits(factors[1])},
                                   Adds ? FloatPair{old[0], old[pitch]} : FloatPair{0.0F, 0.0F});
                factors += 2;
                old += 2 * pitch;
            });
            unrolled<group>([&](size_t i) HEXLOOM_LAMBDA {
                to[0] = rows[i].even;
                to[pitch] = rows[i].odd;
                to += 2 * pitch;
            });
        }
    }

    template <TileFormat Format, bool Adds>
    __attribute__((noinline)) void integers(const Tile* tile, size_t plane_tiles) const {
        const Drain at = *this;
#pragma GCC unroll 1
        for (size_t i = 0; i < vectors_per_tile; ++i) {
            const FourSums whole = join_integers<Format>(tile, plane_tiles, i);
            F32* to = at.sums + 4 * i * at.width;
            store_group<4>(to, at.width, [&](size_t r) HEXLOOM_LAMBDA {
                const F32 sum = to_float(whole.rows[r]);
                const F32 factor =
                    from_bits(at.column_factors) * from_bits(at.token_factors[4 * i + r]);
                return Adds ? fma(sum, factor, to[r * at.width]) : sum * factor;
            });
        }
    }
};

} // namespace hexloom::HEXLOOM_ISA
