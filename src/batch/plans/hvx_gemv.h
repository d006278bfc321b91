#pragma once

// The GEMV of a target with DMA: tiled weights against a token or a few.
//
// Weights arrive in chunks, through a ring at the top of each worker's scratch. Every GEMV has its
// ring in the same place, so one's chunks can arrive while earlier commands still run.
//
// A row of activations is quantised once, into the workspace. That is cached memory, from which
// scalar loads are quick. With P for `padded_columns`:
//
//   [P signed bytes][a float scale for each 32][an int32 sum of each 32][an int16 sum of each 16]

#include "batch/plans/matmul.h"

namespace hexloom {

/// The quantiser takes this many columns at a time, so that their scales fill a vector.
inline constexpr uint32_t gemv_quantiser_columns = 1024;

/// Whether a type has a micro-kernel there.
constexpr bool has_gemv(Type type) { return type >= Type::Q8_0 && type <= Type::TQ2_0; }

struct GemvPlan : MatMulTasks {
    uint32_t super_blocks = 0; ///< 256 activations share a scale
    uint32_t padded_columns = 0;
    uint32_t chunk_columns = 0; ///< a chunk has whole strips, unless two would be too long
    uint32_t chunk_strips = 0;
    uint32_t queue_bytes = 0; ///< how far the DMA queue is kept ahead
    Region panel, ring;
    Region spare; ///< holds one chunk of a task that is taken from another worker

    [[nodiscard]] uint32_t scales_at() const { return padded_columns; }
    [[nodiscard]] uint32_t sums_at() const { return padded_columns / 8 * 9; }
    [[nodiscard]] uint32_t half_sums_at() const { return padded_columns / 8 * 10; }
    [[nodiscard]] uint32_t row_bytes() const { return padded_columns / 8 * 11; }
};

struct MatmulGemvKernel : Row<MatMulOp, GemvPlan, Unit::Hvx> {};

/// The counters of a GEMV's command: tasks of the prologue that are claimed, and that are done.
enum GemvCounter : uint8_t { PrologueClaimed, PrologueDone, GemvCounters };

} // namespace hexloom
