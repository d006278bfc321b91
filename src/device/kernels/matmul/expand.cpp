// A tile with a codebook takes three passes: its indices are collected, all of them are looked up
// at once, and the entries are unpacked with their signs. The NPU has its pipeline for that.

#include "device/kernels/matmul/expand.h"

#include "device/kernels/quant/expanded_formats.h"
#ifdef HEXLOOM_SCRATCHPAD
#include "device/kernels/quant/codebook_pipeline.h"
#endif

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr int span_runs = span_columns / 16;

template <class Q> HEXLOOM_INLINE void store_scales(const TileBlock<Q>& b, size_t v, Panel& panel) {
    using Shape = typename Q::Shape;
    using Dot = Isa::Dot<Shape::largest>;
    constexpr int runs = Shape::sub_block / 16;
    unrolled<span_runs / runs / 2>([&](int pair) HEXLOOM_LAMBDA {
        const U32 first = Q::scale(b, 2 * pair * runs);
        const U32 second = Q::scale(b, (2 * pair + 1) * runs);
        panel.factors[2 * pair][v] = Dot::factor(bits_as<I32>(first));
        panel.factors[2 * pair + 1][v] = Dot::factor(bits_as<I32>(second));
        // Both halves negated at once: the low one is never zero, so it always borrows.
        panel.offsets[pair][v] = 0x10000U - (first | second << 16) * uint32_t{Shape::zero};
    });
    panel.d[0][v] = Q::d(b);
}

template <class Q>
void expand(const uint8_t* tiles, uint32_t columns, const CodebookEntry* codebook,
            Panel& __restrict panel) {
    constexpr size_t pitch = streamed_pitch(tile_bytes(Q::type));
    constexpr size_t block = info(Q::type).block;
    constexpr int runs = block / 16;
    constexpr int words = larger(Q::words, 1);
    constexpr size_t lines = ceil_div(pitch, cache_line);
    for (size_t at = 0; at < columns / block; ++at) {
        const uint8_t* tile = aligned_in_scratchpad(tiles + at * pitch);
        U32 entries[tile_vectors][runs][words];
        if constexpr (Q::words > 0) {
#pragma GCC unroll 1
            for (size_t v = 0; v < tile_vectors; ++v) {
                unrolled_grid<runs, words>([&](int run, int word) HEXLOOM_LAMBDA {
                    entries[v][run][word] = Q::indices(TileBlock<Q>{tile, v * lanes}, run, word);
                });
            }
            translate<info(Q::type).entries>(codebook, &entries[0][0][0],
                                             sizeof entries / sizeof(U32));
        }
#pragma GCC unroll 1
        for (size_t v = 0; v < tile_vectors; ++v) {
            const TileBlock<Q> b{tile, v * lanes};
            unrolled<runs>([&](int run) HEXLOOM_LAMBDA {
                constexpr size_t share = ceil_div(lines, tile_vectors);
                const size_t first = run * share / runs;
                prefetch(tile, bytes_in_flight + (v * share + first) * cache_line,
                         ((run + 1) * share / runs - first) * cache_line);
                const quant::Planes<U32> planes = Q::planes(b, run, entries[v][run]);
                unrolled<4>([&](int i) HEXLOOM_LAMBDA {
                    panel.quants[(at * runs + run) * 4 + i][v] = planes.at[i];
                });
                if constexpr (!Q::Shape::super) {
                    panel.factors[at * runs + run][v] = bits_as<I32>(bits(Q::step(b, run)));
                }
            });
            if constexpr (Q::Shape::super) {
                store_scales(b, v, panel);
            }
        }
    }
}

#ifdef HEXLOOM_SCRATCHPAD
template <class Q>
void expand_coded(const uint8_t* tiles, uint32_t /*columns*/, const CodebookEntry* codebook,
                  Panel& __restrict panel) {
    U32 room[CodebookTables(Q::type).vectors];
    const uint8_t* tile = aligned_in_scratchpad(tiles);
    quant::PlaneWriter<0> user(panel.quants[0]);
    quant::CodebookPipeline<Q>(quant::stage_tables(Q::type, codebook, room), tile)
        .run_tile(tile, user);
    store_scales(TileBlock<Q>{tile, 0}, 0, panel);
}
#endif

} // namespace

Expand* expansion_of(Type type) {
    Expand* found = nullptr;
    quant::Expanded::with(type, [&]<class Q>(Q) HEXLOOM_LAMBDA {
#ifdef HEXLOOM_SCRATCHPAD
        if constexpr (Q::words > 0) {
            found = expand_coded<Q>;
        } else {
            found = expand<Q>;
        }
#else
        found = expand<Q>;
#endif
    });
    return found;
}

} // namespace hexloom::HEXLOOM_ISA
