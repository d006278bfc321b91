// Convolutions, pooling and resizing.

#include "adapter/node.h"

namespace hexloom::ggml {
namespace {

WindowOp& become_window(Node& node, WindowKind kind, const View& source) {
    auto& params = node.become<WindowOp>();
    params.kind = kind;
    params.source = node.read(source);
    params.output = node.write(node.result());
    params.channels = static_cast<uint32_t>(source.shape[2]);
    params.images = static_cast<uint32_t>(source.shape[3]);
    return params;
}

/// ggml lists strides, paddings and dilations, `listed` of each. Source 0 has the window's shape.
WindowAxis filter_axis(const Node& node, int axis, int listed, uint64_t places) {
    return {.taps = static_cast<uint32_t>(node.tensor.src[0]->ne[axis]),
            .places = static_cast<uint32_t>(places),
            .step = node.param(axis),
            .padding = node.param(listed + axis),
            .dilation = node.param(2 * listed + axis)};
}

Result<> im2col(Node& node) {
    const bool flat = node.param(6) != 1;
    View source = node.source(1);
    if (flat) {
        source.shape = {source.shape[0], 1, source.shape[1], source.shape[2]};
        source.stride = {source.stride[0], source.stride[1], source.stride[1], source.stride[2]};
    }
    WindowOp& params = become_window(node, WindowKind::Columns, source);
    for (int axis = 0; axis < (flat ? 1 : 2); ++axis) {
        params.axes[axis] = filter_axis(node, axis, 2, node.result().shape[axis + 1]);
    }
    return Done{};
}

Result<> im2col_3d(Node& node) {
    WindowOp& params = become_window(node, WindowKind::Columns, node.source(1));
    if (node.param(9) < 1 || node.param<uint32_t>(9) > params.images) {
        return Error{"its channels do not fit its source"};
    }
    params.volumetric = true;
    params.channels = node.param<uint32_t>(9);
    params.images /= params.channels;
    for (int axis = 0; axis < 3; ++axis) {
        const uint64_t places = node.result().shape[axis + 1] / (axis == 2 ? params.images : 1);
        params.axes[axis] = filter_axis(node, axis, 3, places);
    }
    return Done{};
}

/// A convolution's kernel fills its vectors with places. With only a few, its patches are written
/// out instead, and meet the filters as the tokens of a matmul.
void multiply_few_places(Node& node) {
    constexpr uint64_t most_places = convolution_places / 2;
    constexpr uint64_t most_tokens = 256;
    WindowOp& window = node.op.as<WindowOp>();
    const View filters = node.op.operands[window.weights];
    const View result = node.op.operands[window.output];
    const uint64_t places = result.shape[0] * result.shape[1];
    const uint64_t depth = filters.elements() / filters.shape[3];
    const auto weights = filters.reshaped({depth, filters.shape[3], 1, 1});
    const auto output = result.reshaped({places, result.shape[2], result.shape[3], 1});
    if (places > most_places || places * window.images > most_tokens || !weights || !output ||
        !weights->dense_rows() || !is_float(filters.type) || result.type != Type::F32) {
        return;
    }
    const View patches = node.temporary(Type::F32, {depth, places, window.images, 1});
    const View source = node.op.operands[window.source];
    node.op.operands.clear();
    window.kind = WindowKind::Columns;
    window.source = node.read(source);
    window.weights = no_operand;
    window.output = node.write(patches);
    node.next_op();
    node.become_matmul(*weights, patches, output->permuted({1, 0, 2, 3}));
}

template <WindowKind Kind> Result<> convolution(Node& node) {
    WindowOp& params = become_window(node, Kind, node.source(1));
    params.weights = node.read(0);
    for (int axis = 0; axis < 2; ++axis) {
        params.axes[axis] = filter_axis(node, axis, 2, node.result().shape[axis]);
    }
    if (Kind == WindowKind::Convolution) {
        multiply_few_places(node);
    }
    return Done{};
}

Result<> convolution_3d(Node& node) {
    const auto channels = node.param<uint32_t>(9);
    const auto images = node.param<uint32_t>(10);
    const auto filters = node.param<uint32_t>(11);
    const View weights = node.packed(node.source(0));
    const View result = node.result();
    const auto by_filter = weights.reshaped(
        {weights.shape[0], weights.shape[1] * weights.shape[2], channels, filters});
    const auto by_image =
        result.reshaped({result.shape[0], result.shape[1] * result.shape[2], filters, images});
    if (!by_filter || !by_image || node.source(1).shape[3] != uint64_t{channels} * images) {
        return Error{"its channels do not fit its operands"};
    }
    auto& params = node.become<WindowOp>() = {.kind = WindowKind::Convolution,
                                              .source = node.read(1),
                                              .weights = node.read(*by_filter),
                                              .output = node.write(*by_image),
                                              .volumetric = true,
                                              .channels = channels,
                                              .images = images};
    for (int axis = 0; axis < 3; ++axis) {
        params.axes[axis] = filter_axis(node, axis, 3, result.shape[axis]);
    }
    multiply_few_places(node);
    return Done{};
}

template <int Axes> Result<> pool(Node& node) {
    if (node.param(0) != GGML_OP_POOL_MAX && node.param(0) != GGML_OP_POOL_AVG) {
        return Error{"it has a mode that Hexloom does not know"};
    }
    const WindowKind mean = Axes == 1 ? WindowKind::MeanInside : WindowKind::Mean;
    WindowOp& params = become_window(
        node, node.param(0) == GGML_OP_POOL_MAX ? WindowKind::Max : mean, node.source(0));
    params.axes[1].places = static_cast<uint32_t>(node.result().shape[1]);
    for (int axis = 0; axis < Axes; ++axis) {
        params.axes[axis] = {.taps = node.param<uint32_t>(1 + axis),
                             .places = static_cast<uint32_t>(node.result().shape[axis]),
                             .step = node.param(1 + Axes + axis),
                             .padding = node.param(1 + 2 * Axes + axis)};
    }
    return Done{};
}

std::optional<Filter> filter_of(int32_t mode) {
    switch (mode & ~GGML_SCALE_FLAG_ALIGN_CORNERS) {
    case GGML_SCALE_MODE_NEAREST: return Filter::Nearest;
    case GGML_SCALE_MODE_BILINEAR: return Filter::Linear;
    case GGML_SCALE_MODE_BICUBIC: return Filter::Cubic;
    case int{GGML_SCALE_MODE_BILINEAR} | GGML_SCALE_FLAG_ANTIALIAS: return Filter::Antialiased;
    default: return std::nullopt;
    }
}

Result<> upscale(Node& node) {
    const std::optional<Filter> filter = filter_of(node.param(0));
    if (!filter) {
        return Error{"it has a mode that Hexloom does not know"};
    }
    const bool corners = (node.param(0) & GGML_SCALE_FLAG_ALIGN_CORNERS) != 0;
    auto& params = node.become<ResampleOp>();
    params.filter = *filter;
    params.source = node.read(0);
    params.output = node.write(node.result());
    params.centre = corners ? 0 : 0.5F;
    for (size_t axis = 0; axis < 4; ++axis) {
        const uint64_t from = node.source(0).shape[axis];
        const uint64_t to = node.result().shape[axis];
        const uint64_t ends = corners && axis < 2 && from > 1 && to > 1 ? 1 : 0;
        params.scale[axis] = static_cast<float>(to - ends) / static_cast<float>(from - ends);
    }
    return Done{};
}

constexpr Importer window_table[] = {
    {"IM2COL", 2, 7, im2col},
    {"IM2COL_3D", 2, 10, im2col_3d},
    {"CONV_2D", 2, 6, convolution<WindowKind::Convolution>},
    {"CONV_3D", 2, 12, convolution_3d},
    {"CONV_2D_DW", 2, 6, convolution<WindowKind::Depthwise>},
    {"POOL_1D", 1, 4, pool<1>},
    {"POOL_2D", 1, 7, pool<2>},
    {"UPSCALE", 1, 1, upscale},
};

} // namespace

std::span<const Importer> window_importers() { return window_table; }

} // namespace hexloom::ggml
