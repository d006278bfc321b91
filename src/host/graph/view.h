#pragma once

#include <array>
#include <optional>
#include <string>

#include "batch/codebook.h"
#include "batch/scaled_halves.h"

namespace hexloom {

using ValueId = uint32_t;
using Shape = std::array<uint64_t, 4>;

/// How an op uses an operand. `None` is an empty slot: operands keep their positions when ops fuse.
enum class Use : uint8_t { None, Read, Write };

/// Some of a value's bytes, seen as a tensor.
struct View {
    ValueId value = 0;
    Use use = Use::None;
    Type type{};
    bool tiled = false;
    uint64_t offset = 0; ///< in the value
    Shape shape{1, 1, 1, 1};
    Shape stride{};                          ///< in bytes; stride[0] leads from block to block
    const CodebookEntry* codebook = nullptr; ///< if its type has one; it outlives all graphs
    HalvesFactors factors;                   ///< among the operands of the same op

    [[nodiscard]] uint64_t rows() const { return shape[1] * shape[2] * shape[3]; }
    [[nodiscard]] uint64_t elements() const { return shape[0] * rows(); }
    /// Of its elements alone.
    [[nodiscard]] uint64_t bytes() const { return row_bytes(type, shape[0]) * rows(); }
    [[nodiscard]] uint64_t stored_bytes() const { return factors ? bytes() / 2 : bytes(); }
    /// From its first byte to its last.
    [[nodiscard]] uint64_t extent() const;
    [[nodiscard]] bool dense_rows() const { return stride[0] == info(type).bytes; }
    [[nodiscard]] bool contiguous() const;
    /// Whether each element of one lies where the same element of the other does, if both start at
    /// the same byte.
    [[nodiscard]] bool same_layout(const View& other) const;
    [[nodiscard]] bool same_elements(const View& other) const {
        return value == other.value && offset == other.offset && same_layout(other);
    }

    /// The same elements in the same order, if strides can describe them in this shape.
    [[nodiscard]] std::optional<View> reshaped(const Shape& to) const;
    /// Axis i of the result is `axes[i]` of this view.
    [[nodiscard]] View permuted(const std::array<size_t, 4>& axes) const;
    /// With each element in a row of its own, as a row program wants its indices. Axis 3 is lost.
    [[nodiscard]] View lifted() const;
};

Shape contiguous_strides(Type type, const Shape& shape);
View contiguous_view(Type type, const Shape& shape, ValueId value = 0);

/// Positions `first` to `end - 1` along an axis.
inline View part_along(View view, size_t axis, uint64_t first, uint64_t end) {
    view.offset += first * view.stride[axis];
    view.shape[axis] = end - first;
    return view;
}

/// Such as "64:9:1:1".
std::string to_string(const Shape& shape);

} // namespace hexloom
