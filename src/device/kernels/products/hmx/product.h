#pragma once

// Float products on the matrix unit. A half has little range, so every row of the left side and
// every column of the right is scaled by a power of two that brings its largest value to between 4
// and 8, and the sums are scaled back in F32. What is left is the rounding of the inputs to 11
// bits, or to 22 if the plan splits them.
//
// Only builds with a scratchpad have these functions.

#include "device/exec/stream.h"
#include "device/units/tiles.h"

namespace hexloom::HEXLOOM_ISA {

/// Whether a product is added to what its place holds.
enum class Into : uint8_t { Nothing, Sums };

class MatrixProduct {
public:
    MatrixProduct(const Call& call, const MatrixPlan& plan) : call_(call), plan_(plan) {}

    /// Sets the left side: row_at(i) points to `depth` floats.
    template <class RowAt> void set_rows(uint32_t rows, uint32_t depth, const RowAt& row_at) {
        begin(rows, depth);
        for (uint32_t row = 0; row < rows; row += 2) {
            set_pair(row, row_at(row), row_at(smaller(row + 1, rows - 1)));
        }
    }

    /// The same from the transpose: `depth` arrays of `rows` floats, `pitch` floats apart. An array
    /// must be readable to the end of its last vector.
    void set_columns(uint32_t rows, uint32_t depth, const float* from, size_t pitch);

    /// Room for a right side.
    [[nodiscard]] float* panel() const {
        return reinterpret_cast<float*>(tiles_ + plan_.panel_at());
    }

    /// out[row * stride + column] = the sum over k of left[row][k] * panel[k * 32 + column].
    /// The panel and the rows of `out` are aligned to a vector.
    void multiply(const float* panel, float* out, size_t stride, Into into) const;

private:
    [[nodiscard]] uint32_t term_tiles() const { return ceil_div(depth_, matrix_side); }
    void begin(uint32_t rows, uint32_t depth);
    void set_pair(uint32_t row, const float* even, const float* odd) const;

    const Call& call_;
    const MatrixPlan& plan_;
    Tile* tiles_ = nullptr;
    uint32_t rows_ = 0;
    uint32_t depth_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
