#pragma once

// What becomes of a matmul's sums. The first row of the `sums` region is free for operands.

#include "batch/plans/matmul.h"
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

/// What an epilogue means: a pair's other weight takes its steps first, and the part's own may then
/// read those results. Calls run(step, the sums that it changes), but for the part's first
/// `skipped`.
template <class Run>
HEXLOOM_INLINE void each_epilogue_step(const MatMulOp& op, const MatMulPart& part, uint32_t skipped,
                                       float* sums, float* partner, const Run& run) {
    const uint32_t partner_steps = op.paired ? op.parts[1].epilogue.count : 0;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < partner_steps; ++i) {
        run(op.parts[1].epilogue.at[i], partner);
    }
#pragma GCC unroll 1
    for (uint32_t i = skipped; i < part.epilogue.count; ++i) {
        run(part.epilogue.at[i], sums);
    }
}

/// For one token.
HEXLOOM_INLINE void run_epilogue(const Call& call, const auto& params, const MatMulPart& part,
                                 const Position& at, float* sums, float* partner,
                                 ResultRow result) {
    each_epilogue_step(
        params, part, 0, sums, partner, [&](const Step& step, float* values) HEXLOOM_LAMBDA {
            const bool last = result.direct() && &step + 1 == part.epilogue.end();
            float* out = last ? reinterpret_cast<float*>(result.data) : values;
            elementwise_step(call, step, at, values, out, call.scratch(params.sums), partner);
        });
    if (!result.direct() || part.epilogue.count == 0) {
        from_floats(result.type, sums, at.count, result.data, result.stride);
    }
}

/// Adds up one token's slots, which are rows of `task_columns`, and writes the output.
inline void mix_slots(const Call& call, const auto& params, const Position& at, float* sum,
                      uint32_t slots) {
    for (size_t slot = 1; slot < slots; ++slot) {
        flat_step({.op = StepOp::Add}, sum, sum + slot * params.task_columns, at.count, sum);
    }
#pragma GCC unroll 1
    for (const Step& step : params.after_mixing) {
        elementwise_step(call, step, at, sum, sum, call.scratch(params.sums));
    }
    const Tensor output = call.tensor(params.parts[0].output);
    from_floats(output.type(), sum, at.count, address_of(output, at), output.stride(0));
}

} // namespace hexloom::HEXLOOM_ISA
