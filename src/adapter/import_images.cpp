// The ops of diffusion models and image encoders that are made of more general ones.

#include <algorithm>
#include <cmath>

#include "adapter/bands.h"
#include "adapter/node.h"

namespace hexloom::ggml {
namespace {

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
        node.next_op();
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
        node.next_op();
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
        if (first > 0) {
            node.next_op();
        }
        const uint64_t count = std::min(step, down - first);
        const View band =
            part_along(image, 2, first * side, std::min((first + count) * side, image.shape[2]));
        const View its_pieces = part_along(*pieces, 3, first, first + count);
        const View in_windows = front_of(room, {line, across, side, count}).permuted({0, 2, 1, 3});
        View padded = front_of(room, {image.shape[0], across * side, count * side, 1});
        if (Cuts) {
            node.become_copy(band, padded).kind = MoveKind::Pad;
            node.next_op();
            node.become_copy(in_windows, its_pieces);
        } else {
            node.become_copy(its_pieces, in_windows);
            node.next_op();
            padded.shape = band.shape;
            node.become_copy(padded, band);
        }
    }
    return Done{};
}

/// result[:, key, query] = table[:, query - key + size - 1]. No stride is negative, so each key is
/// a copy of its own.
Result<> relative_positions(Node& node) {
    View to = node.result();
    const uint64_t size = std::exchange(to.shape[1], 1);
    View from = node.source(0).permuted({0, 2, 1, 3});
    if (size > 256 || from.shape[2] + 1 < size + to.shape[2]) {
        return Error{"it has over 256 positions, or more than its table"};
    }
    from.shape = to.shape;
    from.offset += (size - 1) * from.stride[2];
    node.become_copy(from, to);
    for (uint64_t key = 1; key < size; ++key) {
        node.next_op();
        from.offset -= from.stride[2];
        to.offset += to.stride[1];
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
