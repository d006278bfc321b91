#pragma once

// A long prompt's matmul in the matrix unit's fastest form: bytes by bytes, 64 tokens by 64 rows of
// weights at once. Each number is two digits; device/kernels/matmul/hmx_wide/wide.h has their
// arithmetic.
//
// A round packs up to 512 tokens by one chunk of columns into panels, and then takes all weights
// past those. A task unpacks two strips, once for all of those tokens. If there are several chunks,
// their sums meet in the output.
//
// A panel has 64 tokens. It lies in pieces, each as much as one instruction takes, so that panels
// can fill whatever room there is. After theirs come the pieces with the tokens' factors.
//
// A few workers keep the unit busy, and each needs much room to do so. So only the `crew` takes
// tasks, and the scratch of the others holds nothing but pieces. The tiles of one of the crew:
//
//   [constants][weights: 2 x chunk][results: rows x 2 x 3][those of remainders][its pieces]

#include "batch/plans/hmx_gemm.h"

namespace hexloom {

inline constexpr uint32_t max_wide_chunk = 2 * max_gemm_chunk;
inline constexpr uint32_t max_wide_rows = 8; ///< of panels, in a round
inline constexpr uint32_t wide_panel_tokens = 2 * matrix_side;
static_assert(wide_panel_tokens == halves_panel_tokens);
inline constexpr uint32_t wide_pack_tokens = 16; ///< of a task that packs
inline constexpr uint32_t wide_piece_tiles = 32;
inline constexpr uint32_t wide_piece_columns = wide_piece_tiles / 2 * matrix_side;
/// A vector with each token's factor, and then one with its square, which a product of two sums
/// needs.
inline constexpr uint32_t wide_factor_tiles =
    2 * wide_panel_tokens * region_alignment / matrix_tile_bytes;
/// The results of a panel and two strips.
inline constexpr uint32_t wide_result_tiles = 2 * planes_of(TileFormat::Bytes);
/// So many blocks of outputs are on their way at once, in or out.
inline constexpr uint32_t wide_output_slots = 4;

/// The counters of each round.
enum WideCounter : uint32_t {
    Packers,
    CacheIsClean,
    PanelsInHalves, ///< a bit for each
    CrewStarted,
    CrewUnpacked, ///< tasks
    PanelTasks,   ///< that have packed, for each
    WideCounters = PanelTasks + max_wide_rows,
};

/// Its `format` is that of a panel in halves, and `panel_slots` counts pieces. `folded_steps` is 1
/// if the epilogue starts by adding a tensor like the output.
struct WideGemmPlan : GemmPlan {
    uint32_t crew = 0;
    uint32_t other_slots = 0; ///< for pieces, in the scratch of each worker that is not of the crew
    /// 1 if each round starts by writing the cache back, so that DMA can read around it.
    uint32_t flushes = 0;
    HalvesFactors source_factors;
    HalvesFactors output_factors[max_matmul_parts];
    uint16_t padding = 0;

    [[nodiscard]] constexpr uint32_t panel_pieces() const {
        return ceil_div(chunk_columns, wide_piece_columns);
    }
    [[nodiscard]] constexpr uint32_t round_pieces() const {
        return round_rows * panel_pieces() +
               ceil_div(round_rows * wide_factor_tiles, wide_piece_tiles);
    }

    // In tiles.
    [[nodiscard]] constexpr uint32_t sums_at() const { return constant_tiles + 2 * chunk_tiles(); }
    [[nodiscard]] constexpr uint32_t remainders_at() const {
        return sums_at() + round_rows * wide_result_tiles;
    }
    [[nodiscard]] constexpr uint32_t pieces_at() const {
        return remainders_at() + wide_result_tiles;
    }
};

/// The levels of the other quantised types would get too little of a digit's range for the
/// accuracy bound.
constexpr bool fills_digits(Type type) {
    return info(type).quantised() && !is_expanded(type) && type != Type::Q1_0 &&
           type != Type::Q2_0 && type != Type::MXFP4;
}

using WideGemmParams = Params<MatMulOp, WideGemmPlan>;
struct MatmulHmxWideKernel : Row<MatMulOp, WideGemmPlan, Unit::HmxBytes> {};

} // namespace hexloom
