// A convolution is a matmul of its filters with a matrix of patches that is never built whole: each
// panel of it, some channels deep, is gathered from the image and used at once.

#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/products/panel.h"
#include "device/kernels/window/patches.h"
#include "device/simd/subnormals.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Some channels of one filter, as contiguous F32.
void expand_filter(const Call& call, uint32_t filter, Span channels, float* to) {
    const auto& params = call.params<WindowParams>();
    const Tensor weights = call.tensor(params.weights);
    if (weights.stride(1) == weights.shape(0) * weights.stride(0) &&
        weights.stride(2) == weights.shape(1) * weights.stride(1)) {
        to_floats(weights.type(), weights.row(0, channels.first, filter), weights.stride(0),
                  channels.count * params.taps(), to);
        return;
    }
    for (uint32_t i = 0; i < channels.count; ++i, to += params.taps()) {
        read_tile(
            weights.type(),
            {weights.row(0, channels.first + i, filter), weights.stride(0), weights.stride(1)}, to,
            weights.shape(0), weights.shape(0), weights.shape(1));
    }
}

void set_filters(const Call& call, PanelProduct& product, Span filters, Span channels) {
    const auto& params = call.params<WindowParams>();
    const uint32_t depth = channels.count * params.taps();
    if (params.filters.bytes > 0) {
        float* block = call.scratch(params.filters);
        for (uint32_t i = 0; i < filters.count; ++i) {
            expand_filter(call, filters.first + i, channels, block + size_t{i} * depth);
        }
        product.set_left(block, depth, filters.count, depth);
        return;
    }
    const size_t pitch = size_t{params.taps()} * params.channels;
    const auto* all = reinterpret_cast<const float*>(
        params.expand_weights ? call.workspace() : call.tensor(params.weights).data);
    product.set_left(all + filters.first * pitch + channels.first * params.taps(), pitch,
                     filters.count, depth);
}

void convolve(const Call& call, PanelProduct& product, uint32_t image, Span places, Span filters) {
    const auto& params = call.params<WindowParams>();
    const uint32_t taps = params.taps();
    auto* panel = call.scratch(params.patches);
    auto* sums = call.scratch(params.results);
    // Calls use(its places, its sums) for each panel of the task.
    const auto each_panel = [&](const auto& use) {
        for (uint32_t done = 0; done < places.count; done += panel_width) {
            use(Span{places.first + done, smaller(panel_width, places.count - done)},
                sums + size_t{done} * filters.count);
        }
    };
    for (uint32_t block = 0; block * params.channel_block < params.channels; ++block) {
        const Span channels = block_of(block, params.channel_block, params.channels);
        set_filters(call, product, filters, channels);
        each_panel([&](Span some, float* own) {
            if (some.count < panel_width) {
                fill(panel, channels.count * taps * panel_width, 0);
            }
            Patches(call, image, some).read_all(channels, panel, panel_width);
            product.multiply(panel, block == 0 ? 0 : 1, own);
        });
    }
    each_panel([&](Span some, const float* own) {
        write_places(call.tensor(params.output), image, filters, some, own, panel_width);
    });
}

} // namespace

template <> void kernel<ConvolutionKernel>(Call& call) {
    const SubnormalsAsZero flushed;
    const auto& params = call.params<WindowParams>();
    PanelProduct product(call, params.matrix);
    for (uint32_t task = 0; call.next(task);) {
        if (params.expand_weights != 0 && call.phase() == 0) {
            auto* all = reinterpret_cast<float*>(call.workspace());
            expand_filter(call, task, {0, params.channels},
                          all + size_t{task} * params.taps() * params.channels);
            continue;
        }
        const Span filters =
            take_block(task, params.filter_block, call.tensor(params.weights).shape(3));
        const Span places = take_block(task, params.place_block, params.places());
        convolve(call, product, task, places, filters);
    }
}

template <> void kernel<ConvolutionHmxKernel>(Call& call) { kernel<ConvolutionKernel>(call); }

} // namespace hexloom::HEXLOOM_ISA
