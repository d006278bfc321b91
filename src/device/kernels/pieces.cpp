// The kernels of batch/ops/pieces.h, each of which computes a piece of a row by itself.

#include "device/exec/kernel.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The whole of each kernel here. compute(a position in the result, its
/// values) fills in F32 values, which are then stored in the result's type.
template <class Params, class Compute>
HEXLOOM_INLINE void for_each_piece(Call& call, const Params& params, const Compute& compute) {
    const Tensor output = call.tensor(params.output);
    const RowPieces& pieces = params.pieces;
    float* values = call.scratch(pieces.scratch.value);
    for (uint32_t task = 0; call.next(task);) {
        const auto [first, count] = block_of(task, pieces.per_task, pieces.count);
        PieceCursor cursor(output.desc->shape, pieces.chunk, first);
        for (uint32_t i = 0; i < count; ++i) {
            const Position at = cursor.at;
            compute(at, values);
            from_floats(output.type(), values, at.count, address_of(output, at), output.stride(0));
            cursor.advance(output.desc->shape, pieces.chunk);
        }
    }
}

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

template <> void kernel<RampKernel>(Call& call) {
    const auto& params = call.params<RampKernel>();
    for_each_piece(call, params, [&](const Position& at, float* values) {
        for (uint32_t i = 0; i < at.count; ++i) {
            values[i] = params.start + params.step * static_cast<float>(at.column + i);
        }
    });
}

template <> void kernel<TimestepKernel>(Call& call) {
    const auto& params = call.params<TimestepKernel>();
    const uint32_t half = call.tensor(params.output).shape(0) / 2;
    for_each_piece(call, params, [&](const Position& at, float* values) {
        const F32 time =
            *operand_values(call.tensor(params.times), {0, 1, {0, at.index[1]}}, values);
        for (uint32_t i = 0, column = at.column; i < at.count; ++i, ++column) {
            const auto pair = static_cast<float>(column < half ? column : column - half);
            values[i] = -params.log_period * pair / static_cast<float>(larger(half, 1U));
        }
        const uint32_t cosines = smaller(at.count, half - smaller(half, at.column));
        transform(values, values, cosines,
                  [&](F32 x) HEXLOOM_LAMBDA { return sine_cosine(time * exp(x)).cosine; });
        transform(values + cosines, values + cosines, at.count - cosines,
                  [&](F32 x) HEXLOOM_LAMBDA { return sine_cosine(time * exp(x)).sine; });
        if (at.column + at.count > 2 * half) {
            values[at.count - 1] = 0;
        }
    });
}

// A model with hyper-connections has several residual streams, and mixes them around each layer.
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

// Results that are a stride apart take their terms from neighbouring places of the same taps. So
// each such phase of a row is summed by vectors, and only then interleaved with the others.
template <> void kernel<OverlapAddKernel>(Call& call) {
    const auto& params = call.params<OverlapAddKernel>();
    const Tensor columns = call.tensor(params.columns);
    const uint32_t step = params.step;
    float* buffer = call.scratch(params.pieces.scratch.operand);
    float* sums = buffer + params.pieces.chunk;

    // Adds to `count` sums, of which the first lies `x` from the left of the padded result.
    const auto add_taps = [&](Position from, uint32_t first_tap, uint32_t x, uint32_t count) {
        for (uint32_t tap = x % step; tap < params.taps[0]; tap += step) {
            const uint32_t skipped = tap > x ? (tap - x) / step : 0;
            from.column = tap > x ? 0 : (x - tap) / step;
            if (skipped >= count || from.column >= columns.shape(0)) {
                continue;
            }
            from.count = smaller(count - skipped, columns.shape(0) - from.column);
            from.index[3] = first_tap + tap;
            const float* terms = operand_values(columns, from, buffer);
            transform(sums + skipped, terms, sums + skipped, from.count,
                      [](F32 sum, F32 term) HEXLOOM_LAMBDA { return sum + term; });
        }
    };
    for_each_piece(call, params, [&](const Position& at, float* values) {
        const uint32_t y = at.index[1] + params.padding[1];
        for (uint32_t phase = 0; phase < smaller(step, at.count); ++phase) {
            const uint32_t count = ceil_div(at.count - phase, step);
            fill(sums, count, 0);
            for (uint32_t tap = y % step; tap < params.taps[1] && tap <= y; tap += step) {
                if (const uint32_t line = (y - tap) / step; line < columns.shape(1)) {
                    add_taps({0, 0, {0, line, at.index[3]}},
                             (at.index[2] * params.taps[1] + tap) * params.taps[0],
                             at.column + phase + params.padding[0], count);
                }
            }
            for (size_t i = 0; i < count; ++i) {
                values[phase + i * step] = sums[i];
            }
        }
    });
}

template <> void kernel<TopKMaskKernel>(Call& call) {
    const auto& params = call.params<TopKMaskKernel>();
    const Tensor mask = call.tensor(params.mask);
    const Tensor scores = call.tensor(params.scores);
    const Tensor blocks = call.tensor(params.blocks);
    const uint32_t choices = blocks ? blocks.shape(1) : (scores ? scores : mask).shape(0);
    // As unsigned numbers, negative indices are out of every range.
    const auto each_index = [](const Tensor& list, const uint8_t* row, const auto& use) {
        for (size_t i = 0; i < list.shape(0); ++i) {
            use(read_as<uint32_t>(row + i * list.stride(0)));
        }
    };
    for_each_piece(call, params, [&](const Position& at, float* values) {
        const float* open = operand_values(mask, at, call.scratch(params.pieces.scratch.operand));
        const auto keep = [&](uint32_t column) {
            if (column - at.column < at.count) {
                values[column - at.column] = open[column - at.column];
            }
        };
        fill(values, at.count, -infinity);
        const Tensor chosen = call.tensor(params.chosen);
        each_index(chosen, at.row_in(chosen), [&](uint32_t choice) {
            if (choice >= choices ||
                (scores &&
                 !(read_as<float>(at.row_in(scores) + choice * scores.stride(0)) > -infinity))) {
                return;
            }
            if (blocks) {
                each_index(blocks, blocks.row(choice), keep);
            } else {
                keep(choice);
            }
        });
        if (const Tensor always = call.tensor(params.always)) {
            each_index(always, at.row_in(always), keep);
        }
    });
}

} // namespace hexloom::HEXLOOM_ISA
