#include "device/kernels/matmul/span.h"
#include "device/kernels/matmul/strip.h"
#include "device/kernels/products.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Two vectors of rows share each broadcast activation, and on AVX2 they are one cache line.
constexpr int block_vectors = smaller(tile_vectors, 2);
constexpr int passes = tile_vectors / block_vectors;
/// How far ahead of a matrix-vector product its weights are prefetched.
constexpr size_t prefetch_distance = 2048;

/// Tiles a span of plain rows; rows that are missing become zeros.
const uint8_t* retile(Type type, const Piece& rows, uint8_t* tiles) {
    const TypeInfo& format = info(type);
    const size_t blocks = rows.row_bytes / format.bytes;
    const size_t pitch = streamed_pitch(tile_bytes(type));
    if (rows.rows < tile_rows) {
        __builtin_memset(tiles, 0, blocks * pitch);
    }
    for (size_t row = 0; row < rows.rows; ++row) {
        for (size_t block = 0; block < blocks; ++block) {
            put_block(format, rows.data + row * rows.stride + block * format.bytes, row,
                      tiles + block * pitch);
        }
    }
    return tiles;
}

template <class Q> void one_token(const Strip& strip, uint32_t span, Tiles<Q> tiles) {
    constexpr size_t span_bytes = size_t{tile_bytes(Q::type)} * (span_columns / Q::block);
    constexpr size_t share = span_bytes / 8 / passes;
    const uint32_t blocks = strip.columns_of(span) / Q::block;
    const size_t pass_bytes = size_t{blocks} * tile_bytes(Q::type) / passes;
    const uint8_t* record = strip.record(0, span);
#pragma GCC unroll 1
    for (size_t pass = 0; pass < passes; ++pass) {
        const auto progress = [&](size_t group) HEXLOOM_LAMBDA {
            prefetch(tiles.data, span_bytes + prefetch_distance + pass * pass_bytes + group * share,
                     share);
        };
        SpanProduct<Q, block_vectors, 1, Tiles<Q>, decltype(progress)>(tiles, pass * block_vectors,
                                                                       &record, progress)
            .add_to(strip.sums, 0, blocks);
    }
}

template <class Q>
void many_tokens(const Strip& strip, uint32_t span, Tiles<Q> tiles, Panel& panel) {
    const uint32_t blocks = strip.columns_of(span) / Q::block;
    unpack(tiles, blocks, panel);
    // The next span arrives bit by bit, while this one is multiplied.
    const size_t span_bytes = size_t{blocks} * tile_bytes(Q::type);
    const size_t share = align_up(ceil_div(span_bytes, strip.tokens), cache_line);
    const auto block = [&]<int Tokens>(Constant<Tokens>, uint32_t first) HEXLOOM_LAMBDA {
        const uint8_t* records[Tokens];
        unrolled<Tokens>([&](uint32_t t)
                             HEXLOOM_LAMBDA { records[t] = strip.record(first + t, span); });
        if (first * share < span_bytes) {
            prefetch(tiles.data, span_bytes + first * share, Tokens * share);
        }
        const auto progress = [](size_t) HEXLOOM_LAMBDA {};
#pragma GCC unroll 1
        for (size_t pass = 0; pass < passes; ++pass) {
            SpanProduct<Q, block_vectors, Tokens, Unpacked<Q>, decltype(progress)>(
                {&panel}, pass * block_vectors, records, progress)
                .add_to(strip.sums + first * strip.sums_stride, strip.sums_stride, blocks);
        }
    };
    in_blocks<4, 1>(strip.tokens, block);
}

template <class Q>
void multiply_span(const Strip& strip, uint32_t span, const uint8_t* tiles, Panel* panel) {
    if (strip.tokens == 1) {
        one_token(strip, span, Tiles<Q>{tiles});
    } else {
        many_tokens(strip, span, Tiles<Q>{tiles}, *panel);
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
