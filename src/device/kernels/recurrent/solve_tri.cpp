#include "batch/plans/recurrent.h"
#include "device/exec/kernel.h"
#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

template <> void kernel<SolveTriKernel>(Call& call) {
    const auto& params = call.params<SolveTriKernel>();
    const Tensor triangle = call.tensor(params.triangle);
    const Tensor right = call.tensor(params.right);
    const Tensor output = call.tensor(params.output);
    auto* solved = call.scratch(params.solved);
    for (uint32_t task = 0; call.next(task);) {
        const auto [left, columns] = take_block(task, params.task_columns, right.shape(0));
        const uint32_t plane = take_index(task, right.shape(2));
        const uint32_t volume = task;
        for (uint32_t row = 0; row < right.shape(1); ++row) {
            const float* factors = triangle.row<float>(row, plane, volume);
            const float* wanted = right.row<float>(row, plane, volume) + left;
            float* out = output.row<float>(row, plane, volume) + left;
            for_vectors(columns, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                F32 known = 0.0F;
                for (size_t above = 0; above < row; ++above) {
                    known =
                        fma(factors[above], load(solved + above * params.task_columns + at), known);
                }
                const F32 unknown = (load(wanted + at, count) - known) / factors[row];
                store(solved + size_t{row} * params.task_columns + at, unknown);
                store(out + at, unknown, count);
            });
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
