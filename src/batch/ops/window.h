#pragma once

// Ops that slide a window over images. Each stop of the window is a place, and each of its elements
// a tap. Places and taps are numbered along x, then y, then z.

#include "batch/format.h"

namespace hexloom {

struct WindowAxis {
    uint32_t taps = 1;
    uint32_t places = 1;
    int32_t step = 1;
    int32_t padding = 0;
    int32_t dilation = 1;
};

enum class WindowKind : uint8_t {
    Columns, ///< writes each place's taps as a row: im2col
    Max,
    Mean,       ///< padding counts as zeros
    MeanInside, ///< padding does not count; along x only
    Depthwise,  ///< weights: [x, y, 1, channels]
    Convolution ///< weights: [x, y, channels, filters]
};

/// A convolution's task has a multiple of this many places.
inline constexpr uint32_t convolution_places = 32;

struct WindowOp {
    WindowKind kind{};
    Operand source = no_operand; ///< [x, y, channels, images], or [x, y, z, channels * images]
    Operand weights = no_operand;
    Operand output = no_operand; ///< but for Columns: [x, y, channels or filters, images]
    bool volumetric = false;
    uint8_t padding[3]{};
    uint32_t channels = 0;
    uint32_t images = 0;
    WindowAxis axes[3];

    [[nodiscard]] uint32_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
    [[nodiscard]] uint32_t places() const {
        return axes[0].places * axes[1].places * axes[2].places;
    }
};

enum class Filter : uint8_t { Nearest, Linear, Cubic, Antialiased };

/// Resizes images: along x and y by a filter, along the other axes to the nearest.
struct ResampleOp {
    Filter filter{};
    Operand source = no_operand;
    Operand output = no_operand;
    uint8_t padding = 0;
    float scale[4]{}; ///< of the output to the source
    float centre = 0; ///< of a pixel
};

} // namespace hexloom
