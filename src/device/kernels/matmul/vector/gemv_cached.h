#pragma once

// The GEMV of a core with caches, where the time goes in reading the weights. Such a core reads
// two streams at once faster than one or four, so strips are interleaved: each in turn does 32
// columns. A scratchpad has its DMA engine instead.

#include "device/kernels/matmul/micro_kernel.h"
#include "device/kernels/matmul/strip.h"

namespace hexloom::HEXLOOM_ISA {

template <class Q> void gemv_cached(const Strip& strip, uint32_t span, const uint8_t* tiles) {
    using Product = MicroKernel<Q, tile_vectors, 1, Tiles<Q>>;
    constexpr size_t pitch = Tiles<Q>::pitch;
    const size_t length = tile_rows * strip.row_stride;
    const size_t remaining = length - size_t{span} * (span_columns / Q::block) * pitch;
    const size_t distance = bytes_in_flight / strip.interleaved;

    struct Track {
        const uint8_t* tiles;
        const uint8_t* record;
        float* sums;
        typename Product::Integers whole;
    };
    Track all[max_interleaved * vector_tokens];
    Track* end = all;
    for (size_t i = 0; i < strip.interleaved; ++i) {
        for (uint32_t token = 0; token < strip.tokens; ++token, ++end) {
            end->tiles = tiles + i * length;
            end->record = strip.record(token, span);
            end->sums = strip.sums + token * strip.sums_stride + i * tile_rows;
        }
    }
    // One turn, after `done` bytes of the span. At its end, each stream goes on in the next strips.
    const auto turn = [&](size_t done, const auto& step) HEXLOOM_LAMBDA {
        const size_t skip = done + distance >= remaining ? (strip.interleaved - 1) * length : 0;
#pragma GCC unroll 1
        for (Track* track = all; track != end; ++track) {
            const uint8_t* record = track->record;
            step(Product({track->tiles, distance + skip}, 0, &record, track->sums, 0),
                 track->whole);
        }
    };
    if constexpr (Q::super) {
        constexpr int subs = 32 / Q::sub_block;
        unrolled<8>([&](int eighth) HEXLOOM_LAMBDA {
            turn(eighth * pitch / 8, [&](const Product& product, auto& saved) HEXLOOM_LAMBDA {
                typename Product::Integers whole;
                unrolled<tile_vectors>(
                    [&](int v) HEXLOOM_LAMBDA { whole[0][v] = eighth == 0 ? I32{} : saved[0][v]; });
                unrolled<subs>([&](int sub) HEXLOOM_LAMBDA {
                    product.add_sub_block(eighth * subs + sub, whole);
                });
                if (eighth == 7) {
                    product.finish_super_block(whole);
                } else {
                    unrolled<tile_vectors>([&](int v)
                                               HEXLOOM_LAMBDA { saved[0][v] = whole[0][v]; });
                }
            });
        });
    } else {
        // Where totals stay in memory anyway, a turn's own instructions count for more.
        constexpr uint32_t some = Arithmetic<Q>::whole_sub_blocks ? 2 : 1;
        const uint32_t blocks = strip.columns_of(span) / Q::block;
        for (uint32_t block = 0; block < blocks; block += some) {
            turn(block * pitch, [&](const Product& product, auto&) HEXLOOM_LAMBDA {
                product.add_blocks(block, some == 1 ? block + 1 : smaller(block + some, blocks));
            });
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
