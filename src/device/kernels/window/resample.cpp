// Every filter is separable. For each output row the source rows are blended into one line, and
// that is then blended along x, through a table of taps that each worker makes once.

#include "batch/plans/window.h"
#include "device/exec/kernel.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/steps.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Keys's cubic convolution kernel, with a = -3/4.
float cubic_weight(float distance) {
    if (distance <= 1) {
        return 1 + distance * distance * (1.25F * distance - 2.25F);
    }
    return -0.75F * (distance - 1) * (distance - 2) * (distance - 2);
}

/// The source pixels along one axis that make one output pixel.
class Taps {
public:
    Taps(const ResampleKernel& params, int axis, uint32_t index, uint32_t size)
        : filter_(axis < 2 ? params.filter : Filter::Nearest),
          last_(static_cast<int32_t>(size - 1)) {
        const float scale = params.scale[axis];
        if (filter_ == Filter::Nearest) {
            first_ = static_cast<int32_t>(static_cast<float>(index) / scale);
            return;
        }
        const float centre = (static_cast<float>(index) + params.centre) / scale;
        at_ = centre - params.centre;
        if (filter_ != Filter::Antialiased) {
            first_ = static_cast<int32_t>(at_);
            first_ -=
                (static_cast<float>(first_) > at_ ? 1 : 0) + (filter_ == Filter::Cubic ? 1 : 0);
            return;
        }
        reach_ = larger(1.0F, 1 / scale);
        first_ = larger<int32_t>(0, static_cast<int32_t>(centre - reach_ + params.centre));
        end_ = smaller(last_ + 1, static_cast<int32_t>(centre + reach_ + params.centre));
        float total = 0;
        for (int32_t tap = 0; first_ + tap < end_; ++tap) {
            total += weight(tap);
        }
        factor_ = total > 0 ? 1 / total : 1;
    }

    [[nodiscard]] uint32_t pixel(uint32_t tap) const {
        return larger<int32_t>(0, smaller(last_, first_ + static_cast<int32_t>(tap)));
    }

    [[nodiscard]] float weight(uint32_t tap) const {
        const int32_t pixel = first_ + static_cast<int32_t>(tap);
        const float distance = __builtin_fabsf(static_cast<float>(pixel) - at_);
        if (filter_ == Filter::Cubic) {
            return cubic_weight(distance);
        }
        return pixel < end_ ? larger(0.0F, 1 - distance / reach_) * factor_ : 0;
    }

private:
    Filter filter_;
    int32_t last_;
    int32_t first_ = 0;
    int32_t end_ = INT32_MAX;
    float at_ = 0;
    float reach_ = 1;
    float factor_ = 1;
};

class Resampler {
public:
    explicit Resampler(const Call& call) : call_(call) {}

    void make_table() const {
        for (uint32_t x = 0; x < width_; ++x) {
            const Taps taps(params_, 0, x, source_.shape(0));
            for (size_t tap = 0; tap < params_.taps[0]; ++tap) {
                columns_[tap * width_ + x] = taps.pixel(tap);
                weights_[tap * width_ + x] = taps.weight(tap);
            }
        }
    }

    void make_row(uint32_t row) const {
        const Position at = position_of(row, output_.desc->shape, 0, width_);
        auto* out = reinterpret_cast<float*>(at.row_in(output_));
        blend_rows(at);
        if (params_.filter == Filter::Nearest) {
            pick(columns_, out);
            return;
        }
        fill(out, width_, 0);
        for (size_t tap = 0; tap < params_.taps[0]; ++tap) {
            pick(columns_ + tap * width_, spare_);
            const float* weights = weights_ + tap * width_;
            for_vectors(width_, [&](uint32_t x, uint32_t count) HEXLOOM_LAMBDA {
                store(out + x,
                      fma(load(spare_ + x, count), load(weights + x, count), load(out + x, count)),
                      count);
            });
        }
    }

private:
    void pick(const uint32_t* columns, float* to) const {
        const float* line = line_;
        for (uint32_t x = 0, width = width_; x < width; ++x) {
            to[x] = line[columns[x]];
        }
    }

    void blend_rows(const Position& at) const {
        const auto along = [&](int axis) {
            return Taps(params_, axis, at.index[axis], source_.shape(axis));
        };
        const Taps taps = along(1);
        const uint8_t* plane = source_.row(0, along(2).pixel(0), along(3).pixel(0));
        const uint32_t width = source_.shape(0);
        const auto read = [&](uint32_t tap, float* to) {
            to_floats(source_.type(), plane + taps.pixel(tap) * source_.stride(1),
                      source_.stride(0), width, to);
        };
        if (params_.filter == Filter::Nearest) {
            read(0, line_);
            return;
        }
        fill(line_, width, 0);
        for (uint32_t tap = 0; tap < params_.taps[1]; ++tap) {
            read(tap, spare_);
            const F32 weight = taps.weight(tap);
            transform(spare_, line_, line_, width,
                      [&](F32 x, F32 sum) HEXLOOM_LAMBDA { return fma(x, weight, sum); });
        }
    }

    const Call& call_;
    const ResampleKernel& params_ = call_.params<ResampleKernel>();
    Tensor source_ = call_.tensor(params_.source);
    Tensor output_ = call_.tensor(params_.output);
    uint32_t width_ = output_.shape(0);
    uint32_t* columns_ = call_.scratch<uint32_t>(params_.columns);
    float* weights_ = call_.scratch(params_.weights);
    float* line_ = call_.scratch(params_.lines);
    float* spare_ = line_ + source_.shape(0); ///< as wide as the wider of source and output
};

} // namespace

template <> void kernel<ResampleKernel>(Call& call) {
    const auto& params = call.params<ResampleKernel>();
    const uint32_t* shape = call.tensor(params.output).desc->shape;
    const Resampler resampler(call);
    for (uint32_t task = 0; call.next(task);) {
        if (call.claimed() == 1) {
            resampler.make_table();
        }
        const auto [first, count] =
            block_of(task, params.task_rows, shape[1] * shape[2] * shape[3]);
        for (uint32_t i = 0; i < count; ++i) {
            resampler.make_row(first + i);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
