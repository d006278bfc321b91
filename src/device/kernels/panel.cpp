#include "device/kernels/panel.h"

namespace hexloom::HEXLOOM_ISA {

void multiply_into_panel(Grid<const void*> left, const float* right, uint32_t rows, uint32_t depth,
                         float keep, float* sums) {
    const auto place = [&](size_t row, size_t v)
                           HEXLOOM_LAMBDA { return sums + row * panel_width + v * lanes; };
    if (keep == 0) {
        fill(sums, rows * panel_width, 0);
    } else if (keep != 1) {
        transform(sums, sums, rows * panel_width, [&](F32 x) HEXLOOM_LAMBDA { return x * keep; });
    }
    outer_products(
        rows, depth,
        [&](size_t row) HEXLOOM_LAMBDA {
            return static_cast<const float*>(left.data) + row * (left.row / sizeof(float));
        },
        left.column / sizeof(float), right,
        [&](uint32_t row, uint32_t v) HEXLOOM_LAMBDA { return load(place(row, v)); },
        [&](uint32_t row, uint32_t v, F32 sum) HEXLOOM_LAMBDA { store(place(row, v), sum); });
}

} // namespace hexloom::HEXLOOM_ISA
