#pragma once

// An op that needs a temporary goes through its tensors a band at a time, so that it stays small.

#include "host/graph/view.h"

namespace hexloom::ggml {

/// What a band's temporaries should hold.
inline constexpr uint64_t band_floats = 1 << 19;

/// Positions `first` to `end - 1` along an axis.
inline View part_along(View view, size_t axis, uint64_t first, uint64_t end) {
    view.offset += first * view.stride[axis];
    view.shape[axis] = end - first;
    return view;
}

/// The start of a temporary, as a contiguous tensor of another shape.
inline View front_of(View temporary, const Shape& shape) {
    temporary.shape = shape;
    temporary.stride = contiguous_strides(temporary.type, shape);
    return temporary;
}

} // namespace hexloom::ggml
