#pragma once

// A matmul prepares its activations once (a row program, then the quantiser), multiplies them by up
// to four weights, and runs each weight's epilogue on the sums before they leave the scratchpad.

#include "batch/ops/rows.h"

namespace hexloom {

inline constexpr uint32_t max_matmul_parts = 4;

struct MatMulPart {
    Operand weight = no_operand;
    Operand output = no_operand;
    uint16_t padding = 0;
    Steps<4> epilogue;
};

struct MatMulOp {
    RowProgram activations;
    MatMulPart parts[max_matmul_parts];
    uint8_t part_count = 1;
    Operand experts = no_operand;   ///< I32 [experts used, tokens]; makes this MUL_MAT_ID
    bool paired = false;            ///< part 1 has no output: it is the partner of part 0
    bool float_activations = false; ///< the op's precision flag rules out 8 bits
    /// The one output is [columns, tokens]: the sum of each token's slots, in their order, and then
    /// these steps. A task takes its columns through all experts.
    bool mixes = false;
    bool exact_sums = false; ///< the op's precision flag asks for sums of more than 11 bits
    uint8_t unused[2]{};
    Steps<2> after_mixing;
};

/// Whether all that follows a pair's products is SwiGLU of one by the other.
constexpr bool only_gates(const MatMulOp& op) {
    const Step& step = op.parts[0].epilogue.at[0];
    return op.paired && op.parts[1].epilogue.count == 0 && op.parts[0].epilogue.count == 1 &&
           step.op == StepOp::Swiglu && step.operand == partner_operand;
}

} // namespace hexloom
