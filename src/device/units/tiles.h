#pragma once

// The matrix unit's tiles, and the description of a run of products. multiply.h carries one out.
//
// The unit sums in a wide accumulator, but hands out nothing better than a half or a byte. So a
// result may come in several planes:
//
//   Halves         the sum times the conversion's factor, rounded to 11 bits
//   ExactHalves    that, and from a second pass what the rounding lost: 22 bits together
//   SplitHalves    the same for operands of 22 bits: a run of halves, and one of what those leave
//                  over. The products of two such remainders are left out
//   Bytes          three bytes of an integer sum, the lowest first
//   SplitIntegers  operands of 16 bits come as a run of high bytes and a run of low ones. Three
//                  bytes of the sum of high by high, and then three of the sum of high by low and
//                  low by high. The products of two low bytes are left out
//   Wide           as Bytes, but a right tile is two of bytes, for 64 columns, and so gives two
//                  results

#include "batch/plans/hmx.h"

namespace hexloom {

/// Rows come in pairs, each pair in one vector:
///
///   [row 0, column 0][row 1, column 0][row 0, column 1][row 1, column 1] ... [row 2, column 0] ...
///
/// Bytes lie the same way, with four rows in a vector. A left tile and a result then have 64 rows,
/// and a right tile, with its 32, is half as large.
struct alignas(matrix_tile_bytes) Tile {
    uint16_t halves[matrix_side / 2][matrix_side][2];

    [[nodiscard]] uint16_t& at(uint32_t row, uint32_t column) {
        return halves[row / 2][column][row % 2];
    }
    [[nodiscard]] uint16_t at(uint32_t row, uint32_t column) const {
        return halves[row / 2][column][row % 2];
    }
};

/// The offset of an element in a run of tiles of bytes.
constexpr size_t byte_at(size_t row, size_t column) {
    return (row / 4 * matrix_side + column) * 4 + row % 4;
}

inline Tile* first_tile_from(uint8_t* scratch) {
    const size_t skipped = -reinterpret_cast<uintptr_t>(scratch) % matrix_tile_bytes;
    return reinterpret_cast<Tile*>(scratch + skipped);
}

/// The half 2^exponent, from -14 to 15.
constexpr uint16_t half_power(int exponent) { return static_cast<uint16_t>((exponent + 15) << 10); }

/// What the unit does to each column of a result as it stores it.
struct alignas(256) Conversion {
    uint32_t control[matrix_side]; ///< halves: the factor. Bytes: see `byte_control`.
    int32_t bias[matrix_side];     ///< bytes: added to the sum first

    void set(uint32_t word) {
        for (uint32_t column = 0; column < matrix_side; ++column) {
            control[column] = word;
            bias[column] = 0;
        }
    }
};

/// Byte sums drop this many low bits, so that 2,048 products fit three planes.
inline constexpr uint32_t dropped_sum_bits = 2;
/// The mixed products of split integers are twice as many.
inline constexpr uint32_t dropped_mixed_bits = dropped_sum_bits + 1;
inline constexpr uint32_t byte_planes = planes_of(TileFormat::Bytes);
/// Selects one plane of a sum.
constexpr uint32_t byte_control(uint32_t plane, uint32_t dropped_bits) {
    return (24 - dropped_bits - 8 * plane) << 10;
}

struct TileConstants {
    /// Turns a stored result back into minus the sum that it came from.
    Tile undo;
    Conversion conversions[16];

    /// Makes conversions[0] multiply by 2^-shift. A unit that has no factor takes no shift, and
    /// wants zero in its place.
    void write(int shift, TileFormat format, bool has_factor) {
        conversions[0].set(has_factor ? half_power(-shift) : 0);
        if (has_exact_sums(format)) {
            __builtin_memset(&undo, 0, sizeof undo);
            for (uint32_t i = 0; i < matrix_side; ++i) {
                undo.at(i, i) = half_power(shift) | 0x8000U;
            }
        }
    }
};
static_assert(sizeof(TileConstants) == constant_tiles * sizeof(Tile));

inline TileConstants& constants_in(Tile* tiles) { return *reinterpret_cast<TileConstants*>(tiles); }

/// Runs of tiles, evenly spaced or wherever a list says.
struct TileRuns {
    const Tile* first = nullptr;
    size_t pitch = 0;
    const Tile* const* list = nullptr;

