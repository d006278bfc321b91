#pragma once

// What becomes of a matmul's sums. The first row of the `sums` region is free for operands.

#include "batch/plans/matmul.h"
#include "batch/weight_tiles.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {

struct ResultRow {
    Type type;
    uint8_t* data;
    size_t stride;

    /// Whether the last step can write it.
    [[nodiscard]] bool direct() const { return type == Type::F32 && stride == sizeof(float); }
};

/// Takes one token's sums through a part's steps. `partner` is the sums of a pair's other weight.
HEXLOOM_INLINE void run_epilogue(const Call& call, const auto& params, const MatMulPart& part,
                                 const Position& at, float* sums, float* partner,
                                 ResultRow result) {
    auto* buffer = call.scratch(params.sums);
    const uint32_t partner_steps = params.paired ? params.parts[1].epilogue.count : 0;
#pragma GCC unroll 1
    for (uint32_t s = 0; s < partner_steps; ++s) {
        elementwise_step(call, params.parts[1].epilogue.at[s], at, partner, partner, buffer);
    }
#pragma GCC unroll 1
    for (const Step& step : part.epilogue) {
        const bool last = result.direct() && &step == &part.epilogue.back();
        float* out = last ? reinterpret_cast<float*>(result.data) : sums;
        elementwise_step(call, step, at, sums, out, buffer, partner);
    }
    if (!result.direct() || part.epilogue.count == 0) {
        from_floats(result.type, sums, at.count, result.data, result.stride);
    }
}

/// Adds up one token's slots, which are rows of `task_columns`, and writes the output.
inline void mix_slots(const Call& call, const auto& params, const Position& at, float* sum,
                      uint32_t slots) {
    for (size_t slot = 1; slot < slots; ++slot) {
        elementwise_step(call, {.op = StepOp::Add, .operand = partner_operand}, at, sum, sum,
                         nullptr, sum + slot * params.task_columns);
    }
#pragma GCC unroll 1
    for (const Step& step : params.after_mixing) {
        elementwise_step(call, step, at, sum, sum, call.scratch(params.sums));
    }
    const Tensor output = call.tensor(params.parts[0].output);
    from_floats(output.type(), sum, at.count, address_of(output, at), output.stride(0));
}

} // namespace hexloom::HEXLOOM_ISA
