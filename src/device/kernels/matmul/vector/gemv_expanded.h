#pragma once

// Arm's GEMV for the types of quant/expanded_formats.h, which needs no panel. A codebook is read by
// the scalar units, and that takes about as long as all the rest. So they look up the entries of
// the next columns while the vector units unpack and multiply those of the present ones.

#include "device/kernels/matmul/micro_kernel.h"
#include "device/kernels/matmul/strip.h"
#include "device/kernels/quant/expanded_formats.h"

#ifdef HEXLOOM_NEON
namespace hexloom::HEXLOOM_ISA {

/// The micro-kernel's source for one pass, which takes two vectors of a tile's rows.
template <class Q> struct Expanding {
    static constexpr bool packed = false;
    static constexpr int vectors = 2;
    static constexpr int passes = tile_vectors / vectors;
    static constexpr int runs = span_columns / 16;
    /// Lookups are this many runs ahead, since a vector load must wait for the smaller stores.
    static constexpr int lead = 4;
    /// Whether the vector units first collect the indices. Plain bytes are read where they lie.
    static constexpr bool collects = info(Q::type).entries > 256;
    /// A codebook's levels are taken with their signs, which leaves no offset.
    struct Shape : quant::Format<Q::Shape::type, Q::Shape::largest,
                                 Q::words == 0 ? Q::Shape::zero : 0, false, Q::Shape::sub_block> {
        static constexpr int sub_block_at(int turn) { return turn; }
        HEXLOOM_INLINE static U32 scale(const auto& b, int sub) {
            return Q::scale(TileBlock<Q>{b.tile, b.row}, sub * Shape::sub_block / 16);
        }
    };
    /// Indices, until they are looked up.
    using Entries = U32[runs][vectors][larger(Q::words, 1)];

    /// One row of a tile, as scalars.
    struct Row {
        TileBlock<Q> rows;
        size_t lane;

        [[nodiscard]] HEXLOOM_INLINE uint32_t word(size_t i) const {
            return lane_at(rows.tile + plane_of(Q::type, i) * plane_bytes + rows.row * 4, lane);
        }
    };

    struct Block {
        const Expanding& source;
        size_t vector;

        /// A run's first plane brings a later run's lookup. Larger turns at scalar and at vector
        /// work would not fit a core's window together.
        [[nodiscard]] HEXLOOM_INLINE U32 quants(int plane) const {
            const int run = plane / 4;
            if (plane % 4 == 0 && (run + lead < runs || source.pass + 1 < passes)) {
                source.look_up(run + lead, vector);
            }
            const U32* own = (*source.entries)[run][vector];
            return Q::template planes<Shape::zero>(source.words(vector), run, own).at[plane % 4];
        }
        [[nodiscard]] HEXLOOM_INLINE TileBlock<Shape> scales() const {
            return {source.first_word, vector * lanes};
        }
        [[nodiscard]] HEXLOOM_INLINE I32 factor(int sub) const { return scales().factor(sub); }
        [[nodiscard]] HEXLOOM_INLINE U32 offsets(int pair) const { return scales().offsets(pair); }
        [[nodiscard]] HEXLOOM_INLINE F32 d() const {
            return Q::d(TileBlock<Q>{source.tile, (source.pass * vectors + vector) * lanes});
        }
    };

    const uint8_t* tile;
    const CodebookEntry* codebook;
    Entries* entries;          ///< of this pass, and those after it
    const uint8_t* first_word; ///< of this pass
    size_t pass;

    /// Not for the halves of a tile.
    [[nodiscard]] HEXLOOM_INLINE TileBlock<Q> words(size_t vector) const {
        return {first_word, vector * lanes};
    }
    [[nodiscard]] HEXLOOM_INLINE Block at(size_t /*block*/, size_t vector) const {
        return {*this, vector};
    }

    /// Runs are counted on into the next pass.
    HEXLOOM_INLINE void look_up(size_t run, size_t vector) const {
        if constexpr (Q::words > 0) {
            unrolled<Q::words>([&](int word) HEXLOOM_LAMBDA {
                U32& own = entries[run / runs][run % runs][vector][word];
                translate_lanes(codebook, own, [&](size_t lane) HEXLOOM_LAMBDA {
                    if constexpr (collects) {
                        return lane_at(&own, lane);
                    } else {
                        return Q::indices(Row{words(run / runs * vectors + vector), lane},
                                          run % runs, word);
                    }
                });
            });
        }
    }

    HEXLOOM_INLINE void reached(size_t /*block*/, size_t plane) const {
        constexpr size_t bytes = ceil_div(Tiles<Q>::pitch, passes);
        prefetch_share<bytes, runs * 4>(tile, bytes_in_flight + pass * bytes, plane);
    }

    HEXLOOM_INLINE static void add_span(const Strip& strip, uint32_t span, const uint8_t* tile) {
        Entries entries[passes];
        if constexpr (collects) {
#pragma GCC unroll 1
            for (size_t v = 0; v < tile_vectors; ++v) {
                unrolled_grid<runs, Q::words>([&](int run, int word) HEXLOOM_LAMBDA {
                    entries[v / vectors][run][v % vectors][word] =
                        Q::indices(TileBlock<Q>{tile, v * lanes}, run, word);
                });
            }
        }
        Expanding source{tile, strip.codebook, entries, tile, 0};
        unrolled_grid<lead, vectors>([&](size_t run, size_t v)
                                         HEXLOOM_LAMBDA { source.look_up(run, v); });
        const uint8_t* record = strip.record(0, span);
#pragma GCC unroll 1
        for (; source.pass < passes; ++source.pass) {
            __asm__("" : "+r"(source.entries), "+r"(source.first_word)); // or addresses spill
            MicroKernel<Shape, vectors, 1, Expanding>(source, 0, &record,
                                                      strip.sums + source.pass * vectors * lanes, 0)
                .add_span(1);
            ++source.entries;
            source.first_word += vectors * vector_bytes;
        }
    }
};

} // namespace hexloom::HEXLOOM_ISA
#endif
