#pragma once

#include "batch/ops/move.h"

namespace hexloom {

/// The tiles of one part. A tile spans the first two of `axes`.
struct MoveGrid {
    uint8_t axes[4] = {0, 1, 2, 3};
    uint32_t tile[2]{};
    uint32_t tiles = 0;
    uint32_t tiles_per_task = 0;

    [[nodiscard]] uint32_t tasks() const { return ceil_div(tiles, tiles_per_task); }
};

struct MovePlan {
    MoveGrid grids[2];
    Region floats;
};

struct MoveKernel : Row<MoveOp, MovePlan> {};

} // namespace hexloom
