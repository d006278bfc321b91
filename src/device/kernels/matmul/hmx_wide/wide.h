#pragma once

// The parts of the wide GEMM; batch/plans/hmx_wide.h has the plan.
//
// A scale can differ by token and by row, but not along a sum. With so few scales a byte is too
// coarse for either side, and there is time for only two products. So both sides have two digits,
// and the unit adds a1 * w1 and a2 * w2:
//
//   an activation, an integer A below 2^11     8 * a1 + 7 * a2 = A, with a1 and a2 near A / 15
//   a weight, a real number w below 2^7        w1 = round(w), and w1 + w2 = round(w * 15 / 8)
//
// If w1 were w and w2 were w * 7 / 8, that would be A * w / 8. Their errors are each multiplied by
// about A / 15, and so count only by their sum, which has 9 bits. What is left is their difference
// times that of a1 and a2, which is no more than the error of A itself.
//
// Each side keeps enough digits only if it has no great outliers, and each is checked as it is
// rounded. A panel with such a token is packed in halves instead, and meets the weights in halves.
// Strips with such a row are multiplied a second time, by what their rounding has left over.
//
// A tile of columns has two left tiles, and two right ones:
//
//   left, in digits     [a1][a2] [a1][a2] ...       vector i has tokens 4i, 4i + 2, 4i + 1, 4i + 3
//   left, in halves     [16 tiles][16 tiles]        it has 4i and 4i + 1, and then the other two
//   right               [w1 of both strips][w2 of both strips] ...

#include "batch/plans/hmx_wide.h"
#include "device/kernels/matmul/hmx_gemm/gemm.h"

namespace hexloom::HEXLOOM_ISA {

/// What the first digit counts; the second counts one less.
inline constexpr int wide_radix = 8;
/// Remainders count in 2^-6 of a digit.
inline constexpr int remainder_bits = 6;
inline constexpr uint32_t most_panel_pieces = max_wide_chunk / wide_piece_columns;

/// What both phases of a round know.
class WideRound {
protected:
    explicit WideRound(const Call& call);

    [[nodiscard]] uint32_t counter_number(WideCounter which) const {
        return round_ * WideCounters + which;
    }
    [[nodiscard]] uint32_t* counter(WideCounter which) const {
        return call_.counter(counter_number(which));
    }
    [[nodiscard]] Span tokens_of(uint32_t row) const {
        const Span own = block_of(row, wide_panel_tokens, tokens_.count);
        return {tokens_.first + own.first, own.count};
    }
    /// Calls use(piece, its first tile of columns, their number).
    template <class Use> HEXLOOM_INLINE void each_piece(uint32_t row, const Use& use) const {
        Tile* const* piece = pieces_ + size_t{row} * params_.panel_pieces();
        const uint32_t tiles = columns_.count / matrix_side;
#pragma GCC unroll 1
        for (uint32_t first = 0; first < tiles; first += wide_piece_tiles / 2) {
            use(*piece++, first, smaller(wide_piece_tiles / 2, tiles - first));
        }
    }
    [[nodiscard]] U32* factors_of(uint32_t row) const {
        const uint32_t tile = row * wide_factor_tiles;
        return vectors_of(factor_pieces_[tile / wide_piece_tiles] + tile % wide_piece_tiles);
    }

    const Call& call_;
    const WideGemmParams& params_ = call_.params<WideGemmParams>();
    uint32_t round_ = call_.phase() / 2;
    uint32_t chunk_ = round_ % params_.chunks;
    Span columns_ = block_of(chunk_, params_.chunk_columns, params_.activations.shape[0]);
    Span tokens_ = block_of(round_ / params_.chunks, (params_.round_rows * wide_panel_tokens),
                            params_.group_tokens);
    uint32_t rows_ = ceil_div(tokens_.count, wide_panel_tokens);

private:
    Tile* pieces_[max_wide_rows * (most_panel_pieces + 1)];
    Tile* const* factor_pieces_ = pieces_ + size_t{params_.round_rows} * params_.panel_pieces();
};

/// Runs a task that packs, and all others that the worker gets.
void pack_wide_panels(Call& call, uint32_t task);

/// What is known of each row of a strip that has been rounded to digits.
struct DigitRows {
    F32 step;     ///< of w; NaN if the row is not finite
    I32 sum;      ///< of its digits
    U32 envelope; ///< the sum of a bound on each w
};

/// Writes one half of each right tile: the weights' digits, or what those leave over.
void unpack_wide(const WeightChunk& chunk, bool remainders, F32* steps, U32* to, DigitRows& rows);

/// The results of a panel and a strip, and the factors of their columns and of their tokens.
///
/// They come as three planes of bytes. The first two are a signed number of 16 bits, and the third
/// counts how often that has wrapped, which it seldom has. Results in halves take two tiles, and
/// lie as left ones do.
struct WideSums {
    Tile* tiles;
    const F32* columns;
    const U32* tokens;
};

/// Not zero if a result of either strip has wrapped, among so many tokens.
U32 find_wraps(const Tile* both, uint32_t tokens);
/// Turns planes into halves of 2^-8 of their value.
void join_planes(Tile* planes);
/// Adds planes to such halves, times 2 to a power from -14 to -1 for each column.
void add_planes(const Tile* planes, const I32& exponents, Tile* halves);

/// To rows of one vector.
void drain_side(const WideSums& sums, bool in_halves, F32* to);
/// To rows of two vectors. `adds` keeps what they hold.
void drain_sides(const WideSums (&sums)[2], bool in_halves, bool adds, F32* to);

/// From the planes of both strips to scaled halves, in rows of two vectors.
void drain_halves(const Tile* both, U32* to);

/// Scaled halves of a gate count in 2^15 times the product of its sums' factors.
inline constexpr int gated_halves_shift = 15;

/// SiLU(gate) * up from planes, to rows of one vector: floats, or scaled halves. SiLU is within
/// 1e-3, and half a unit of the gate's sum.
void gate_wide(const WideSums& gates, const WideSums& ups, bool in_halves, F32* to);

/// Turns one strip of some rows of floats into scaled halves with these factors for the tokens, and
/// writes those of the columns.
void shrink_to_halves(F32* rows, size_t pitch, uint32_t count, const F32* tokens, F32& columns);

} // namespace hexloom::HEXLOOM_ISA
