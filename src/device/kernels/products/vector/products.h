#pragma once

// The register-blocked outer product of floats. ordered_dots.h has the dot products.

#include "device/exec/stream.h"
#include "device/kernels/quant/convert.h"

namespace hexloom::HEXLOOM_ISA {

/// Outer products work on panels: arrays whose rows are this many floats.
inline constexpr uint32_t panel_width = lanes <= 8 ? 16 : 32;
inline constexpr uint32_t panel_vectors = panel_width / lanes;
/// So many rows share each load of a panel.
inline constexpr int outer_product_rows = Isa::registers > 16 && panel_vectors <= 2 ? 8 : 6;

/// Each vector v of each row r below `rows` of the panel `results` becomes
///   start(that vector, v) + the sum over k of left[r * pitch + k * step] * panel[k][v]
template <class Start>
HEXLOOM_INLINE void outer_products(uint32_t rows, uint32_t depth, const float* left, size_t pitch,
                                   size_t step, const float* panel, float* results,
                                   const Start& start) {
    const auto block = [&]<int Rows>(Constant<Rows>, uint32_t top) HEXLOOM_LAMBDA {
        F32 sums[Rows][panel_vectors];
        const float* from[Rows];
        unrolled<Rows>([&](size_t r) HEXLOOM_LAMBDA { from[r] = left + (top + r) * pitch; });
        float* own = results + size_t{top} * panel_width;
        unrolled_grid<Rows, panel_vectors>([&](size_t r, size_t v) HEXLOOM_LAMBDA {
            sums[r][v] = start(load(own + r * panel_width + v * lanes), v);
        });
#pragma GCC unroll 2
        for (size_t k = 0; k < depth; ++k) {
            unrolled_grid<Rows, panel_vectors>([&](size_t r, size_t v) HEXLOOM_LAMBDA {
                sums[r][v] =
                    fma(from[r][k * step], load(panel + k * panel_width + v * lanes), sums[r][v]);
            });
        }
        unrolled_grid<Rows, panel_vectors>([&](size_t r, size_t v) HEXLOOM_LAMBDA {
            store(own + r * panel_width + v * lanes, sums[r][v]);
        });
    };
    in_blocks<outer_product_rows, 4, 1>(rows, block);
}

/// Calls body(first column) for each vector of four rows, and prefetches what lies `ahead` of them.
template <Type T, class Body>
HEXLOOM_INLINE void along_rows(const uint8_t* const (&rows)[4], size_t columns, size_t ahead,
                               const Body& body) {
    constexpr size_t vectors = larger(1U, cache_line / row_bytes(T, lanes));
    size_t at = 0;
    for (; at + vectors * lanes <= columns; at += vectors * lanes) {
        unrolled<4>([&](int r) HEXLOOM_LAMBDA { prefetch(rows[r], row_bytes(T, at) + ahead); });
        unrolled<vectors>([&](size_t v) HEXLOOM_LAMBDA { body(at + v * lanes); });
    }
#pragma GCC unroll 1
    for (; vectors > 1 && at < columns; at += lanes) {
        body(at);
    }
}

} // namespace hexloom::HEXLOOM_ISA
