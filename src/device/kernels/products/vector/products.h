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

/// Calls block(Constant<n>, first) over `count` items, with the largest n first.
template <int Largest, int... Smaller, class Block>
HEXLOOM_INLINE void in_blocks(uint32_t count, const Block& block, uint32_t first = 0) {
    for (; first + Largest <= count; first += Largest) {
        block(Constant<Largest>{}, first);
    }
    if constexpr (sizeof...(Smaller) > 0) {
        in_blocks<Smaller...>(count, block, first);
    }
}

/// For each row r below `rows`, and each vector v of a panel's row:
///   finish(r, v, start(r, v) + the sum over k of scalars(r)[k * step] * panel[k][v])
template <class Scalars, class Start, class Finish>
HEXLOOM_INLINE void outer_products(uint32_t rows, uint32_t depth, const Scalars& scalars,
                                   size_t step, const float* panel, const Start& start,
                                   const Finish& finish) {
    const auto block = [&]<int Rows>(Constant<Rows>, uint32_t top) HEXLOOM_LAMBDA {
        F32 sums[Rows][panel_vectors];
        const float* from[Rows];
        unrolled<Rows>([&](uint32_t r) HEXLOOM_LAMBDA {
            from[r] = scalars(top + r);
            unrolled<panel_vectors>([&](uint32_t v)
                                        HEXLOOM_LAMBDA { sums[r][v] = start(top + r, v); });
        });
#pragma GCC unroll 2
        for (size_t k = 0; k < depth; ++k) {
            F32 across[panel_vectors];
            unrolled<panel_vectors>([&](size_t v) HEXLOOM_LAMBDA {
                across[v] = load(panel + k * panel_width + v * lanes);
            });
            unrolled<Rows>([&](int r) HEXLOOM_LAMBDA {
                const F32 scalar = from[r][k * step];
                unrolled<panel_vectors>(
                    [&](int v) HEXLOOM_LAMBDA { sums[r][v] = fma(scalar, across[v], sums[r][v]); });
            });
        }
        unrolled<Rows>([&](uint32_t r) HEXLOOM_LAMBDA {
            unrolled<panel_vectors>([&](uint32_t v)
                                        HEXLOOM_LAMBDA { finish(top + r, v, sums[r][v]); });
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
