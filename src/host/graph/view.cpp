#include "host/graph/view.h"

#include "diagnostics/result.h"

namespace hexloom {
namespace {

Shape in_blocks(Type type, Shape shape) {
    shape[0] /= info(type).block;
    return shape;
}

} // namespace

Shape contiguous_strides(Type type, const Shape& shape) {
    const uint64_t row = row_bytes(type, shape[0]);
    return {info(type).bytes, row, row * shape[1], row * shape[1] * shape[2]};
}

View contiguous_view(Type type, const Shape& shape, ValueId value) {
    return {
        .value = value, .type = type, .shape = shape, .stride = contiguous_strides(type, shape)};
}

std::string to_string(const Shape& shape) {
    return text("{}:{}:{}:{}", shape[0], shape[1], shape[2], shape[3]);
}

uint64_t View::extent() const {
    const Shape counts = in_blocks(type, shape);
    uint64_t total = info(type).bytes;
    for (size_t axis = 0; axis < 4; ++axis) {
        total += (counts[axis] - 1) * stride[axis];
    }
    return elements() == 0 ? 0 : total;
}

bool View::contiguous() const { return same_layout(contiguous_view(type, shape)); }

bool View::same_layout(const View& other) const {
    for (size_t axis = 0; axis < 4; ++axis) {
        if (shape[axis] > 1 && stride[axis] != other.stride[axis]) {
            return false;
        }
    }
    return type == other.type && shape == other.shape;
}

View View::permuted(const std::array<size_t, 4>& axes) const {
    View result = *this;
    for (size_t i = 0; i < 4; ++i) {
        result.shape[i] = shape[axes[i]];
        result.stride[i] = stride[axes[i]];
    }
    return result;
}

View View::lifted() const {
    View result = *this;
    result.shape = {1, shape[0], shape[1], shape[2]};
    result.stride = {stride[0], stride[0], stride[1], stride[2]};
    return result;
}

std::optional<View> View::reshaped(const Shape& to) const {
    View result = *this;
    result.shape = to;
    if (result.elements() != elements() || to[0] % info(type).block != 0) {
        return std::nullopt;
    }
    // `run` blocks that are `step` apart have been taken from the old axes, and not yet handed out.
    const Shape old_counts = in_blocks(type, shape);
    const Shape new_counts = in_blocks(type, to);
    uint64_t run = 1;
    uint64_t step = info(type).bytes;
    size_t old_axis = 0;
    for (size_t axis = 0; axis < 4; ++axis) {
        for (; run % new_counts[axis] != 0; ++old_axis) {
            if (old_counts[old_axis] > 1 && run > 1 && stride[old_axis] != run * step) {
                return std::nullopt;
            }
            step = run == 1 ? stride[old_axis] : step;
            run *= old_counts[old_axis];
        }
        result.stride[axis] = step;
        step *= new_counts[axis];
        run /= new_counts[axis];
    }
    return result;
}

} // namespace hexloom
