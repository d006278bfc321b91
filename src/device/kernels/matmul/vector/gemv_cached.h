#pragma once

// The GEMV of a core with caches, where the time goes in reading the weights. Many such cores read
// two streams at once faster than one. For them two strips take turns, a span at a time, and the
// product of either prefetches for both. A scratchpad has its DMA engine instead.

#include "device/kernels/matmul/micro_kernel.h"
#include "device/kernels/matmul/strip.h"

namespace hexloom::HEXLOOM_ISA {

/// Tiles whose product prefetches. It takes `Passes` passes over a span, each with some of the
/// rows. The streams take turns, and a turn fetches as much as 32 columns hold.
template <class Q, int Passes> struct Prefetching : Tiles<Q> {
    static constexpr size_t turn_bytes = Tiles<Q>::pitch * 32 / Q::block;
    const uint8_t* first; ///< the first of the strips
    size_t next;          ///< what its first turn fetches
    size_t other;         ///< from there to the second turn
    size_t step;          ///< from a turn to the next but one
    size_t skip; ///< with two streams, the length of a strip: each goes on in the next but one

    HEXLOOM_INLINE void reached(size_t block, size_t plane) const {
        constexpr size_t planes = size_t{8} * Passes;
        const size_t turn = block * (Q::block / 32) + plane / planes;
        const size_t own = next + turn / 2 * step;
        uintptr_t at =
            reinterpret_cast<uintptr_t>(first) + own + (own >= skip ? skip : 0) + turn % 2 * other;
#ifdef __aarch64__
        __asm__("" : "+r"(at)); // or each line's address takes an addition of its own
#endif
        prefetch_share<turn_bytes, planes>(nullptr, at, plane % planes);
    }
};

template <class Q> void gemv_cached(const Strip& strip, uint32_t span, const uint8_t* tiles) {
    // A block of 256 is written out. With more to decode than nibbles, four vectors of that
    // overflow AVX2's registers and its cache of decoded instructions: Q6_K was 1.7 times as slow
    // on Zen 5.
    constexpr bool heavy = Q::super && (Q::largest > 15 || Q::sub_block < 32);
    constexpr int vectors = heavy && tile_vectors == 4 ? 1 : tile_vectors;
    constexpr int passes = tile_vectors / vectors;
    using Source = Prefetching<Q, passes>;
    const uint32_t blocks = strip.columns_of(span) / Q::block;
    const size_t length = tile_rows * strip.row_stride;
    const size_t before = size_t{span} * (span_columns / Q::block) * Source::pitch;
    const bool two = strip.interleaved == 2;
    const size_t share = blocks * Source::pitch / passes / (two ? 2 : 1);
    const uint8_t* record = strip.record(0, span);
    Source source{{tiles},
                  tiles - (two ? before : 0),
                  two ? before + bytes_in_flight / 2 : bytes_in_flight,
                  two ? length : Source::turn_bytes,
                  (two ? 1 : 2) * Source::turn_bytes,
                  two ? length : 0};
#pragma GCC unroll 1
    for (size_t i = 0; i < strip.interleaved; ++i, source.data += length) {
#pragma GCC unroll 1
        for (size_t pass = 0; pass < passes; ++pass, source.next += share) {
            MicroKernel<Q, vectors, 1, Source>(source, pass * vectors, &record,
                                               strip.sums + i * tile_rows, 0)
                .add_span(blocks);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
