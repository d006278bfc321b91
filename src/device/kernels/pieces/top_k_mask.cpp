#include "device/kernels/pieces/pieces.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {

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
