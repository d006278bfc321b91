#pragma once

#include "batch/plans/rows.h"
#include "device/exec/kernel.h"
#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

/// A run of columns of one row of an op's shape.
struct Position {
    uint32_t column;
    uint32_t count;
    uint32_t index[4]; ///< along axes 1 to 3; [0] is unused

    [[nodiscard]] HEXLOOM_INLINE uint8_t* row_in(const Tensor& tensor) const {
        return tensor.repeated_row(index[1], index[2], index[3]);
    }
};

HEXLOOM_INLINE Position position_of(uint32_t row, const uint32_t* shape, uint32_t column,
                                    uint32_t count) {
    if (row < shape[1]) {
        return {column, count, {0, row, 0, 0}};
    }
    const uint32_t plane = row / shape[1];
    if (plane < shape[2]) {
        return {column, count, {0, row % shape[1], plane, 0}};
    }
    return {column, count, {0, row % shape[1], plane % shape[2], plane / shape[2]}};
}

/// Goes through the pieces of a shape without dividing.
struct PieceCursor {
    uint32_t row;
    Position at;

    PieceCursor(const uint32_t* shape, uint32_t chunk, uint32_t piece) {
        const uint32_t chunks = ceil_div(shape[0], chunk);
        row = piece / chunks;
        at = position_of(row, shape, piece % chunks * chunk, 0);
        at.count = smaller(chunk, shape[0] - at.column);
    }

    HEXLOOM_INLINE void advance(const uint32_t* shape, uint32_t chunk) {
        at.column += at.count;
        if (at.column == shape[0]) {
            at.column = 0;
            ++row;
            for (int axis = 1; axis < 4 && ++at.index[axis] == shape[axis]; ++axis) {
                at.index[axis] = 0;
            }
        }
        at.count = smaller(chunk, shape[0] - at.column);
    }
};

/// The values of a float operand at a position: where they lie if they are F32, else in `buffer`.
const float* operand_values(const Tensor& operand, const Position& at, float* buffer);

float sum_of(const float* values, uint32_t count);

/// The steps below read `in` and write `out`, which may be the same.
void elementwise_step(const Call& call, const Step& step, const Position& at, const float* in,
                      float* out, float* buffer, const float* partner = nullptr);
/// For a step that needs no position. If it has an operand, `other` has its values.
void flat_step(const Step& step, const float* in, const float* other, uint32_t count, float* out);
void norm_step(const Step& step, uint32_t count, const float* in, float* out);
HEXLOOM_INLINE F32 rms_factor(F32 squares, uint32_t count, float epsilon) {
    const F32 mean = fma(squares, 1 / static_cast<float>(count), epsilon);
    const F32 minus_half = mean * -0.5F;
    F32 factor = from_bits(0x5F3759DFU - (bits(mean) >> 1)); // within 3.5%, which each step squares
    unrolled<3>([&](int) HEXLOOM_LAMBDA {
        factor = fma(fma(minus_half * factor, factor, 0.5F), factor, factor);
    });
    return factor;
}
/// What `norm_step` multiplies a row by, given its sum of squares. False if it takes more care.
bool find_rms_factor(const Step& step, uint32_t count, F32 squares, F32& factor);
void softmax_step(const Call& call, const Step& step, const Position& at, uint32_t heads,
                  const float* in, float* out, float* buffer);
/// `count` is a multiple of the step's run.
void hadamard_step(const Step& step, uint32_t count, const float* in, float* out);

/// Any of the steps above, which is all but rope.
HEXLOOM_INLINE void run_step(const Call& call, const Step& step, const Position& at, uint32_t heads,
                             const float* in, float* out, float* buffer) {
    if (!needs_whole_row(step.op)) {
        elementwise_step(call, step, at, in, out, buffer);
    } else if (step.op == StepOp::Softmax) {
        softmax_step(call, step, at, heads, in, out, buffer);
    } else if (step.op == StepOp::Hadamard) {
        hadamard_step(step, at.count, in, out);
    } else {
        norm_step(step, at.count, in, out);
    }
}

/// Gives 2 * pairs cosines and as many sines for a token: from the rope's table, or in `angles`.
const float* rope_angles(const Call& call, const Step& step, const RopeParams& rope, uint32_t token,
                         uint32_t tokens, float* angles);
void rope_step(const RopeParams& rope, const float* angles, uint32_t count, const float* in,
               float* out);

/// What ALiBi multiplies a head's mask by.
float alibi_slope(float max_bias, uint32_t head, uint32_t heads);

/// Stands in for a mask's minus infinity, which must not enter arithmetic.
inline constexpr float masked_score = -1e36F;
/// A running maximum starts here: above any masked score, below any real one.
inline constexpr float lowest_score = -1e30F;

} // namespace hexloom::HEXLOOM_ISA
