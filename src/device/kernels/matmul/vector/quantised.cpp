#include "device/kernels/matmul/amx/panel.h"
#include "device/kernels/matmul/retile.h"
#include "device/kernels/matmul/vector/gemv_cached.h"
#include "device/kernels/products/vector/products.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

template <class Q> void gemm_span(const Strip& strip, uint32_t span, Tiles<Q> tiles, Panel& panel) {
    const uint32_t blocks = strip.columns_of(span) / Q::block;
    pack_panel(tiles, blocks, panel);
    // The first products prefetch the next span, and the others the activations that follow theirs.
    const size_t span_bytes = size_t{blocks} * tile_bytes(Q::type);
    size_t fetched = 0;
    uint32_t done = 0;
    if constexpr (has_amx_kernels) {
        if (strip.on_amx) {
            prefetch(tiles.data, span_bytes, span_bytes);
            fetched = span_bytes;
            done = multiply_on_amx<Q>(strip, span, panel);
        }
    }
    const auto block = [&]<int Tokens>(Constant<Tokens>, uint32_t first) HEXLOOM_LAMBDA {
        const uint8_t* records[Tokens];
        unrolled<Tokens>([&](uint32_t t)
                             HEXLOOM_LAMBDA { records[t] = strip.record(first + t, span); });
#pragma GCC unroll 1
        for (size_t pass = 0; pass < Arithmetic<Q>::passes; ++pass) {
            const bool weights = fetched < span_bytes;
            const Packed<Q> source{&panel, weights ? tiles.data : records[0],
                                   weights ? span_bytes + fetched : Tokens * record_bytes};
            fetched += Packed<Q>::prefetched_bytes(blocks);
            MicroKernel<Q, Arithmetic<Q>::pass_vectors, Tokens, Packed<Q>>(
                source, pass * Arithmetic<Q>::pass_vectors, records,
                strip.sums + first * strip.sums_stride, strip.sums_stride)
                .add_span(blocks);
        }
    };
    in_blocks<4, 1>(strip.tokens, block, done);
}

/// For what kernels/gemv does not take, such as weights that are not tiled.
template <class Q>
void gemv_span(const uint8_t* tiles, uint32_t blocks, const uint8_t* record, float* sums) {
    MicroKernel<Q, tile_vectors, 1, Tiles<Q>>({tiles}, 0, &record, sums, 0).add_span(blocks);
}

template <class Q>
void multiply_span(const Strip& strip, uint32_t span, const uint8_t* tiles, Panel* panel) {
    if (strip.tokens > vector_tokens) {
        gemm_span(strip, span, Tiles<Q>{tiles}, *panel);
    } else if constexpr (has_hexagon_loops) {
        gemv_span<Q>(tiles, strip.columns_of(span) / Q::block, strip.record(0, span), strip.sums);
    } else {
        gemv_cached<Q>(strip, span, tiles);
    }
}

} // namespace

void multiply_quantised(const Call& call, const MatMulParams& params, const Strip& strip) {
    void (*multiply)(const Strip&, uint32_t, const uint8_t*, Panel*) = nullptr;
    quant::All::with(strip.type, [&]<class Q>(Q) HEXLOOM_LAMBDA { multiply = multiply_span<Q>; });
    stream(
        call, params.stream, strip.spans(),
        [&](uint32_t span) HEXLOOM_LAMBDA { return strip.span_at(span); },
        [&](uint32_t span, const Piece& piece) HEXLOOM_LAMBDA {
            const uint8_t* tiles =
                strip.tiled ? piece.data
                            : retile(strip.type, piece, call.scratch<uint8_t>(params.retiled));
            multiply(strip, span, tiles, call.scratch<Panel>(params.panel));
        });
}

} // namespace hexloom::HEXLOOM_ISA
