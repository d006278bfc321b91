#include "device/kernels/products/panel.h"

namespace hexloom::HEXLOOM_ISA {

void PanelProduct::set_left(const float* left, size_t pitch, uint32_t rows, uint32_t depth) {
    left_ = left;
    pitch_ = pitch;
    rows_ = rows;
    depth_ = depth;
    if (has_matrix_kernels && plan_.used()) {
        begin_tiles(rows, depth);
        set_rows(0, rows, left, pitch);
    }
}

void PanelProduct::multiply(const float* right, float keep, float* sums) const {
    if (keep != 0 && keep != 1) {
        scale_floats(sums, sums, rows_ * panel_width, keep);
    }
    if (has_matrix_kernels && plan_.used()) {
        multiply_in_tiles(right, keep != 0, sums);
        return;
    }
    if (keep == 0) {
        fill(sums, rows_ * panel_width, 0);
    }
    outer_products(rows_, depth_, left_, pitch_, 1, right, sums,
                   [](F32 sum, size_t) HEXLOOM_LAMBDA { return sum; });
}

} // namespace hexloom::HEXLOOM_ISA
