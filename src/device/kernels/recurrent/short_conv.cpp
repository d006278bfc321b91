// A task turns a block of the input so that channels are neighbours, and sums shifted rows of it.

#include "batch/plans/recurrent.h"
#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/rows/steps.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

void run_task(const Call& call, uint32_t task) {
    const auto& params = call.params<ShortConvKernel>();
    const Tensor history = call.tensor(params.history);
    const Tensor weights = call.tensor(params.weights);
    const Tensor output = call.tensor(params.output);
    const size_t pitch = params.channel_block;
    const uint32_t channel_blocks = ceil_div(output.shape(0), params.channel_block);
    const uint32_t token_blocks = ceil_div(output.shape(1), params.token_block);
    const uint32_t left = task % channel_blocks * params.channel_block;
    const uint32_t first = task / channel_blocks % token_blocks * params.token_block;
    const uint32_t sequence = task / channel_blocks / token_blocks;
    const uint32_t channels = smaller(params.channel_block, output.shape(0) - left);
    const uint32_t tokens = smaller(params.token_block, output.shape(1) - first);
    const uint32_t taps = weights.shape(0);

    const auto read_times = [&](const Tensor& tensor, uint32_t time, uint32_t count, float* to) {
        const uint8_t* corner = tensor.repeated_row(left, sequence, 0) + time * tensor.stride(0);
        read_tile(tensor.type(), {corner, tensor.stride(1), tensor.stride(0)}, to, pitch, channels,
                  count);
    };
    auto* filters = call.scratch(params.filters);
    auto* window = call.scratch(params.window);
    const uint32_t times = tokens + taps - 1;
    const uint32_t past = history ? history.shape(0) : 0;
    const uint32_t old = first < past ? smaller(times, past - first) : 0;
    read_times(weights, 0, taps, filters);
    if (old > 0) {
        read_times(history, first, old, window);
    }
    if (old < times) {
        read_times(call.tensor(params.input), first + old - past, times - old,
                   window + old * pitch);
    }

    for (uint32_t t = 0; t < tokens; ++t) {
        float* out = reinterpret_cast<float*>(output.row(first + t, sequence)) + left;
        for_vectors(channels, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            F32 sum = 0.0F;
            for (size_t tap = 0; tap < taps; ++tap) {
                sum = fma(load(window + (t + tap) * pitch + at, count),
                          load(filters + tap * pitch + at, count), sum);
            }
            store(out + at, sum, count);
        });
#pragma GCC unroll 1
        for (const Step& step : params.epilogue) {
            elementwise_step(call, step, {left, channels, {}}, out, out, nullptr);
        }
    }
    const Tensor tail = call.tensor(params.tail);
    if (tail && first + tokens == output.shape(1)) {
        copy_tile(sizeof(float), {window + tokens * pitch, sizeof(float), pitch * sizeof(float)},
                  {tail.row(left, sequence), tail.stride(1), tail.stride(0)}, channels, taps - 1);
    }
}

} // namespace

template <> void kernel<ShortConvKernel>(Call& call) {
    for (uint32_t task = 0; call.next(task);) {
        run_task(call, task);
    }
}

} // namespace hexloom::HEXLOOM_ISA
