#pragma once

// The loops that all matmuls of quantised weights share.

#include "device/kernels/matmul/micro_kernel.h"
#include "device/kernels/matmul/retile.h"
#include "device/kernels/matmul/strip.h"

namespace hexloom::HEXLOOM_ISA {

/// Calls use(span, its tiles, a panel to fill) along a strip. Plain rows are tiled on the way.
template <class Use>
HEXLOOM_INLINE void each_span(const Call& call, const MatMulParams& params, const Strip& strip,
                              const Use& use) {
    stream(
        call, params.stream, strip.spans(),
        [&](uint32_t span) HEXLOOM_LAMBDA { return strip.span_at(span); },
        [&](uint32_t span, const Piece& piece) HEXLOOM_LAMBDA {
            const uint8_t* tiles =
                strip.tiled ? piece.data
                            : retile(strip.type, piece, call.scratch<uint8_t>(params.retiled));
            use(span, tiles, *call.scratch<Panel>(params.panel));
        });
}

/// Calls product(records, first vector of rows, sums) for each register block of tokens and rows.
template <int Vectors = panel_pass_vectors, class Product>
HEXLOOM_INLINE void over_panel(const Strip& strip, uint32_t span, const Product& product) {
    const auto block = [&]<int Tokens>(Constant<Tokens> tokens, uint32_t first) HEXLOOM_LAMBDA {
        const uint8_t* records[Tokens];
        unrolled<Tokens>([&](uint32_t t)
                             HEXLOOM_LAMBDA { records[t] = strip.record(first + t, span); });
#pragma GCC unroll 1
        for (size_t pass = 0; pass < tile_vectors / Vectors; ++pass) {
            product(tokens, records, pass * Vectors, strip.sums + first * strip.sums_stride);
        }
    };
    if constexpr (has_hexagon_loops) { // where few tokens have a kernel of their own
        in_blocks<4, 1>(strip.tokens, block);
    } else {
        in_blocks<4, 2, 1>(strip.tokens, block);
    }
}

} // namespace hexloom::HEXLOOM_ISA
