#pragma once

// A matmul on the matrix unit. Its activations are packed once, into panels that all workers share;
// each strip of weights is then unpacked by one worker, and meets all of them.
//
// A panel is a row of tiles: the tokens of one tile, by one chunk of columns, and then a vector
// with each token's scale. The panels lie in turn in the scratch of each worker. If they do not all
// fit, the op goes in rounds, each a phase that packs and a phase that multiplies. Before those,
// a mixture of experts has a phase that sorts its tokens.
//
// A worker's region of tiles, from the first address that a tile may have:
//
//   [constants][weights: strips x chunk][results: planes x block x strips][its share of the panels]

#include "batch/plans/hmx.h"
#include "batch/plans/matmul.h"

namespace hexloom {

/// The accumulator is drained once for so many columns, which costs 3% of their time.
inline constexpr uint32_t max_gemm_chunk = 2048;
inline constexpr uint32_t max_gemm_strips = 4;
inline constexpr uint32_t max_gemm_panels = 256; ///< in a round, of all chunks
inline constexpr uint32_t max_gemm_block_tokens = 512;
/// The tokens of a task that packs.
inline constexpr uint32_t gemm_pack_tokens = 8;
/// So many chunks of them are on their way at once.
inline constexpr uint32_t gemm_pack_slots = 4;

struct GemmPlan : MatMulTasks {
    TileFormat format{};
    uint32_t chunk_columns = 0;
    uint32_t chunks = 0;
    uint32_t strips = 0;      ///< of a task, from each weight
    uint32_t round_rows = 0;  ///< rows of panels in a round
    uint32_t block_rows = 0;  ///< those that meet a strip at once
    uint32_t shares = 0;      ///< tasks with the same columns, which take the blocks in turn
    uint32_t panel_slots = 0; ///< in each worker's scratch
    /// 1 if the epilogue starts with the router's weights: they join the tokens' scales instead.
    uint32_t folded_steps = 0;
    Region tokens, stream, retiled, tiles, steps;
    Region partner, spare; ///< blocks like the sums: the other weight's, and an operand

    [[nodiscard]] constexpr uint32_t panel_tokens() const { return left_rows(format); }

    /// A step and a minimum for each 32 columns, or each 16; and one of each to spare.
    [[nodiscard]] constexpr uint64_t steps_bytes(Type type) const {
        return uint64_t{(type == Type::Q2_K ? 4 : 2) * chunk_tiles() + 2} * region_alignment;
    }

    // In tiles.
    [[nodiscard]] constexpr uint32_t chunk_tiles() const {
        return 2 * ceil_div(chunk_columns, 2 * matrix_side);
    }
    [[nodiscard]] constexpr uint32_t strip_tiles() const {
        return chunk_tiles() / 2 * element_bytes(format);
    }
    /// A panel but for its scales.
    [[nodiscard]] constexpr uint32_t left_tiles() const {
        return strip_tiles() * panel_tokens() / matrix_side;
    }
    [[nodiscard]] constexpr uint32_t panel_tiles() const {
        return left_tiles() + panel_tokens() * region_alignment / matrix_tile_bytes;
    }
    [[nodiscard]] constexpr uint32_t results_at() const {
        return constant_tiles + strips * strip_tiles();
    }
    [[nodiscard]] constexpr uint32_t panels_at() const {
        return results_at() + planes_of(format) * block_rows * strips;
    }
};

using GemmParams = Params<MatMulOp, GemmPlan>;
struct MatmulHmxKernel : Row<MatMulOp, GemmPlan, Unit::HmxHalves> {};
struct MatmulHmxExactKernel : Row<MatMulOp, GemmPlan, Unit::HmxHalves> {};
struct MatmulHmxF32Kernel : Row<MatMulOp, GemmPlan, Unit::HmxHalves> {};
struct MatmulHmxInt8Kernel : Row<MatMulOp, GemmPlan, Unit::HmxBytes> {};
struct MatmulHmxInt16Kernel : Row<MatMulOp, GemmPlan, Unit::HmxBytes> {};

} // namespace hexloom
