#pragma once

#include "device/kernels/move/tile.h"
#include "device/kernels/products.h"

namespace hexloom::HEXLOOM_ISA {

/// sums = keep * sums + left * right, where `left` is F32, `rows` by `depth`, and the other two are
/// panels. If `keep` is zero, `sums` is not read.
void multiply_into_panel(Grid<const void*> left, const float* right, uint32_t rows, uint32_t depth,
                         float keep, float* sums);

} // namespace hexloom::HEXLOOM_ISA
