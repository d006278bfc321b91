#pragma once

#include "device/exec/stream.h"
#include "device/kernels/products/hmx/product.h"
#include "device/kernels/products/vector/products.h"

namespace hexloom::HEXLOOM_ISA {

/// Multiplies one F32 matrix by panels: on the matrix unit if the plan uses it, else by vectors.
class PanelProduct {
public:
    PanelProduct(const Call& call, const MatrixPlan& plan)
        : on_matrix_unit_(has_matrix_kernels && plan.used()), matrix_(call, plan) {}

    /// `rows` rows of `depth` floats, `pitch` floats apart. They must not change while in use.
    void set_left(const float* left, size_t pitch, uint32_t rows, uint32_t depth);

    /// sums = keep * sums + left * right. If `keep` is zero, `sums` is not read.
    void multiply(const float* right, float keep, float* sums) const;

private:
    bool on_matrix_unit_;
    MatrixProduct matrix_;
    const float* left_ = nullptr;
    size_t pitch_ = 0;
    uint32_t rows_ = 0;
    uint32_t depth_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
