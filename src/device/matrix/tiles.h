#pragma once

// A product on the matrix unit, written over four tile operations. hmx.h has them as instructions,
// and model.h in plain C++.
//
// The unit sums in a wide accumulator, but hands out nothing better than a half. So each sum is
// taken twice: once rounded, and once more with that rounded value taken off. Together the two
// halves have 22 bits.

#include "batch/matrix.h"

namespace hexloom {

/// Rows come in pairs, each pair in one vector:
///
///   [row 0, column 0][row 1, column 0][row 0, column 1][row 1, column 1] ... [row 2, column 0] ...
struct alignas(matrix_tile_bytes) HalfTile {
    uint16_t halves[matrix_side / 2][matrix_side][2];

    [[nodiscard]] uint16_t& at(uint32_t row, uint32_t column) {
        return halves[row / 2][column][row % 2];
    }
    [[nodiscard]] uint16_t at(uint32_t row, uint32_t column) const {
        return halves[row / 2][column][row % 2];
    }
};

inline HalfTile* first_tile_from(uint8_t* scratch) {
    const size_t skipped = -reinterpret_cast<uintptr_t>(scratch) % matrix_tile_bytes;
    return reinterpret_cast<HalfTile*>(scratch + skipped);
}

struct TileConstants {
    HalfTile minus_identity;
    /// What the unit applies to each column of a result: a factor of one, and no bias.
    uint32_t conversion[2 * matrix_side];

    void write() {
        for (uint32_t column = 0; column < matrix_side; ++column) {
            for (uint32_t row = 0; row < matrix_side; ++row) {
                minus_identity.at(row, column) = row == column ? 0xBC00 : 0;
            }
            conversion[column] = 0x3C00;
            conversion[matrix_side + column] = 0;
        }
    }
};
static_assert(sizeof(TileConstants) == MatrixPlan::left_at * sizeof(HalfTile));

/// Everything lies in the scratchpad. Counts are of tiles.
struct TileProduct {
    const TileConstants* constants;
    const HalfTile* left;  ///< [rows][depth]
    const HalfTile* right; ///< [depth]
    HalfTile* sums;        ///< [rows] rounded, then [rows] of what rounding left over
    uint32_t rows;
    uint32_t depth; ///< up to 32
};

template <class Unit> void multiply_on(Unit& unit, const TileProduct& product) {
    for (uint32_t pass = 0; pass < 2; ++pass) {
        unit.synchronise();
        for (size_t row = 0; row < product.rows; ++row) {
            unit.clear();
            unit.accumulate(product.left + row * product.depth, product.right, product.depth);
            if (pass == 1) {
                unit.accumulate(product.sums + row, &product.constants->minus_identity, 1);
            }
            unit.store(product.sums[size_t{pass} * product.rows + row]);
        }
    }
    unit.synchronise();
}

} // namespace hexloom
