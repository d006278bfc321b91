// The matmul of quantised weights on AMX: its tiles' shapes, and each type's way to the pipeline.

#include "device/kernels/matmul/amx/pipeline.h"
#include "device/kernels/matmul/expand.h"
#include "device/kernels/matmul/vector/spans.h"
#include "device/kernels/quant/expanded_formats.h"
#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {

bool TokenTiles::take_more() {
    first_ = end_;
    for (size_t tiles = 0, copies = 0;
         end_ < strip_.tokens && tiles < most_tiles && copies < most_copies; ++tiles) {
        const uint32_t count = smaller(amx_tokens, strip_.tokens - end_);
        const uint32_t* offsets = strip_.token_offsets + end_;
        static_assert(amx_tokens == lanes);
        if (count == amx_tokens &&
            !any_lane(read_as<U32>(offsets) != lane_numbers<U32>() * record_bytes + offsets[0])) {
            tiles_[tiles] = strip_.record(end_, span_);
        } else {
            for (uint32_t t = 0; t < count; ++t) {
                __builtin_memcpy(copies_[copies][t], strip_.record(end_ + t, span_), record_bytes);
            }
            tiles_[tiles] = copies_[copies++][0];
        }
        end_ += count;
    }
    return first_ < end_;
}

namespace {

/// Shapes the tiles for an op, for as long as it lives. The thread may be the host program's, and
/// ggml's CPU backend sets its own shapes only once, so they are put back.
class AmxShapes {
public:
    template <class Products> explicit AmxShapes(Products /*kind*/) {
        AmxConfig config{.palette = 1};
        for (int tile = 0; tile < 8; ++tile) {
            const bool weights = tile >= Products::first_weight_tile;
            const bool tokens = !weights && tile >= Products::first_token_tile;
            config.rows[tile] = weights ? Products::depth / 4 : amx_tokens;
            config.row_bytes[tile] = tokens ? Products::depth : sizeof(I32);
        }
        Amx::store_config(&earlier_);
        Amx::load_config(&config);
    }
    AmxShapes(const AmxShapes&) = delete;
    AmxShapes& operator=(const AmxShapes&) = delete;
    ~AmxShapes() { Amx::load_config(&earlier_); }

private:
    AmxConfig earlier_;
};

/// Formats whose sums are finished alike share a pipeline.
template <class Q>
using GroupShape =
    quant::Format<Q::block == 32 ? Type::Q4_0 : Q::type, 255, Q::zero, Q::has_minimum>;

template <class Shape>
void multiply_tokens(const Strip& strip, TokenTiles& tokens, const Panel& panel, auto products,
                     Ahead ahead, size_t bytes) {
    run_pipeline<Shape>(strip, tokens, panel, products, ahead, bytes);
    while (tokens.take_more()) {
        run_pipeline<Shape>(strip, tokens, panel, products, ahead, 0);
    }
}

/// For blocks of 256, as they lie in tiles or in an expanded panel. Expanding prefetches for
/// itself.
template <class Q, class Source>
void multiply_digits(const Strip& strip, uint32_t span, Source source, const uint8_t* tiles,
                     Panel& panel) {
    using A = Arithmetic<Q>;
    // Half of a span's worth is prefetched while it is split, and half while it is multiplied.
    constexpr size_t half = Source::packed ? 0 : tile_bytes(Q::type) / 2;
    TokenTiles tokens(strip, span);
    Digits digits;
#pragma GCC unroll 1
    for (size_t v = 0; v < tile_vectors; ++v) {
        const auto rows = source.at(0, v);
        split_into_digits<Q>(rows, v, digits, [&](size_t turn) HEXLOOM_LAMBDA {
            constexpr size_t bytes = half / tile_vectors;
            prefetch_share<bytes, A::sub_blocks>(tiles, bytes_in_flight + v * bytes, turn);
        });
        panel.d[0][v] = rows.d();
        if constexpr (Q::has_minimum) {
            panel.m[0][v] = rows.m();
            unrolled<A::sub_blocks / 2>(
                [&](int pair) HEXLOOM_LAMBDA { panel.offsets[pair][v] = rows.offsets(pair); });
        }
    }
    multiply_tokens<DigitShape<Q>>(strip, tokens, panel, DigitProducts<!Q::has_minimum>{&digits},
                                   {tiles, bytes_in_flight + half}, half);
}

template <class Q>
void multiply_span(const Strip& strip, uint32_t span, const uint8_t* tiles, Panel& panel) {
    if constexpr (Q::super) {
        multiply_digits<Q>(strip, span, Tiles<Q>{tiles}, tiles, panel);
    } else {
        constexpr uint32_t blocks = span_columns / Q::block;
        TokenTiles tokens(strip, span);
        pack_panel(Tiles<Q>{tiles}, blocks, panel);
        constexpr size_t fetched = blocks * Packed<Q>::packing_bytes;
        multiply_tokens<GroupShape<Q>>(strip, tokens, panel, GroupProducts{&panel},
                                       {tiles, bytes_in_flight + fetched},
                                       blocks * Tiles<Q>::pitch - fetched);
    }
}

template <class Shape>
void multiply_expanded_span(const Strip& strip, uint32_t span, const uint8_t* tiles, Panel& panel) {
    multiply_digits<Shape>(strip, span, Packed<Shape>{&panel, nullptr, 0}, tiles, panel);
}

void multiply_on_amx(const Call& call, const MatMulParams& params, const Strip& strip) {
    void (*multiply)(const Strip&, uint32_t, const uint8_t*, Panel&) = nullptr;
    quant::All::with(strip.type, [&]<class Q>(Q) HEXLOOM_LAMBDA { multiply = multiply_span<Q>; });
    quant::Expanded::with(strip.type, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        if constexpr (Q::Shape::super) {
            multiply = multiply_expanded_span<typename Q::Shape>;
        }
    });
    // Each expert has its own number of tokens.
    if (strip.tokens < fewest_amx_tokens || strip.interleaved > 1 || multiply == nullptr) {
        multiply_blocks(call, params, strip);
        return;
    }
    // The vector units take a short last span, and up to two tokens that would be a tile alone.
    Strip most = strip;
    most.columns -= strip.columns % span_columns;
    most.tokens -= strip.tokens % amx_tokens <= 2 ? strip.tokens % amx_tokens : 0;
    Expand* const expand = expansion_of(strip.type);
    each_span(call, params, most, [&](uint32_t span, const uint8_t* tiles, Panel& panel) {
        if (expand != nullptr) {
            expand(tiles, span_columns, strip.codebook, panel);
        }
        multiply(most, span, tiles, panel);
    });
    if (most.columns < strip.columns) {
        Strip rest = most;
        rest.weights = strip.span_at(most.spans()).data;
        rest.columns = strip.columns - most.columns;
        rest.activations += size_t{most.spans()} * strip.span_stride;
        multiply_blocks(call, params, rest);
    }
    if (most.tokens < strip.tokens) {
        Strip rest = strip;
        rest.token_offsets += most.tokens;
        rest.tokens -= most.tokens;
        rest.sums += most.tokens * strip.sums_stride;
        multiply_blocks(call, params, rest);
    }
}

} // namespace

template <> void kernel<MatmulAmxKernel>(Call& call) {
    const bool super = call.params<MatMulParams>().format == ActivationFormat::SuperBlocks;
    const AmxShapes shapes = super ? AmxShapes(DigitProducts<true>{}) : AmxShapes(GroupProducts{});
    run_strips(call, multiply_on_amx);
}

} // namespace hexloom::HEXLOOM_ISA
