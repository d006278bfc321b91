#pragma once

#include "device/exec/run.h"
#include "device/units/model.h"

namespace hexloom {

enum class UnitAnswer : uint8_t { Right, Zeros, Wrong };

/// The scratch that `try_halves` needs for a run of so many tiles.
constexpr uint32_t trial_scratch(uint32_t depth) {
    return (MatrixPlan{.row_tiles = 1, .depth_tiles = depth}.sums_at() + 2) * matrix_tile_bytes;
}

/// Has the platform's matrix unit multiply whole numbers in F16, which stand in the first and the
/// last tile of a run. No side is symmetric, sums have both signs, and some nearly cancel: so it
/// shows a wrong layout, a clamp at zero, a run that ends early, and an accumulator that is too
/// narrow. A unit that has no F16 gives zeros.
inline UnitAnswer try_halves(const Platform& platform, Worker& worker, uint32_t depth) {
    const MatrixPlan plan{.row_tiles = 1, .depth_tiles = depth};
    constexpr uint32_t terms = 2 * matrix_side;
    const auto left = [](uint32_t row, uint32_t k) {
        return static_cast<int>((row * 7 + k * k * 3 + row * k) % 61) - 12;
    };
    const auto right = [](uint32_t k, uint32_t column) {
        const bool negative = column % 3 == 0 || (column % 3 == 1 && k >= matrix_side);
        return (static_cast<int>((k * 5 + column * 11 + k * k) % 37) - 4) * (negative ? -1 : 1);
    };

    Tile* tiles = first_tile_from(worker.scratch);
    constants_in(tiles).write(0, TileFormat::Halves, worker.has_store_factor);
    __builtin_memset(tiles + MatrixPlan::left_at, 0, 2 * depth * sizeof(Tile));
    for (uint32_t i = 0; i < matrix_side * terms; ++i) {
        const uint32_t line = i / terms;
        const uint32_t k = i % terms;
        const uint32_t tile = k / matrix_side * (depth - 1);
        tiles[MatrixPlan::left_at + tile].at(line, k % matrix_side) =
            model::to_half(static_cast<float>(left(line, k)));
        tiles[plan.right_at() + tile].at(k % matrix_side, line) =
            model::to_half(static_cast<float>(right(k, line)));
    }
    Tile& sums = tiles[plan.sums_at()];
    __builtin_memset(&sums, 0xFF, sizeof sums);
    platform.multiply_tiles(worker, {.format = TileFormat::Halves,
                                     .left = {tiles + MatrixPlan::left_at},
                                     .right = {tiles + plan.right_at()},
                                     .sums = &sums,
                                     .rows = 1,
                                     .columns = 1,
                                     .depth = depth,
                                     .conversions = constants_in(tiles).conversions});

    bool right_so_far = true;
    bool zeros = true;
    for (uint32_t i = 0; i < matrix_side * matrix_side; ++i) {
        const uint32_t row = i / matrix_side;
        const uint32_t column = i % matrix_side;
        int sum = 0;
        for (uint32_t k = 0; k < terms; ++k) {
            sum += left(row, k) * right(k, column);
        }
        // Either neighbour will do, since the unit's rounding is not documented.
        const int got = sums.at(row, column);
        const int off = got - model::to_half(static_cast<float>(sum));
        right_so_far = right_so_far && off >= -1 && off <= 1;
        zeros = zeros && got == 0;
    }
    return right_so_far ? UnitAnswer::Right : zeros ? UnitAnswer::Zeros : UnitAnswer::Wrong;
}

} // namespace hexloom
