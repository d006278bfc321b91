#pragma once

#include "batch/plans/window.h"
#include "device/exec/kernel.h"

namespace hexloom::HEXLOOM_ISA {

/// What the window sees at a run of places in one image.
class Patches {
public:
    Patches(const Call& call, uint32_t image, Span places);

    /// to[channel * pitch + place] = one tap, or `outside` where that lies in the padding.
    void read_tap(uint32_t tap, Span channels, float outside, float* to, size_t pitch) const;
    /// to[(channel * taps + tap) * pitch + place] = each tap, or zero.
    void read_all(Span channels, float* to, size_t pitch) const;

private:
    const WindowParams& params_;
    Tensor source_;
    const uint8_t* image_;
    size_t channel_stride_;
    uint32_t start_[3]; ///< the first place
    uint32_t count_;
};

/// Writes results[channel * pitch + place] to an output that is laid out as images.
void write_places(const Tensor& output, uint32_t image, Span channels, Span places,
                  const float* results, size_t pitch);

} // namespace hexloom::HEXLOOM_ISA
