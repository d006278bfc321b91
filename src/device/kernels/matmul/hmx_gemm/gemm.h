#pragma once

// The parts of a matmul on the matrix unit; batch/plans/hmx_gemm.h has the plan. Only builds with
// matrix kernels have them.
//
// A half has little range. So within a chunk, each token and each row of the weights is scaled by a
// power of two, and the sums are scaled back in F32 as they are drained. Integers are scaled
// likewise, to their whole range.

#include "batch/plans/hmx_gemm.h"
#include "batch/weight_tiles.h"
#include "device/exec/stream.h"
#include "device/kernels/products/hmx/pack.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {

// Tokens are below 2^3 and weights below 2^15, so a chunk's sum is below 2^29.
inline constexpr uint32_t token_exponent = 2;
inline constexpr uint32_t weight_exponent = 14;
/// Sums are shifted down by as much, which leaves a finite half. The unit does that if it can, and
/// else the weights are shifted.
inline constexpr int gemm_sum_shift = counts_on_store_factor ? weight_exponent : 0;
inline constexpr int gemm_weight_shift = weight_exponent - gemm_sum_shift;
static_assert(max_gemm_chunk <= 1U << 11);

/// From a chunk's high parts to its low ones, in left tiles.
constexpr uint32_t split_tiles(uint32_t columns) { return 2 * ceil_div(columns, 2 * matrix_side); }

/// What `scaled_halves` leaves over, as halves again.
HEXLOOM_INLINE U32 low_halves(FloatPair values, F32 factor) {
    const FloatPair kept = floats_of_halves(scaled_halves(values, {factor, factor}));
    return scaled_halves({fma(values.even, factor, -kept.even), fma(values.odd, factor, -kept.odd)},
                         {1.0F, 1.0F});
}

/// Swaps the middle two of every four words, in both vectors. That is three swaps between them, of
/// which HVX does two in one instruction.
HEXLOOM_INLINE VectorPair swap_middle_words(U32 a, U32 b) {
#ifdef __HVX__
    const VectorPair twice = swap_runs < 4 | 8 > (a, b);
#else
    const VectorPair once = swap_runs<4>(a, b);
    const VectorPair twice = swap_runs<8>(once.first, once.second);
#endif
    return swap_runs<4>(twice.first, twice.second);
}

/// The largest magnitude among some aligned values, in every lane, as bits.
U32 largest_of(const float* values, uint32_t columns);

/// Packs one chunk of one token, which is aligned to a vector, into a panel, and returns the factor
/// that restores its sums. Tokens that share a vector must come in order. The factor comes as
/// bits, since clang copies an F32 that it has returned by a call of memcpy.
///
/// With `swapped`, the middle two of each four halves are swapped, to suit quantised weights: a
/// plane's even and odd bytes lie so.
U32 pack_token(TileFormat format, bool swapped, const float* values, uint32_t columns,
               uint32_t token, Tile* panel);

/// Multiplies an aligned token of whole pairs of vectors by a norm's weights. With `rms_norm` it
/// returns the factor that the results still lack, as bits.
U32 weigh_token(const Step* rms_norm, const F32* weights, const float* values, uint32_t columns,
                float* to);

/// A norm at the end of a program, which `weigh_token` can take from it.
struct TrailingNorm {
    const F32* weights = nullptr;   ///< by which the program ends by multiplying whole rows
    const Step* rms_norm = nullptr; ///< the step before that, if it is one
    uint32_t steps_before;

    TrailingNorm(const Call& call, const RowProgram& program, const RowPieces& pieces);
};

/// A chunk of up to 32 rows of weights, in the scratch.
struct WeightChunk {
    Type type;
    bool tiled;
    Piece piece;
    uint32_t columns;
    const CodebookEntry* codebook;
};

/// Makes a run of right tiles, and returns the factors that restore their sums. Integers also need
/// `conversions`, one for each plane.
F32 unpack_weights(const Call& call, const GemmPlan& params, const WeightChunk& chunk, Tile* to,
                   Conversion* conversions);

/// The rows of an op's shape that a block of tokens stands for.
struct TokenRows {
    uint32_t count;
    uint32_t first = 0;             ///< if they are neighbours
    const uint32_t* list = nullptr; ///< if they may not be

    [[nodiscard]] uint32_t operator[](uint32_t i) const {
        return list != nullptr ? list[i] : first + i;
    }
};

/// Whether a tensor is F32 with the rows of a shape, evenly spaced: then finding one takes no
/// division.
bool has_even_rows(const Tensor& tensor, const uint32_t* shape);

/// Runs the epilogues on blocks of sums, [token][column] with rows of whole vectors.
struct GemmEpilogue {
    const Call& call;
    const GemmPlan& params;
    const uint32_t* shape; ///< of the outputs, but for their width
    TokenRows rows;
    uint32_t left;
    uint32_t columns;

    [[nodiscard]] uint32_t width() const { return align_up(columns, lanes); }

    /// The steps that the plan has not folded. A pair's other sums are in its `partner`.
    void run(const MatMulPart& part, float* sums) const;
    /// True if the results are still on their way: then the sums must stay until `ticket`.
    bool write(const Tensor& output, const float* sums, CopyTicket& ticket) const;
};

} // namespace hexloom::HEXLOOM_ISA
