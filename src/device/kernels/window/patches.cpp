#include "device/kernels/window/patches.h"

#include "device/kernels/layout/tile.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Of `count` places whose tap lies at `at` for the first, those for which it is within `size`.
Span inside(int32_t at, int32_t step, uint32_t count, uint32_t size) {
    const auto before = [&](int32_t limit) {
        if (at >= limit) {
            return 0U;
        }
        const bool all = at + static_cast<int32_t>(count - 1) * step < limit;
        return all ? count : ceil_div(static_cast<uint32_t>(limit - at), step);
    };
    const uint32_t first = before(0);
    return {first, before(static_cast<int32_t>(size)) - first};
}

} // namespace

Patches::Patches(const Call& call, uint32_t image, Span places)
    : params_(call.params<WindowParams>()), source_(call.tensor(params_.source)),
      image_(source_.row(0, 0, params_.volumetric ? image * params_.channels : image)),
      channel_stride_(source_.stride(params_.volumetric ? 3 : 2)), count_(places.count) {
    for (int axis = 0; axis < 3; ++axis) {
        start_[axis] = take_index(places.first, params_.axes[axis].places);
    }
}

void Patches::read_tap(uint32_t tap, Span channels, float outside, float* to, size_t pitch) const {
    const WindowAxis* axes = params_.axes;
    int32_t offset[3];
    for (int axis = 0; axis < 3; ++axis) {
        const auto own = static_cast<int32_t>(take_index(tap, axes[axis].taps));
        offset[axis] = own * axes[axis].dilation - axes[axis].padding;
    }
    uint32_t place[3] = {start_[0], start_[1], start_[2]};
    const auto at = [&](int axis) {
        return static_cast<int32_t>(place[axis]) * axes[axis].step + offset[axis];
    };
    const auto pad = [&](float* first, uint32_t count) {
        if (count > 0) {
            read_tile(Type::F32, {&outside, 0, 0}, first, pitch, count, channels.count);
        }
    };
    for (uint32_t done = 0; done < count_;) {
        const uint32_t count = smaller(count_ - done, axes[0].places - place[0]);
        const auto y = static_cast<uint32_t>(at(1));
        const auto z = static_cast<uint32_t>(at(2));
        const bool line = y < source_.shape(1) && (!params_.volumetric || z < source_.shape(2));
        const Span seen = line ? inside(at(0), axes[0].step, count, source_.shape(0)) : Span{0, 0};
        pad(to + done, seen.first);
        if (seen.count > 0) {
            const int32_t x = at(0) + static_cast<int32_t>(seen.first) * axes[0].step;
            const uint8_t* corner = image_ + channels.first * channel_stride_ +
                                    x * source_.stride(0) + y * source_.stride(1) +
                                    z * source_.stride(2);
            read_tile(source_.type(), {corner, axes[0].step * source_.stride(0), channel_stride_},
                      to + done + seen.first, pitch, seen.count, channels.count);
        }
        pad(to + done + seen.first + seen.count, count - seen.first - seen.count);
        done += count;
        place[0] = 0;
        if (++place[1] == axes[1].places) {
            place[1] = 0;
            ++place[2];
        }
    }
}

void Patches::read_all(Span channels, float* to, size_t pitch) const {
    const uint32_t taps = params_.taps();
    for (uint32_t tap = 0; tap < taps; ++tap) {
        read_tap(tap, channels, 0, to + tap * pitch, taps * pitch);
    }
}

void write_places(const Tensor& output, uint32_t image, Span channels, Span places,
                  const float* results, size_t pitch) {
    uint8_t* corner = output.row(0, channels.first, image) + places.first * output.stride(0);
    copy_tile(sizeof(float), {results, sizeof(float), pitch * sizeof(float)},
              {corner, output.stride(0), output.stride(2)}, places.count, channels.count);
}

} // namespace hexloom::HEXLOOM_ISA
