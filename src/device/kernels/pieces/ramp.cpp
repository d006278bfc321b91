#include "device/kernels/pieces/pieces.h"

namespace hexloom::HEXLOOM_ISA {

template <> void kernel<RampKernel>(Call& call) {
    const auto& params = call.params<RampKernel>();
    for_each_piece(call, params, [&](const Position& at, float* values) {
        for (uint32_t i = 0; i < at.count; ++i) {
            values[i] = params.start + params.step * static_cast<float>(at.column + i);
        }
    });
}

} // namespace hexloom::HEXLOOM_ISA
