// Float products on the matrix unit. A half has little range, so every row of the left side and
// every column of the right is scaled by a power of two that brings its largest value to between 4
// and 8, and the sums are scaled back in F32. What is left is the rounding of the inputs to 11
// bits, or to 22 if the plan splits them.

#include "device/kernels/products/hmx/pack.h"
#include "device/kernels/products/panel.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

using Scale = PowerScale<2>;

/// Writes the halves of a pair of vectors for each term; those of a term are `step` vectors after
/// the last one's. The term `low` gets what the others' rounding has left over.
HEXLOOM_INLINE void put_terms(FloatPair values, FloatPair factors, uint32_t terms, uint32_t low,
                              U32* to, size_t step) {
    const U32 high = to[0] = scaled_halves(values, factors);
    if (terms == split_terms) {
        const FloatPair kept = sum_of_halves(high, U32{});
        to[(split_terms - low) * step] = high;
        to[low * step] = scaled_halves(
            {fma(values.even, factors.even, -kept.even), fma(values.odd, factors.odd, -kept.odd)},
            {1.0F, 1.0F});
    }
}

} // namespace

void PanelProduct::begin_tiles(uint32_t rows, uint32_t depth) {
    if (tiles_ == nullptr) {
        tiles_ = first_tile_from(call_.scratch<uint8_t>(plan_.region));
        constants_in(tiles_).write(0, plan_.format, call_.worker().has_store_factor);
    }
    rows_ = rows;
    depth_ = depth;
    // The last tiles may have rows to spare, which nobody reads, but which the unit multiplies.
    const size_t depth_tiles = size_t{term_tiles()} * plan_.terms;
    if (rows % matrix_side != 0) {
        U32* last = vectors_of(tiles_ + MatrixPlan::left_at + rows / matrix_side * depth_tiles);
        for (size_t i = 0; i < depth_tiles * vectors_per_tile; ++i) {
            last[i] = U32{};
        }
    }
}

void PanelProduct::set_pair(uint32_t row, const float* even, const float* odd) const {
    FloatPair largest{0.0F, 0.0F};
    for_vectors(depth_, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        largest = {larger_magnitude(largest.even, load(even + at, count)),
                   larger_magnitude(largest.odd, load(odd + at, count))};
    });
    const Scale of_even(across_lanes(largest.even, larger_magnitude));
    const Scale of_odd(across_lanes(largest.odd, larger_magnitude));
    auto* scales = reinterpret_cast<F32*>(tiles_ + plan_.scales_at());
    scales[row] = of_even.up;
    scales[row + 1] = of_odd.up;

    Tile* run =
        tiles_ + MatrixPlan::left_at + size_t{row / matrix_side} * term_tiles() * plan_.terms;
    for_vectors(depth_, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        put_terms({load(even + at, count), load(odd + at, count)}, {of_even.down, of_odd.down},
                  plan_.terms, 1, vectors_of(run + at / matrix_side) + row / 2 % vectors_per_tile,
                  term_tiles() * vectors_per_tile);
    });
}

void PanelProduct::set_rows(uint32_t top, uint32_t count, const float* rows, size_t pitch) const {
    for (uint32_t i = 0; i < count; i += 2) {
        set_pair(top + i, rows + i * pitch, rows + smaller(i + 1, count - 1) * pitch);
    }
}

void PanelProduct::set_turned_left(const float* from, size_t pitch, uint32_t rows, uint32_t depth) {
    begin_tiles(rows, depth);
    auto* turned = reinterpret_cast<float*>(tiles_ + plan_.panel_at());
    const size_t width = align_up(depth, lanes);
    for (uint32_t top = 0; top < rows; top += lanes) {
        for (size_t left = 0; left < width; left += lanes) {
            F32 square[lanes];
            for (size_t i = 0; i < lanes; ++i) {
                square[i] = left + i < depth ? load(from + (left + i) * pitch + top) : 0.0F;
            }
            transpose(square);
            for (size_t i = 0; i < lanes; ++i) {
                store(turned + i * width + left, square[i]);
            }
        }
        set_rows(top, smaller(lanes, rows - top), turned, width);
    }
}

void PanelProduct::multiply_in_tiles(const float* right, bool adds, float* sums) const {
    const auto* lines = reinterpret_cast<const F32*>(right);
    F32 largest = 0.0F;
    for (uint32_t k = 0; k < depth_; ++k) {
        largest = larger_magnitude(largest, lines[k]);
    }
    const Scale scale(largest);
    // The second pass multiplies a whole row of sums, so a column that is not finite
    // goes in as zeros. Its scale makes it NaN again.
    const I32 finite = bits(largest) < 0x7F800000U;
    const auto line = [&](uint32_t k) HEXLOOM_LAMBDA {
        return k < depth_ ? select(finite, lines[k], 0.0F) : 0.0F;
    };
    U32* packed = vectors_of(tiles_ + plan_.right_at());
    for (uint32_t k = 0; k < align_up(depth_, matrix_side); k += 2) {
        put_terms({line(k), line(k + 1)}, {scale.down, scale.down}, plan_.terms, 2, packed + k / 2,
                  term_tiles() * vectors_per_tile);
    }

    const uint32_t depth = term_tiles() * plan_.terms;
    const TileProduct product{.format = plan_.format,
                              .left = {tiles_ + MatrixPlan::left_at, depth},
                              .right = {tiles_ + plan_.right_at()},
                              .sums = tiles_ + plan_.sums_at(),
                              .rows = ceil_div(rows_, matrix_side),
                              .columns = 1,
                              .depth = depth,
                              .conversions = constants_in(tiles_).conversions,
                              .undo = &constants_in(tiles_).undo};
    call_.multiply_tiles(product);

    const U32* rounded = vectors_of(product.sums);
    const U32* left_over = vectors_of(product.sums + product.rows);
    const auto* row_scales = reinterpret_cast<const F32*>(tiles_ + plan_.scales_at());
    const auto put = [&](size_t row, F32 sum) HEXLOOM_LAMBDA {
        F32& to = reinterpret_cast<F32*>(sums)[row];
        const F32 factor = scale.up * row_scales[row];
        to = fma(sum, factor, adds ? to : 0.0F);
    };
    for (uint32_t row = 0; row < rows_; row += 2) {
        const FloatPair both = plan_.format == TileFormat::Halves
                                   ? floats_of_halves(rounded[row / 2])
                                   : sum_of_halves(rounded[row / 2], left_over[row / 2]);
        put(row, both.even);
        if (row + 1 < rows_) {
            put(row + 1, both.odd);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
