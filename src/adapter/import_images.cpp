// Convolutions, pooling, resizing, and the other ops of diffusion models and image encoders.

#include <algorithm>
#include <cmath>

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

void im2col(Node& node) {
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
    node.become_matmul(*weights, patches, output->permuted({1, 0, 2, 3}));
}

template <WindowKind Kind> void convolution(Node& node) {
    WindowOp& params = become_window(node, Kind, node.source(1));
    params.weights = node.read(0);
    for (int axis = 0; axis < 2; ++axis) {
        params.axes[axis] = filter_axis(node, axis, 2, node.result().shape[axis]);
    }
    if (Kind == WindowKind::Convolution) {
        multiply_few_places(node);
    }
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

Result<> timestep_embedding(Node& node) {
    if (node.result().shape[0] != node.param<uint32_t>(0)) { // ggml once rounded it up
        return Error{"its result is wider than its embedding"};
    }
    node.become<TimestepOp>() = {.log_period = std::log(static_cast<float>(node.param(1))),
                                 .times = node.read(node.source(0).lifted()),
                                 .output = node.write(node.result())};
    return Done{};
}

/// A group is one long row. The last may have fewer channels than the others.
Result<> group_norm(Node& node) {
    View source = node.source(0);
    const View result = node.result();
    if (node.param(0) < 1 || !result.contiguous()) {
        return Error{"it has no group, or works in place on a view with gaps"};
    }
    if (!source.contiguous()) {
        node.become_copy(source, result);
        source = result;
    }
    const uint64_t channels = result.shape[2];
    const uint64_t size = ceil_div(channels, node.param(0));
    const auto normalise = [&](uint64_t first, uint64_t each, uint64_t groups) {
        const auto rows_of = [&](View view) {
            const Shape packed = contiguous_strides(view.type, view.shape);
            view.offset += first * packed[2];
            view.stride = {packed[0], each * packed[2], packed[3], packed[3]};
            view.shape = {view.shape[0] * view.shape[1] * each, groups, view.shape[3], 1};
            return view;
        };
        node.become_rows(rows_of(source), rows_of(result))
            .program.steps.push({.op = StepOp::Norm, .a = node.param<float>(1)});
    };
    normalise(0, size, channels / size);
    if (channels % size != 0) {
        normalise(channels - channels % size, channels % size, 1);
    }
    return Done{};
}

/// Cuts [channels, x, y] into square windows [channels, x, y, window], or joins them again. Each
/// band of the image passes through a copy that is padded to whole windows.
template <bool Cuts> Result<> partition(Node& node) {
    const View image = Cuts ? node.source(0) : node.result();
    const View windows = Cuts ? node.result() : node.source(0);
    const uint64_t side = windows.shape[1];
    const uint64_t across = ceil_div(image.shape[1], side);
    const uint64_t down = ceil_div(image.shape[2], side);
    const uint64_t line = image.shape[0] * side;
    const std::optional<View> pieces = windows.reshaped({line, side, across, down});
    if (!pieces) {
        return Error{"its windows do not fit its image"};
    }
    constexpr uint64_t most_bands = 1024;
    const uint64_t step =
        std::min(down, std::max(band_floats / (line * side * across), down / most_bands + 1));
    const View room = node.temporary(image.type, {line, across, side, step});
    for (uint64_t first = 0; first < down; first += step) {
        const uint64_t count = std::min(step, down - first);
        const View band =
            part_along(image, 2, first * side, std::min((first + count) * side, image.shape[2]));
        const View its_pieces = part_along(*pieces, 3, first, first + count);
        const View in_windows = front_of(room, {line, across, side, count}).permuted({0, 2, 1, 3});
        View padded = front_of(room, {image.shape[0], across * side, count * side, 1});
        if (Cuts) {
            node.become_copy(band, padded).kind = MoveKind::Pad;
            node.become_copy(in_windows, its_pieces);
        } else {
            node.become_copy(its_pieces, in_windows);
            padded.shape = band.shape;
            node.become_copy(padded, band);
        }
    }
    return Done{};
}

/// result[:, key, query] = table[:, query - key + size - 1]. No stride is negative, so each key is
/// a copy of its own.
Result<> relative_positions(Node& node) {
    const View result = node.result();
    const uint64_t size = result.shape[1];
    const View table = node.source(0).permuted({0, 2, 1, 3});
    if (size > 256 || table.shape[2] + 1 < size + result.shape[2]) {
        return Error{"it has over 256 positions, or more than its table"};
    }
    for (uint64_t key = 0; key < size; ++key) {
        const View to = part_along(result, 1, key, key + 1);
        View from = part_along(table, 2, size - 1 - key, table.shape[2]);
        from.shape = to.shape;
        node.become_copy(from, to);
    }
    return Done{};
}

/// Adds one term for each column of a square of keys, and one for each row.
Result<> add_relative_positions(Node& node) {
    const uint64_t side = node.source(1).shape[0];
    const uint64_t squares = node.source(1).rows();
    const auto from = node.source(0).reshaped({side, side, squares, 1});
    const auto to = node.result().reshaped({side, side, squares, 1});
    const auto by_column = node.source(1).reshaped({side, 1, squares, 1});
    const auto by_row = node.source(2).reshaped({1, side, squares, 1});
    if (!from || !to || !by_column || !by_row) {
        return Error{"its operands' shapes do not match"};
    }
    auto& steps = node.become_rows(*from, *to).program.steps;
    steps.push({.op = StepOp::Add, .operand = node.read(*by_column)});
    steps.push({.op = StepOp::Add, .operand = node.read(*by_row)});
    return Done{};
}

constexpr Importer image_table[] = {
    {"IM2COL", 2, 7, im2col},
    {"IM2COL_3D", 2, 10, im2col_3d},
    {"CONV_2D", 2, 6, convolution<WindowKind::Convolution>},
    {"CONV_3D", 2, 12, convolution_3d},
    {"CONV_2D_DW", 2, 6, convolution<WindowKind::Depthwise>},
    {"POOL_1D", 1, 4, pool<1>},
    {"POOL_2D", 1, 7, pool<2>},
    {"UPSCALE", 1, 1, upscale},
    {"TIMESTEP_EMBEDDING", 1, 2, timestep_embedding},
    {"GROUP_NORM", 1, 2, group_norm},
    {"WIN_PART", 1, 3, partition<true>},
    {"WIN_UNPART", 1, 1, partition<false>},
    {"GET_REL_POS", 1, 0, relative_positions},
    {"ADD_REL_POS", 3, 1, add_relative_positions},
};

} // namespace

std::span<const Importer> image_importers() { return image_table; }

} // namespace hexloom::ggml
