#pragma once

// Ops that can compute any piece of a row of their result by itself, from plain operands. Each
// has an `output`, and all share one solver.

#include "batch/format.h"

namespace hexloom {

/// output[i] = start + step * i
struct RampOp {
    float start = 0;
    float step = 0;
    Operand output = no_operand;
    uint8_t padding[3]{};
};

/// A row for each time: the cosines of time * period^(-i / half) for i below half its width, then
/// the sines, and a zero if the width is odd.
struct TimestepOp {
    float log_period = 0;
    Operand times = no_operand; ///< [1, times]
    Operand output = no_operand;
    uint16_t padding = 0;
};

/// output[:, result, token] = scale * the sum over terms of rows[:, term, token] * weight
struct WeightedSumOp {
    Operand rows = no_operand;
    Operand weights = no_operand; ///< [1 or columns, terms, results, tokens]
    Operand output = no_operand;
    bool sigmoid = false; ///< is applied to the weights
    float scale = 1;
};

inline constexpr uint32_t sinkhorn_side = 4;

/// Each row is a small square matrix, logits * scale + bias. It goes through a softmax, and
/// Sinkhorn's iteration then brings the sums of its rows and columns near one.
struct SinkhornOp {
    Operand logits = no_operand;
    Operand scale = no_operand;
    Operand bias = no_operand;
    Operand output = no_operand;
    float epsilon = 0;
    uint32_t rounds = 0;
};

/// col2im, the second half of a transposed convolution: each place adds its taps to the result, at
/// place * step + tap - padding.
struct OverlapAddOp {
    Operand columns = no_operand; ///< [x, y, images, taps along x * taps along y * channels]
    Operand output = no_operand;  ///< [x, y, channels, images]
    uint16_t unused = 0;
    uint32_t taps[2]{};
    uint32_t step = 1;
    uint32_t padding[2]{};
};

/// A mask of which only the named columns stay; the others become minus infinity. An index that is
/// out of range names none.
struct TopKMaskOp {
    Operand mask = no_operand;
    Operand chosen = no_operand; ///< I32: columns, or blocks
    Operand scores = no_operand; ///< if present, a choice whose score is minus infinity is void
    Operand blocks = no_operand; ///< if present, I32: a row of columns for each block
    Operand always = no_operand; ///< if present, I32: more columns
    Operand output = no_operand;
    uint16_t padding = 0;
};

} // namespace hexloom
