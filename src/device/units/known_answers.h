#pragma once

#include "device/exec/run.h"
#include "device/units/model.h"

namespace hexloom {

/// Whether the platform's matrix unit gives a product of whole numbers exactly. No side is
/// symmetric, sums have both signs, and most need more digits than a half has: so it shows a wrong
/// layout, a clamp at zero, a lost factor, and an accumulator that is too narrow. Uses 32 KiB of
/// the scratch.
inline bool matrix_unit_answers(const Platform& platform, Worker& worker) {
    constexpr MatrixPlan plan{.row_tiles = 2, .depth_tiles = 2};
    constexpr int shift = 3;
    constexpr uint32_t size = 2 * matrix_side;
    const auto left = [](uint32_t row, uint32_t k) {
        return static_cast<int>((row * 7 + k * k * 3 + row * k) % 61) - 12;
    };
    const auto right = [](uint32_t k, uint32_t column) {
        return (static_cast<int>((k * 5 + column * 11 + k * k) % 37) - 4) *
               (column % 3 == 0 ? -1 : 1);
    };

    Tile* tiles = first_tile_from(worker.scratch);
    auto* constants = reinterpret_cast<TileConstants*>(tiles);
    constants->write(shift, TileFormat::ExactHalves);
    for (uint32_t i = 0; i < size * size; ++i) {
        const uint32_t row = i / size;
        const uint32_t k = i % size;
        tiles[MatrixPlan::left_at + row / matrix_side * 2 + k / matrix_side].at(
            row % matrix_side, k % matrix_side) = model::to_half(static_cast<float>(left(row, k)));
        tiles[plan.right_at() + k / matrix_side].at(k % matrix_side, row % matrix_side) =
            model::to_half(static_cast<float>(right(k, row % matrix_side)));
    }
    Tile* sums = tiles + plan.sums_at();
    __builtin_memset(sums, 0xFF, 4 * sizeof(Tile));
    platform.multiply_tiles(worker, {.format = TileFormat::ExactHalves,
                                     .left = {tiles + MatrixPlan::left_at, plan.depth_tiles},
                                     .right = {tiles + plan.right_at()},
                                     .sums = sums,
                                     .rows = plan.row_tiles,
                                     .columns = 1,
                                     .depth = plan.depth_tiles,
                                     .conversions = constants->conversions,
                                     .undo = &constants->undo});

    for (uint32_t i = 0; i < size * matrix_side; ++i) {
        const uint32_t row = i / matrix_side;
        const uint32_t column = i % matrix_side;
        int expected = 0;
        for (uint32_t k = 0; k < size; ++k) {
            expected += left(row, k) * right(k, column);
        }
        const auto part = [&](uint32_t first) {
            return model::from_half(sums[first + row / matrix_side].at(row % matrix_side, column));
        };
        if ((part(0) + part(2)) * (1 << shift) != static_cast<float>(expected)) {
            return false;
        }
    }
    return true;
}

} // namespace hexloom
