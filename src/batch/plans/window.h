#pragma once

#include "batch/ops/window.h"
#include "batch/plans/hmx.h"

namespace hexloom {

/// Pooling along taps converts so many pixels at a time.
inline constexpr uint32_t pooled_run = 1024;

/// Tasks count through images, then places, then channels or filters.
struct WindowPlan {
    uint32_t expand_weights = 0; ///< phase 0 copies them to the workspace, as contiguous F32
    uint32_t place_block = 0;
    uint32_t channel_block = 0;
    uint32_t filter_block = 0;
    Region patches, results, filters;
    MatrixPlan matrix; ///< a convolution's
};

using WindowParams = Params<WindowOp, WindowPlan>;
struct WindowKernel : Row<WindowOp, WindowPlan> {};
struct WindowTapsKernel : Row<WindowOp, WindowPlan> {};
struct WindowChannelsKernel : Row<WindowOp, WindowPlan> {};
struct ConvolutionKernel : Row<WindowOp, WindowPlan> {};
struct ConvolutionHmxKernel : Row<WindowOp, WindowPlan, Unit::HmxHalves> {};

struct ResamplePlan {
    uint32_t taps[2]{};
    uint32_t task_rows = 0;
    Region columns, weights, lines;
};

struct ResampleKernel : Row<ResampleOp, ResamplePlan> {};

} // namespace hexloom
