// The window ops that keep channels apart: im2col, pooling and depthwise convolution.

#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/window/patches.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class WindowTask {
public:
    WindowTask(const Call& call, uint32_t task)
        : call_(call), params_(call.params<WindowParams>()), output_(call.tensor(params_.output)),
          patches_(call.scratch(params_.patches)), results_(call.scratch(params_.results)),
          filters_(call.scratch(params_.filters)) {
        const uint32_t channel_blocks = ceil_div(params_.channels, params_.channel_block);
        const uint32_t place_blocks = ceil_div(params_.places(), params_.place_block);
        channels_ = block_of(task % channel_blocks, params_.channel_block, params_.channels);
        places_ =
            block_of(task / channel_blocks % place_blocks, params_.place_block, params_.places());
        image_ = task / channel_blocks / place_blocks;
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

    void pool_along_taps() const { pool_windows(call_, image_, channels_, places_); }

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
        const auto width = static_cast<int32_t>(call_.tensor(params_.source).shape(0));
        float* counts = patches_;
        fill(counts, params_.place_block, static_cast<float>(params_.taps()));
        const bool varies = params_.kind == WindowKind::MeanInside && axis.padding != 0;
        for (uint32_t i = 0, x = places_.first % axis.places; varies && i < places_.count; ++i) {
            const int32_t left = static_cast<int32_t>(x) * axis.step - axis.padding;
            x = x + 1 < axis.places ? x + 1 : 0;
            const int32_t right = smaller(width, left + static_cast<int32_t>(axis.taps));
            counts[i] = static_cast<float>(larger<int32_t>(1, right - larger<int32_t>(0, left)));
        }
        for (size_t channel = 0; channel < channels_.count; ++channel) {
            float* result = results_ + channel * params_.place_block;
            for (uint32_t at = 0; at < places_.count; at += lanes) {
                store(result + at, load(result + at) / load(counts + at));
            }
        }
    }

    const Call& call_;
    const WindowParams& params_;
    Tensor output_;
    float* patches_;
    float* results_;
    float* filters_;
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
