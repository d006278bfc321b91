#pragma once

#include "device/kernels/products/vector/products.h"
#include "device/units/tiles.h"

namespace hexloom::HEXLOOM_ISA {

/// Multiplies one F32 matrix by panels: on the matrix unit if the plan uses it, else by vectors.
class PanelProduct {
public:
    PanelProduct(const Call& call, const MatrixPlan& plan) : call_(call), plan_(plan) {}

    /// `rows` rows of `depth` floats, `pitch` floats apart. They must not change while in use.
    void set_left(const float* left, size_t pitch, uint32_t rows, uint32_t depth);
    /// On the matrix unit only, the same from the transpose: `depth` arrays of `rows` floats. An
    /// array must be readable to the end of its last vector.
    void set_turned_left(const float* from, size_t pitch, uint32_t rows, uint32_t depth);

    /// sums = keep * sums + left * right, all aligned to a vector. If `keep` is zero, `sums` is not
    /// read.
    void multiply(const float* right, float keep, float* sums) const;

private:
    // These are in hmx/product.cpp, which only builds with matrix kernels have.
    void begin_tiles(uint32_t rows, uint32_t depth);
    void set_rows(uint32_t top, uint32_t count, const float* rows, size_t pitch) const;
    void set_pair(uint32_t row, const float* even, const float* odd) const;
    void multiply_in_tiles(const float* right, bool adds, float* sums) const;
    [[nodiscard]] uint32_t term_tiles() const { return ceil_div(depth_, matrix_side); }

    const Call& call_;
    const MatrixPlan& plan_;
    Tile* tiles_ = nullptr;
    const float* left_ = nullptr;
    size_t pitch_ = 0;
    uint32_t rows_ = 0;
    uint32_t depth_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
