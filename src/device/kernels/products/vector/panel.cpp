#include "device/kernels/products/vector/panel.h"

namespace hexloom::HEXLOOM_ISA {

void PanelProduct::set_left(const float* left, size_t pitch, uint32_t rows, uint32_t depth) {
    left_ = left;
    pitch_ = pitch;
    rows_ = rows;
    depth_ = depth;
    if constexpr (has_matrix_kernels) {
        if (on_matrix_unit_) {
            matrix_.set_rows(rows, depth, [&](size_t row) { return left + row * pitch; });
        }
    }
}

void PanelProduct::multiply(const float* right, float keep, float* sums) const {
    if (keep == 0) {
        fill(sums, rows_ * panel_width, 0);
    } else if (keep != 1) {
        transform(sums, sums, rows_ * panel_width, [&](F32 x) HEXLOOM_LAMBDA { return x * keep; });
    }
    if constexpr (has_matrix_kernels) {
        if (on_matrix_unit_) {
            matrix_.multiply(right, sums, panel_width, Into::Sums);
            return;
        }
    }
    const auto place = [&](size_t row, size_t v)
                           HEXLOOM_LAMBDA { return sums + row * panel_width + v * lanes; };
    outer_products(
        rows_, depth_,
        [left = left_, pitch = pitch_](size_t row) HEXLOOM_LAMBDA { return left + row * pitch; }, 1,
        right, [&](uint32_t row, uint32_t v) HEXLOOM_LAMBDA { return load(place(row, v)); },
        [&](uint32_t row, uint32_t v, F32 sum) HEXLOOM_LAMBDA { store(place(row, v), sum); });
}

} // namespace hexloom::HEXLOOM_ISA
