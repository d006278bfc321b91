#include "device/kernels/matmul/vector/gemv_cached.h"
#include "device/kernels/matmul/vector/spans.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

template <class Q> void gemm_span(const Strip& strip, uint32_t span, Tiles<Q> tiles, Panel& panel) {
    const uint32_t blocks = strip.columns_of(span) / Q::block;
    pack_panel(tiles, blocks, panel);
    // The first products prefetch weights, and the others the activations that follow theirs.
    const size_t span_bytes = size_t{blocks} * tile_bytes(Q::type);
    size_t fetched = blocks * Packed<Q>::packing_bytes;
    constexpr int vectors = Arithmetic<Q>::pass_vectors;
    const auto product = [&]<int Tokens>(Constant<Tokens>, const uint8_t* const* records,
                                         size_t vector, float* sums) HEXLOOM_LAMBDA {
        const bool weights = fetched < span_bytes;
        const Packed<Q> source{&panel, weights ? tiles.data : records[0],
                               weights ? bytes_in_flight + fetched : Tokens * record_bytes, tiles};
        fetched += blocks * Packed<Q>::pass_bytes;
        MicroKernel<Q, vectors, Tokens, Packed<Q>>(source, vector, records, sums, strip.sums_stride)
            .add_span(blocks);
    };
    over_panel<vectors>(strip, span, product);
}

template <class Q>
void multiply_span(const Strip& strip, uint32_t span, const uint8_t* tiles, Panel& panel) {
    if (strip.tokens > 1) {
        gemm_span(strip, span, Tiles<Q>{tiles}, panel);
    } else if constexpr (has_hexagon_loops) { // for what hvx_gemv does not take, such as plain rows
        const uint8_t* record = strip.record(0, span);
        MicroKernel<Q, tile_vectors, 1, Tiles<Q>>({tiles}, 0, &record, strip.sums, 0)
            .add_span(strip.columns_of(span) / Q::block);
    } else {
        gemv_cached<Q>(strip, span, tiles);
    }
}

} // namespace

void multiply_quantised(const Call& call, const MatMulParams& params, const Strip& strip) {
    void (*multiply)(const Strip&, uint32_t, const uint8_t*, Panel&) = nullptr;
    quant::All::with(strip.type, [&]<class Q>(Q) HEXLOOM_LAMBDA { multiply = multiply_span<Q>; });
    each_span(call, params, strip, [&](uint32_t span, const uint8_t* tiles, Panel& panel) {
        multiply(strip, span, tiles, panel);
    });
}

} // namespace hexloom::HEXLOOM_ISA
