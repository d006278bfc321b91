#pragma once

// The GEMV of a target with DMA: tiled or float weights against a token or a few, or their experts.
//
// Weights arrive in chunks, through a ring at the top of each worker's scratch. Every GEMV has its
// ring in the same place, so one's chunks can arrive while earlier commands still run.
//
// A row of activations is quantised once, into the workspace. That is cached memory, from which
// scalar loads are quick. With P for `padded_columns`:
//
//   [P signed bytes][a float scale for each 32][an int32 sum of each 32][an int16 sum of each 16]
//
// Float weights meet floats. Each 1,024 of those have a power of two near their mean magnitude:
//
//   [P floats][that power, for each 32]
//
// With two to eight tokens the matrix unit may multiply; kernels/matmul/hvx_gemv/diagonal.h says
// how. The activations are then also left tiles, which lie in turn in the scratch of each worker.
// A worker's region of tiles:
//
//   [its share of the left tiles][a chunk's quants, and then its sums][conversions][factors]
//
// For weights of 16 bits, half_products.h there says how, and the activations are right tiles:
//
//   [its share of those][constants][two to transpose into][a chunk's results][its weights]

#include "batch/plans/hmx.h"
#include "batch/plans/matmul.h"

namespace hexloom {

/// The quantiser takes this many columns at a time, so that their scales fill a vector.
inline constexpr uint32_t gemv_quantiser_columns = 1024;

/// Whether a type has a micro-kernel there.
constexpr bool has_gemv(Type type) { return type >= Type::Q8_0 && type <= Type::TQ2_0; }

/// So many tokens that have chosen the same expert share one copy of its weights.
inline constexpr uint32_t most_shared_choices = 4;
/// Of all tokens together.
inline constexpr uint32_t most_gemv_choices = 512;
/// Later ones are not shared.
inline constexpr uint32_t most_gemv_experts = 512;

inline constexpr uint32_t most_diagonal_tokens = 8;
/// Their sums share the loads of the weights' factors.
inline constexpr uint32_t diagonal_tokens_together = 4;
inline constexpr uint32_t most_diagonal_spans = 128;
// What one span takes. The first is also the alignment of the region.
inline constexpr uint32_t diagonal_left_bytes = span_columns / matrix_side * matrix_tile_bytes;
inline constexpr uint32_t diagonal_right_bytes = diagonal_left_bytes / 2;
inline constexpr uint32_t diagonal_factor_bytes = 22 * 128;

/// Each takes two columns of a tile.
inline constexpr uint32_t most_half_tokens = matrix_side / 2;
inline constexpr uint32_t most_half_strips = 8; ///< in a chunk

struct GemvPlan : MatMulTasks {
    uint16_t floats = 0;       ///< the weights are, and so the activations
    uint16_t super_blocks = 0; ///< 256 activations share a scale
    uint32_t padded_columns = 0;
    uint32_t chunk_columns = 0; ///< a chunk has whole strips, unless two would be too long
    uint32_t chunk_strips = 0;
    uint32_t queue_bytes = 0; ///< how far the DMA queue is kept ahead
    Region panel, ring;
    Region spare; ///< holds one chunk of a task that is taken from another worker

    // On the matrix unit.
    Region tiles;
    uint32_t left_spans = 0; ///< in each worker's scratch
    uint16_t has_wholes = 0; ///< 1 if there are left tiles for sub-blocks of 32
    uint16_t has_halves = 0; ///< and of 16

    /// There a stolen chunk is no more than this of one strip, to leave room for the others.
    [[nodiscard]] uint32_t stolen_columns() const {
        return smaller(chunk_columns, 4 * span_columns);
    }
    [[nodiscard]] uint32_t left_bytes() const {
        return left_spans * (has_wholes + has_halves) * diagonal_left_bytes;
    }
    [[nodiscard]] uint32_t scales_at() const { return padded_columns * (floats != 0 ? 4 : 1); }
    [[nodiscard]] uint32_t sums_at() const { return padded_columns / 8 * 9; }
    [[nodiscard]] uint32_t half_sums_at() const { return padded_columns / 8 * 10; }
    [[nodiscard]] uint32_t row_bytes() const {
        return padded_columns / 8 * (floats != 0 ? 33 : 11);
    }
};

struct MatmulGemvKernel : Row<MatMulOp, GemvPlan, Unit::Hvx> {};
struct MatmulGemvHmxKernel : Row<MatMulOp, GemvPlan, Unit::HmxBytes> {};
struct MatmulGemvHalvesKernel : Row<MatMulOp, GemvPlan, Unit::HmxHalves> {};

/// The counters of a GEMV's command: tasks of the prologue that are claimed, and that are done,
/// whether one of them met an activation that is not finite, and its own tasks that are claimed.
enum GemvCounter : uint8_t { PrologueClaimed, PrologueDone, AnyNonfinite, Claimed, GemvCounters };

} // namespace hexloom
