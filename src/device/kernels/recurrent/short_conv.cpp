// A task turns a block of the input so that channels are neighbours, and sums shifted rows of it.

#include "batch/plans/recurrent.h"
#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/rows/steps.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

void run_task(const Call& call, const ShortConvKernel& params, uint32_t task) {
    const Tensor history = call.tensor(params.history);
    const Tensor weights = call.tensor(params.weights);
    const Tensor output = call.tensor(params.output);
    const size_t pitch = params.channel_block;
    const Span channels = take_block(task, params.channel_block, output.shape(0));
    const auto [first, tokens] = take_block(task, params.token_block, output.shape(1));
    const uint32_t sequence = task;
    const uint32_t taps = weights.shape(0);

    const auto read_times = [&](const Tensor& tensor, uint32_t time, uint32_t count, float* to) {
        const uint8_t* corner =
            tensor.repeated_row(channels.first, sequence, 0) + time * tensor.stride(0);
        read_tile(tensor.type(), {corner, tensor.stride(1), tensor.stride(0)}, to, pitch,
                  channels.count, count);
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
        float* out = output.row<float>(first + t, sequence) + channels.first;
        for_vectors(channels.count, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            F32 sum = 0.0F;
            for (size_t tap = 0; tap < taps; ++tap) {
                sum = fma(load(window + (t + tap) * pitch + at, count),
                          load(filters + tap * pitch + at, count), sum);
            }
            store(out + at, sum, count);
        });
#pragma GCC unroll 1
        for (const Step& step : params.epilogue) {
            flat_step(step, out, nullptr, channels.count, out);
        }
    }
    const Tensor tail = call.tensor(params.tail);
    if (tail && first + tokens == output.shape(1)) {
        copy_tile(sizeof(float), {window + tokens * pitch, sizeof(float), pitch * sizeof(float)},
                  {tail.row(channels.first, sequence), tail.stride(1), tail.stride(0)},
                  channels.count, taps - 1);
    }
}

} // namespace

template <> void kernel<ShortConvKernel>(Call& call) { each_task(call, run_task); }

} // namespace hexloom::HEXLOOM_ISA