    [[nodiscard]] const Tile* operator[](size_t i) const {
        return list != nullptr ? list[i] : first + i * pitch;
    }
};

/// The operands of one instruction: runs of the same size, which cross no boundary of the unit.
struct TileStep {
    const Tile* left;
    const Tile* right;
    uint32_t last_byte;
    uint32_t is_last; ///< of its sum
};

/// For right tiles that lie in pages, as attention's keys and values do. The list of `right` has
/// the pages, and no run of either side may cross the unit's boundary within a page.
struct TilePages {
    static constexpr uint32_t length = 8;

    /// Each page has `length` of the right runs, or else that many terms of every run.
    bool has_terms;
    uint32_t first; ///< run or term, counted through the pages
    /// With terms: the last right run, which is the same for each page. Its results come after all
    /// the others of their plane. With runs: the tile by which the addends are multiplied.
    const Tile* constants;
    uint32_t offset = 0;           ///< with terms: of the other runs, in their page
    uint32_t sums_pitch = 0;       ///< with runs: from row to row
    const Tile* addends = nullptr; ///< with runs, if given: one for all results of each row
};

/// Every run of `left` by every run of `right`. Counts are of tiles, and all tiles and conversions
/// lie in the scratchpad.
struct TileProduct {
    TileFormat format;
    TileRuns left;
    TileRuns right;
    Tile* sums; ///< [plane][row][column]
    uint32_t rows;
    uint32_t columns;
    uint32_t depth;
    const Conversion* conversions; ///< one; for integers, [column][plane]
    const Tile* undo = nullptr;    ///< for ExactHalves
    // For the split formats: the tiles from a run's high parts to its low ones.
    uint32_t left_low = 0;
    uint32_t right_low = 0;
    /// For Bytes: each result has a right run of its own, and two conversions. The runs lie in
    /// `sums`, [column][row], and each starts with its result's two planes afterwards. They are at
    /// most eight tiles deep, and neither they nor the left ones cross the unit's boundary.
    bool in_place = false;
    /// For Wide, and perhaps for Halves: in place of runs, the steps of one row after another.
    /// Their `sums` are [row][column][plane].
    const TileStep* steps = nullptr;
    /// For Halves and ExactHalves. The second plane then has a conversion of its own.
    const TilePages* pages = nullptr;
    /// Runs straight afterwards, and may read these results.
    const TileProduct* next = nullptr;

    [[nodiscard]] size_t plane_tiles() const { return size_t{rows} * columns; }
};

/// One instruction takes at most this many tiles from each side.
inline constexpr uint32_t deepest_step = 32;
/// And neither operand may cross a multiple of this address.
inline constexpr uint32_t operand_boundary = 256 << 10;

/// The bytes from an address to the next of those.
inline uint32_t room_from(const void* at) {
    return operand_boundary -
           static_cast<uint32_t>(reinterpret_cast<uintptr_t>(at) % operand_boundary);
}

/// Lists the steps for two runs of up to `deepest_step` tiles, three at most, and returns their
/// end.
inline TileStep* cut_into_steps(const Tile* left, const Tile* right, uint32_t depth, TileStep* to) {
    while (depth > 0) {
        const uint32_t step =
            smaller(depth, smaller(room_from(left), room_from(right)) / matrix_tile_bytes);
        *to++ = {left, right, step * matrix_tile_bytes - 1, 0};
        left += step;
        right += step;
        depth -= step;
    }
    return to;
}

} // namespace hexloom
