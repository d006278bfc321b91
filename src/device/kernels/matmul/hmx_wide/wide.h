#pragma once

// The parts of the wide GEMM; batch/plans/hmx_wide.h has the plan.
//
// The unit hands out 16 bits of a sum, from a place that may differ by column but not by token. So
// every token is scaled to the same length as a vector, just under 2^15. No activation then
// overflows, and no sum exceeds that length times the length of its row of weights.
//
// Each side keeps enough digits only if it has no great outliers, and each is checked as it is
// rounded. A panel with such a token is packed in halves instead, and meets the weights in halves.
// Strips with such a row are multiplied a second time, by what their rounding has left over.

#include "batch/plans/hmx_wide.h"
#include "device/kernels/matmul/hmx_gemm/gemm.h"

namespace hexloom::HEXLOOM_ISA {

/// What both phases of a round know.
class WideRound {
protected:
    explicit WideRound(const Call& call);

    [[nodiscard]] uint32_t* counter(WideCounter which) const {
        return call_.counter(round_ * WideCounters + which);
    }
    [[nodiscard]] U32* factors_of(uint32_t row) const {
        return vectors_of(panels_[row] + params_.left_tiles());
    }

    const Call& call_;
    const WideGemmParams& params_ = call_.params<WideGemmParams>();
    uint32_t round_ = call_.phase() / 2;
    uint32_t chunk_ = round_ % params_.chunks;
    Span columns_ = block_of(chunk_, params_.chunk_columns, params_.activations.shape[0]);
    Span tokens_ =
        block_of(round_ / params_.chunks, params_.round_rows* matrix_side, params_.group_tokens);
    uint32_t rows_ = ceil_div(tokens_.count, matrix_side);
    Tile* panels_[max_wide_rows];
};

/// Runs a task that packs a panel, and all others that the worker gets.
void pack_wide_panels(Call& call, uint32_t task);

/// What is known of each row of a strip that has been rounded to bytes.
struct ByteRows {
    F32 step;     ///< of a byte; NaN if the row is not finite
    I32 sum;      ///< of its bytes
    U32 envelope; ///< the sum of a bound on each of them
};

/// Writes one half of each right tile: the weights' bytes, or with `remainders` what those leave
/// over, in 256ths.
void unpack_wide(const WeightChunk& chunk, bool remainders, F32* steps, U32* to, ByteRows& rows);

/// One tile of results, and the factors of its columns and of its tokens.
struct WideSums {
    const Tile* tile;
    const F32* columns;
    const U32* tokens;
};

/// To rows of one vector.
void drain_side(const WideSums& sums, bool in_halves, F32* to);
/// To rows of two vectors. `adds` keeps what they hold.
void drain_sides(const WideSums (&sums)[2], bool in_halves, bool adds, F32* to);

/// SiLU(gate) * up from integers, to rows of one vector. SiLU is within 1e-3.
void gate_wide(const WideSums& gates, const WideSums& ups, F32* to);

} // namespace hexloom::HEXLOOM_ISA
