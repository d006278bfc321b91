#pragma once

// The running softmax of one row of tiles for prefill-hmx-shared. A vector of statistics has the
// whole row: its word i is of the two queries in a tile's vector i.

#include "device/kernels/attention/hmx/shared_products.h"
#include "device/kernels/attention/hmx/weights.h"

namespace hexloom::HEXLOOM_ISA {

struct RowStatistics {
    I16 highest;
    FloatPair total; ///< weight
};

/// What turns the sums of a row's last block into its results.
struct RowEnd {
    float factor;      ///< besides the inverse of the total weight
    const float* sink; ///< its score, or null
};

struct RowSoftmax {
    F32* sums;    ///< [token][vector]
    size_t width; ///< in vectors
    bool rotated; ///< see SharedProducts::Results
    bool has_sums;
    RowStatistics summed; ///< of those
    I16 highest;          ///< from which scores' distances are taken

    /// Whether `weigh_roughly` can take that off.
    [[nodiscard]] bool is_highest_moderate() const;

    /// Raises `highest` to about one above the scores in some tiles, and writes it for the unit.
    /// False if it is beyond `score_limit`.
    [[nodiscard]] bool raise_highest(Tile* scores, uint32_t count, Tile& to);

    /// Joins a block's weighted sums with those so far. With an `end`, `sums` then has the results.
    /// False if a sum was too large for a half, or in the end a query has seen no score.
    [[nodiscard]] bool add(const SharedProducts::Results& results, const RowEnd* end);
};

} // namespace hexloom::HEXLOOM_ISA
