// The window ops that keep channels apart: im2col, pooling and depthwise convolution.

#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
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

class WindowTask {
public:
    WindowTask(const Call& call, uint32_t task) : call_(call) {
        channels_ = take_block(task, params_.channel_block, params_.channels);
        places_ = take_block(task, params_.place_block, params_.places());
        image_ = task;
    }

    void write_columns() const {
        const uint32_t depth = channels_.count * params_.taps();
        const size_t pitch = params_.place_block;
        Patches(call_, image_, places_).read_all(channels_, patches_, pitch);
        read_tile(Type::F32, {patches_, pitch * sizeof(float), sizeof(float)}, results_, depth,
                  depth, places_.count);
        uint8_t* to = output_.row(image_ * params_.places() + places_.first) +
                      channels_.first * params_.taps() * output_.stride(0);
        for (size_t i = 0; i < places_.count; ++i, to += output_.stride(1)) {
            from_floats(output_.type(), results_ + i * depth, depth, to, output_.stride(0));
        }
    }

    /// filters_[tap * channel_block + channel]
    void read_filters() const {
        const Tensor weights = call_.tensor(params_.weights);
        for (uint32_t y = 0; y < weights.shape(1); ++y) {
            read_tile(weights.type(),
                      {weights.row(y, 0, channels_.first), weights.stride(3), weights.stride(0)},
                      filters_ + size_t{y} * weights.shape(0) * params_.channel_block,
                      params_.channel_block, channels_.count, weights.shape(0));
        }
    }

    void combine_taps() const {
        const WindowKind kind = params_.kind;
        const Patches patches(call_, image_, places_);
        const uint32_t pitch = params_.place_block;
        const float neutral = kind == WindowKind::Max ? -__FLT_MAX__ : 0;
        fill(results_, channels_.count * pitch, neutral);
        for (uint32_t tap = 0; tap < params_.taps(); ++tap) {
            patches.read_tap(tap, channels_, neutral, patches_, pitch);
            for (size_t channel = 0; channel < channels_.count; ++channel) {
                const F32 weight = kind == WindowKind::Depthwise
                                       ? filters_[tap * params_.channel_block + channel]
                                       : 1;
                const float* seen = patches_ + channel * pitch;
                float* result = results_ + channel * pitch;
                for_vectors(places_.count, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                    const F32 x = load(seen + at, count);
                    const F32 so_far = load(result + at);
                    store(result + at,
                          kind == WindowKind::Max ? max(x, so_far) : fma(x, weight, so_far));
                });
            }
        }
        if (kind == WindowKind::Mean || kind == WindowKind::MeanInside) {
            divide_by_counts();
        }
        write_places(output_, image_, channels_, places_, results_, pitch);
    }

    /// Vectors run along a window's taps, one window at a time: for windows that are large, or of
    /// which a line has few.
    void pool_along_taps() const {
        const Tensor source = call_.tensor(params_.source);
        const WindowAxis* axes = params_.axes;
        for (uint32_t channel = channels_.first; channel < channels_.first + channels_.count;
             ++channel) {
            uint32_t x = places_.first % axes[0].places;
            uint32_t y = places_.first / axes[0].places;
            for (uint32_t i = 0; i < places_.count; ++i) {
                const Span across = covered(axes[0], x, source.shape(0));
                float result = pool(source, source.row(0, channel, image_), across,
                                    covered(axes[1], y, source.shape(1)),
                                    params_.kind == WindowKind::Max, patches_);
                if (params_.kind != WindowKind::Max) {
                    result /= static_cast<float>(params_.kind == WindowKind::Mean
                                                     ? params_.taps()
                                                     : larger(across.count, 1U));
                }
                write_as(output_.row(y, channel, image_) + x * output_.stride(0), result);
                if (++x == axes[0].places) {
                    x = 0;
                    ++y;
                }
            }
        }
    }

    void convolve_channels_last() const {
        const Tensor source = call_.tensor(params_.source);
        const WindowAxis& across = params_.axes[0];
        const WindowAxis& down = params_.axes[1];
        const auto at = [](const WindowAxis& axis, uint32_t place, uint32_t tap) {
            return place * axis.step + tap * axis.dilation - axis.padding;
        };
        for (uint32_t place = places_.first; place < places_.first + places_.count; ++place) {
            const uint32_t column = place % across.places;
            const uint32_t row = place / across.places;
            auto* out = reinterpret_cast<float*>(output_.row(row, channels_.first, image_) +
                                                 column * output_.stride(0));
            // A line of taps at a time, so that sums stay in registers for a while.
            fill(out, channels_.count, 0);
            for (uint32_t j = 0; j < down.taps; ++j) {
                const uint32_t y = at(down, row, j);
                if (y >= source.shape(1)) {
                    continue;
                }
                const uint8_t* line = source.row(y, channels_.first, image_);
                const size_t pitch = params_.channel_block;
                const float* filter = filters_ + j * across.taps * pitch;
                const WindowAxis axis = across;
                const uint32_t width = source.shape(0);
                const size_t stride = source.stride(0);
                for_vectors(channels_.count, [&](uint32_t c, uint32_t count) HEXLOOM_LAMBDA {
                    F32 sum = load(out + c, count);
                    for (uint32_t i = 0; i < axis.taps; ++i) {
                        if (const uint32_t x = at(axis, column, i); x < width) {
                            const auto* pixel = reinterpret_cast<const float*>(line + x * stride);
                            sum = fma(load(pixel + c, count), load(filter + i * pitch + c, count),
                                      sum);
                        }
                    }
                    store(out + c, sum, count);
                });
            }
        }
    }

