// Results that are a stride apart take their terms from neighbouring places of the same taps. So
// each such phase of a row is summed by vectors, and only then interleaved with the others.

#include "device/kernels/pieces/pieces.h"

namespace hexloom::HEXLOOM_ISA {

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

} // namespace hexloom::HEXLOOM_ISA
