#include "device/kernels/pieces/pieces.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {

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

} // namespace hexloom::HEXLOOM_ISA