private:
    void divide_by_counts() const {
        const WindowAxis& axis = params_.axes[0];
        const uint32_t width = call_.tensor(params_.source).shape(0);
        float* counts = patches_;
        fill(counts, params_.place_block, static_cast<float>(params_.taps()));
        const bool varies = params_.kind == WindowKind::MeanInside && axis.padding != 0;
        for (uint32_t i = 0, x = places_.first % axis.places; varies && i < places_.count; ++i) {
            counts[i] = static_cast<float>(larger(covered(axis, x, width).count, 1U));
            x = x + 1 < axis.places ? x + 1 : 0;
        }
        for (size_t channel = 0; channel < channels_.count; ++channel) {
            float* result = results_ + channel * params_.place_block;
            for (uint32_t at = 0; at < places_.count; at += lanes) {
                store(result + at, load(result + at) / load(counts + at));
            }
        }
    }

    const Call& call_;
    const WindowParams& params_ = call_.params<WindowParams>();
    Tensor output_ = call_.tensor(params_.output);
    float* patches_ = call_.scratch(params_.patches);
    float* results_ = call_.scratch(params_.results);
    float* filters_ = call_.scratch(params_.filters);
    Span channels_{};
    Span places_{};
    uint32_t image_ = 0;
};

} // namespace

template <> void kernel<WindowKernel>(Call& call) {
    const WindowKind kind = call.params<WindowParams>().kind;
    for (uint32_t number = 0; call.next(number);) {
        const WindowTask task(call, number);
        if (kind == WindowKind::Depthwise) {
            task.read_filters();
        }
        kind == WindowKind::Columns ? task.write_columns() : task.combine_taps();
    }
}

template <> void kernel<WindowTapsKernel>(Call& call) {
    for (uint32_t number = 0; call.next(number);) {
        WindowTask(call, number).pool_along_taps();
    }
}

template <> void kernel<WindowChannelsKernel>(Call& call) {
    for (uint32_t number = 0; call.next(number);) {
        const WindowTask task(call, number);
        task.read_filters();
        task.convolve_channels_last();
    }
}

} // namespace hexloom::HEXLOOM_ISA
