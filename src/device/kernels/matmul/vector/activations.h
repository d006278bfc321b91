#pragma once

#include "batch/plans/matmul.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {

/// Takes the results of a matmul's prologue, and stores them in the format of its kernels.
class ActivationSink final : public RowSink {
public:
    ActivationSink(const MatMulParams& params, uint8_t* prepared)
        : params_(params), prepared_(prepared) {}

    void put(uint32_t row, const Position& at, const float* values) override;

private:
    const MatMulParams& params_;
    uint8_t* prepared_;
};

/// Whether the token that was prepared here had a value that is not finite.
bool is_nonfinite_token(const MatMulParams& params, const uint8_t* token);

} // namespace hexloom::HEXLOOM_ISA
