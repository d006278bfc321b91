#pragma once

// The matrix unit multiplies 32x32 tiles that lie in the scratchpad.
//
// MatrixPlan is for a kernel that has F32 values: some rows (the left side) and a panel of 32
// columns (the right side), both with `depth` terms. Its region of scratch, from the first address
// that a tile may have:
//
//   [constants][left: rows x depth][right: depth][sums: 2 x rows][a scale for each row][F32 panel]

#include "batch/format.h"

namespace hexloom {

inline constexpr uint32_t matrix_side = 32;
/// A tile's size, and its alignment.
inline constexpr uint32_t matrix_tile_bytes = matrix_side * matrix_side * 2;
/// A kernel's constants come first among its tiles.
inline constexpr uint32_t constant_tiles = 3;

/// What a product takes and gives; device/units/tiles.h describes each.
enum class TileFormat : uint32_t { Halves, ExactHalves, Bytes, SplitIntegers, Wide, SplitHalves };

/// Whether its results come as planes of bytes.
constexpr bool is_integer(TileFormat format) {
    return format == TileFormat::Bytes || format == TileFormat::SplitIntegers;
}
/// The bytes of one operand's element.
constexpr uint32_t element_bytes(TileFormat format) {
    return format == TileFormat::Bytes ? 1 : format == TileFormat::SplitHalves ? 4 : 2;
}
/// Whether a second pass gives what a sum has lost as a half.
constexpr bool has_exact_sums(TileFormat format) {
    return format == TileFormat::ExactHalves || format == TileFormat::SplitHalves;
}

/// The tiles in which one result comes.
constexpr uint32_t planes_of(TileFormat format) {
    constexpr uint32_t planes[] = {1, 2, 3, 6, 1, 2};
    return planes[static_cast<uint32_t>(format)];
}
/// The rows of a left tile, and of a result.
constexpr uint32_t left_rows(TileFormat format) {
    return is_integer(format) ? 2 * matrix_side : matrix_side;
}

/// Both sides are scaled to at most 8, so a sum of this many products is a finite half.
inline constexpr uint32_t max_matrix_depth = 768;

/// F32 values keep 22 bits as two halves, high and low. A product of such is three, side by side
/// along the depth: [high, low, high] by [high, high, low].
inline constexpr uint32_t split_terms = 3;

/// The solver's word on an op's use of the matrix unit.
struct MatrixPlan {
    Region region;
    uint32_t row_tiles = 0;   ///< zero if the op runs on the vector units
    uint32_t depth_tiles = 0; ///< of all terms
    /// 1, or `split_terms`.
    uint32_t terms = 1;
    TileFormat format = TileFormat::ExactHalves; ///< or Halves

    [[nodiscard]] constexpr bool used() const { return row_tiles != 0; }

    // In tiles.
    static constexpr uint32_t left_at = constant_tiles;
    [[nodiscard]] constexpr uint32_t right_at() const { return left_at + row_tiles * depth_tiles; }
    [[nodiscard]] constexpr uint32_t sums_at() const { return right_at() + depth_tiles; }
    [[nodiscard]] constexpr uint32_t scales_at() const { return sums_at() + 2 * row_tiles; }
    [[nodiscard]] constexpr uint32_t panel_at() const { return scales_at() + 2 * row_tiles; }
    [[nodiscard]] constexpr uint32_t tiles() const { return panel_at() + 2 * depth_tiles; }
};

} // namespace hexloom
