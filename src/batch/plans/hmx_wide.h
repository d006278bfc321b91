#pragma once

// A long prompt's matmul in the matrix unit's fastest form: 16-bit activations by 8-bit weights,
// 64 rows of them at once.
//
// A round packs up to 512 tokens by one chunk of columns into panels, as hmx_gemm.h has them, and
// then takes all weights past those. A task unpacks two strips, once for all of those tokens. If
// there are several chunks, their sums meet in the output.
//
// A few workers keep the unit busy, and each needs much room to do so. So only the `crew` takes
// tasks, and the scratch of the others holds nothing but panels. The tiles of one of the crew:
//
//   [constants][weights: chunk][results: 2 x rows][results of remainders][its share of the panels]

#include "batch/plans/hmx_gemm.h"

namespace hexloom {

inline constexpr uint32_t max_wide_chunk = 4 * max_gemm_chunk;
inline constexpr uint32_t max_wide_rows = 16; ///< of panels, in a round
/// So many blocks of outputs are on their way at once, in or out.
inline constexpr uint32_t wide_output_slots = 4;
/// So many panels meet the remainders of weights at once.
inline constexpr uint32_t wide_remainder_rows = 4;

/// The counters of each round.
enum WideCounter : uint32_t {
    CacheIsClean,
    PanelsInHalves, ///< a bit for each
    WideCounters,
};

/// Its `format` is that of a panel in halves, whose size all panels have. `folded_steps` is 1 if
/// the epilogue starts by adding a tensor like the output.
struct WideGemmPlan : GemmPlan {
    uint32_t crew = 0;
    uint32_t other_slots = 0; ///< for panels, in the scratch of each worker that is not of the crew
    /// 1 if each round starts by writing the cache back, so that DMA can read around it.
    uint32_t flushes = 0;

    // In tiles.
    /// After a panel's factors come their squares, which a product of two sums needs.
    [[nodiscard]] constexpr uint32_t wide_panel_tiles() const {
        return 2 * panel_tiles() - left_tiles();
    }
    [[nodiscard]] constexpr uint32_t remainders_at() const { return results_at() + 2 * round_rows; }
    [[nodiscard]] constexpr uint32_t crew_panels_at() const {
        return remainders_at() + 2 * wide_remainder_rows;
    }
};

/// Whether all that follows a pair's products is SwiGLU of one by the other.
constexpr bool only_gates(const MatMulOp& op) {
    const Step& step = op.parts[0].epilogue.at[0];
    return op.paired && op.parts[1].epilogue.count == 0 && op.parts[0].epilogue.count == 1 &&
           step.op == StepOp::Swiglu && step.operand == partner_operand;
}

using WideGemmParams = Params<MatMulOp, WideGemmPlan>;
struct MatmulHmxWideKernel : Row<MatMulOp, WideGemmPlan, Unit::HmxBytes> {};

} // namespace hexloom
