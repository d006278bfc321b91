// Pooling with vectors along a window's taps, one window at a time: for windows that are large, or
// of which a line has few.

#include "device/kernels/quant/convert.h"
#include "device/kernels/window/patches.h"
#include "device/simd/long_sum.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The pixels along one axis that a window covers.
Span covered(const WindowAxis& axis, uint32_t place, uint32_t size) {
    const int32_t start = static_cast<int32_t>(place) * axis.step - axis.padding;
    const int32_t first = larger<int32_t>(start, 0);
    const int32_t end =
        smaller(start + static_cast<int32_t>(axis.taps), static_cast<int32_t>(size));
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(larger<int32_t>(end - first, 0))};
}

/// The largest of the pixels, or else their sum.
float pool(const Tensor& source, const uint8_t* plane, Span across, Span down, bool largest,
           float* buffer) {
    constexpr float least = -__FLT_MAX__;
    const bool in_place = source.type() == Type::F32 && source.dense_rows();
    F32 running = largest ? least : 0.0F;
    uint32_t terms = 0;
    LongSum sum;
    for (uint32_t y = down.first; y < down.first + down.count; ++y) {
        for (uint32_t x = 0; x < across.count; x += pooled_run) {
            const uint32_t pixels = smaller(pooled_run, across.count - x);
            const uint8_t* from =
                plane + y * source.stride(1) + (across.first + x) * source.stride(0);
            const float* values = in_place ? reinterpret_cast<const float*>(from) : buffer;
            if (!in_place) {
                to_floats(source.type(), from, source.stride(0), pixels, buffer);
            }
            for_vectors(pixels, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                const F32 some = load(values + at, count);
                if (largest) {
                    running = max(first_lanes_or(some, count, least), running);
                    return;
                }
                running = running + some;
                if (++terms % short_sum_terms == 0) {
                    sum.add(first_lane(lane_sum(running)));
                    running = 0.0F;
                }
            });
        }
    }
    if (largest) {
        return first_lane(lane_max(running));
    }
    sum.add(first_lane(lane_sum(running)));
    return sum.value();
}

} // namespace

void pool_windows(const Call& call, uint32_t image, Span channels, Span places) {
    const auto& params = call.params<WindowParams>();
    const Tensor source = call.tensor(params.source);
    const Tensor output = call.tensor(params.output);
    const WindowAxis* axes = params.axes;
    for (uint32_t channel = channels.first; channel < channels.first + channels.count; ++channel) {
        uint32_t x = places.first % axes[0].places;
        uint32_t y = places.first / axes[0].places;
        for (uint32_t i = 0; i < places.count; ++i) {
            const Span across = covered(axes[0], x, source.shape(0));
            float result = pool(source, source.row(0, channel, image), across,
                                covered(axes[1], y, source.shape(1)),
                                params.kind == WindowKind::Max, call.scratch(params.patches));
            if (params.kind != WindowKind::Max) {
                result /= static_cast<float>(
                    params.kind == WindowKind::Mean ? params.taps() : larger(across.count, 1U));
            }
            write_as(output.row(y, channel, image) + x * output.stride(0), result);
            if (++x == axes[0].places) {
                x = 0;
                ++y;
            }
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
