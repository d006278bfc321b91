#include "batch/plans/recurrent.h"
#include "device/exec/kernel.h"
#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

template <> void kernel<SolveTriKernel>(Call& call) {
    const auto& params = call.params<SolveTriKernel>();
    const Tensor triangle = call.tensor(params.triangle);
    const Tensor right = call.tensor(params.right);
    const Tensor output = call.tensor(params.output);
    const uint32_t blocks = ceil_div(right.shape(0), params.task_columns);
    auto* solved = call.scratch(params.solved);
    for (uint32_t task = 0; call.next(task);) {
        const uint32_t left = task % blocks * params.task_columns;
        const uint32_t columns = smaller(params.task_columns, right.shape(0) - left);
        const auto row_of = [&](const Tensor& tensor, uint32_t row) {
            return reinterpret_cast<float*>(
                tensor.row(row, task / blocks % right.shape(2), task / blocks / right.shape(2)));
        };
        for (uint32_t row = 0; row < right.shape(1); ++row) {
            const float* factors = row_of(triangle, row);
            const float* wanted = row_of(right, row) + left;
            float* out = row_of(output, row) + left;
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
