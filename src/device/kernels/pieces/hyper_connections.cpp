// A model with hyper-connections has several residual streams, and mixes them around each layer.

#include "device/kernels/pieces/pieces.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t side = sinkhorn_side;

/// Divides each row, or each column, by its sum plus `epsilon`.
void normalise(float* matrix, size_t across, size_t along, float epsilon) {
    for (size_t line = 0; line < side; ++line, matrix += across) {
        float sum = epsilon;
        for (size_t i = 0; i < side; ++i) {
            sum += matrix[i * along];
        }
        const float factor = 1 / sum;
        for (size_t i = 0; i < side; ++i) {
            matrix[i * along] *= factor;
        }
    }
}

} // namespace

template <> void kernel<WeightedSumKernel>(Call& call) {
    const auto& params = call.params<WeightedSumKernel>();
    const Tensor rows = call.tensor(params.rows);
    const Tensor weights = call.tensor(params.weights);
    float* buffer = call.scratch(params.pieces.scratch.operand);
    for_each_piece(call, params, [&](const Position& at, float* sums) {
        fill(sums, at.count, 0);
        for (uint32_t term = 0; term < rows.shape(1); ++term) {
            const float* row =
                operand_values(rows, {at.column, at.count, {0, term, at.index[2]}}, buffer);
            const float* factors =
                operand_values(weights, {at.column, at.count, {0, term, at.index[1], at.index[2]}},
                               buffer + params.pieces.chunk);
            for_vectors(at.count, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
                const F32 x = load(row + i, count);
                const F32 factor = load(factors + i, count);
                store(sums + i,
                      load(sums + i, count) + (params.sigmoid ? gated(x, factor) : x * factor),
                      count);
            });
        }
        scale_floats(sums, sums, at.count, params.scale);
    });
}

template <> void kernel<SinkhornKernel>(Call& call) {
    const auto& params = call.params<SinkhornKernel>();
    float* buffer = call.scratch(params.pieces.scratch.operand);
    for_each_piece(call, params, [&](const Position& at, float* values) {
        const float scale = *operand_values(call.tensor(params.scale), {0, 1, {}}, buffer);
        const float* logits = operand_values(call.tensor(params.logits), at, buffer);
        const float* bias = operand_values(call.tensor(params.bias), at, buffer + at.count);
        float matrix[side * side];
        for (uint32_t row = 0; row < side * side; row += side) {
            float highest = -infinity;
            for (uint32_t i = row; i < row + side; ++i) {
                matrix[i] = logits[i] * scale + bias[i];
                highest = larger(highest, matrix[i]);
            }
            for (uint32_t i = row; i < row + side; ++i) {
                matrix[i] -= highest;
            }
        }
        transform(matrix, matrix, side * side, [](F32 x) HEXLOOM_LAMBDA { return exp(x); });
        normalise(matrix, side, 1, 0);
        for (float& element : matrix) {
            element += params.epsilon;
        }
        normalise(matrix, 1, side, params.epsilon);
        for (uint32_t round = 1; round < params.rounds; ++round) {
            normalise(matrix, side, 1, params.epsilon);
            normalise(matrix, 1, side, params.epsilon);
        }
        __builtin_memcpy(values, matrix, sizeof matrix);
    });
}

} // namespace hexloom::HEXLOOM_ISA
