// Float weights stay as they are. A GEMV reads their rows once, in order, into dot products. A GEMM
// packs each span into a panel, transposed as a tile would have been. Both add a span at a time, in
// the order of ordered_dots.h.

#include "device/kernels/matmul/strip.h"
#include "device/kernels/products/vector/ordered_dots.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

const float* activations(const Strip& strip, uint32_t token, size_t column) {
    return reinterpret_cast<const float*>(strip.record(token, 0)) + column;
}

/// One row of a streamed piece, as F32.
void expand_row(const Strip& strip, const Piece& piece, uint32_t row, uint32_t columns, float* to) {
    if (strip.tiled) {
        dequantise_tiled(strip.type, piece.data, piece.stride, row, columns, to, strip.codebook);
    } else {
        to_floats(strip.type, piece.data + row * piece.stride, info(strip.type).bytes, columns, to,
                  strip.codebook);
    }
}

void multiply_panel(const Strip& strip, uint32_t span, uint32_t top, const float* panel) {
    const auto place = [&](size_t token, size_t v) HEXLOOM_LAMBDA {
        return strip.sums + token * strip.sums_stride + top + v * lanes;
    };
    ordered_outer_products<true>(
        strip.tokens, strip.columns_of(span),
        [&](uint32_t token)
            HEXLOOM_LAMBDA { return activations(strip, token, size_t{span} * span_columns); },
        panel, place);
}

void float_gemm(const Call& call, const MatMulParams& params, const Strip& strip) {
    auto* panel = call.scratch(params.panel);
    const bool quantised = info(strip.type).quantised();
    const auto use = [&](uint32_t span, const Piece& piece) {
        const uint32_t columns = strip.columns_of(span);
        for (uint32_t top = 0; top < strip.rows; top += panel_width) {
            const uint8_t* rows[panel_width];
            const uint32_t count = smaller(panel_width, strip.rows - top);
            for (uint32_t i = 0; i < count; ++i) {
                if (!quantised) {
                    rows[i] = piece.data + (top + i) * piece.stride;
                    prefetch(rows[i], piece.row_bytes, piece.row_bytes);
                } else {
                    float* expanded = call.scratch(params.retiled) + size_t{i} * span_columns;
                    expand_row(strip, piece, top + i, columns, expanded);
                    rows[i] = reinterpret_cast<const uint8_t*>(expanded);
                }
            }
            transpose_to_floats(quantised ? Type::F32 : strip.type, rows, count, columns,
                                panel_width, panel);
            multiply_panel(strip, span, top, panel);
        }
    };
    stream(
        call, params.stream, strip.spans(), [&](uint32_t span) { return strip.span_at(span); },
        use);
}

/// Four rows go together, a quarter of the strip apart: as they advance, each is one long stream.
uint32_t quarter_of(const Strip& strip) { return ceil_div(strip.rows, dot_rows); }

template <Type T>
void add_dots(const Strip& strip, const Piece& piece, uint32_t top, uint32_t left,
              uint32_t columns) {
    const uint8_t* rows[dot_rows] = {piece.row(0), piece.row(1), piece.row(2), piece.row(3)};
    const size_t quarter = quarter_of(strip);
    const size_t distance = bytes_in_flight / dot_rows;
    const bool at_end =
        (quarter - top) * strip.row_stride < row_bytes(T, left + columns) + distance;
    ordered_dots<T, true>(
        rows, columns, span_columns, strip.tokens,
        [&](uint32_t token) HEXLOOM_LAMBDA { return activations(strip, token, left); },
        [&](size_t token) HEXLOOM_LAMBDA { return strip.sums + token * strip.sums_stride + top; },
        quarter, distance + (at_end ? 3 * piece.stride : 0));
}

/// For float weights only.
void float_gemv(const Call& call, const MatMulParams& params, const Strip& strip) {
    const uint32_t chunks = ceil_div(strip.columns, dot_columns);
    const uint32_t quarter = quarter_of(strip);
    const auto width = [&](uint32_t left) { return smaller(dot_columns, strip.columns - left); };
    const auto piece_at = [&](uint32_t i) {
        const uint32_t top = i / chunks;
        const uint32_t left = i % chunks * dot_columns;
        return Piece{strip.weights + top * strip.row_stride + row_bytes(strip.type, size_t{left}),
                     ceil_div(strip.rows - top, quarter), row_bytes(strip.type, width(left)),
                     quarter * strip.row_stride};
    };
    const auto use = [&](uint32_t i, const Piece& piece) {
        const uint32_t top = i / chunks;
        const uint32_t left = i % chunks * dot_columns;
        // A ragged end is padded with zeros, as the activations are, along with the rest of its
        // sum.
        constexpr uint32_t unit = has_hexagon_loops ? lanes : span_columns;
        const uint32_t whole = width(left) % lanes == 0 ? width(left) : width(left) / unit * unit;
        switch (strip.type) {
        case Type::F16: add_dots<Type::F16>(strip, piece, top, left, whole); break;
        case Type::BF16: add_dots<Type::BF16>(strip, piece, top, left, whole); break;
        case Type::F8_E4M3: add_dots<Type::F8_E4M3>(strip, piece, top, left, whole); break;
        default: add_dots<Type::F32>(strip, piece, top, left, whole); break;
        }
        if (whole < width(left)) {
            float rest[dot_rows][unit] = {};
            for (size_t row = 0; row < piece.rows; ++row) {
                to_floats(strip.type,
                          piece.data + row * piece.stride + row_bytes(strip.type, whole),
                          info(strip.type).bytes, width(left) - whole, rest[row]);
            }
            const Piece padded{reinterpret_cast<const uint8_t*>(rest), dot_rows, 0, sizeof rest[0]};
            add_dots<Type::F32>(strip, padded, top, left + whole,
                                align_up(width(left) - whole, lanes));
        }
    };
    stream(call, params.stream, quarter * chunks, piece_at, use);
}

} // namespace

template <> void kernel<MatmulFloatDotsKernel>(Call& call) { run_strips(call, float_gemv); }
template <> void kernel<MatmulFloatPanelsKernel>(Call& call) { run_strips(call, float_gemm); }

} // namespace hexloom::HEXLOOM_ISA
