#pragma once

// The GEMV's products on the matrix unit, for weights of 16 bits and up to 16 tokens.
//
// The weights are the left tiles, which need only their rows interleaved; right ones would have to
// be transposed. A token is two columns of the right tiles: its halves, and what those leave over.
// With the second pass that gives what a sum has lost, that keeps 22 bits throughout.
//
// F16 weights go in as they are. BF16 ones become halves below 16, by a power of two for each row
// of a chunk. Each 1,024 activations are scaled to a sum of magnitudes below 2^11, so a result is a
// finite half unless a weight is above 32 or not finite. The vector units then take its strip.

#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/matmul/hvx_gemv/weight_queue.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// One worker's view of a command's right tiles, and its own room for products.
class HalfProducts {
public:
    explicit HalfProducts(const Call& call);

    /// Takes some columns of a token from its row of activations to the right tiles.
    void place(uint32_t token, uint32_t column, uint32_t count, const uint8_t* row) const;

    void multiply(const Chunk& chunk, const uint8_t* weights);
    /// Adds a strip of those products to `sums`, which has a row for each token. False, with
    /// nothing added, if one of them is not finite.
    [[nodiscard]] bool add(const Chunk& chunk, uint32_t strip, float* sums) const;

private:
    U32 row_units_[most_half_strips]; ///< of BF16, as floats: NaN if a weight is not finite
    const Call& call_;
    const GemvPlan& plan_;
    Tile* runs_[most_diagonal_spans * span_columns / gemv_quantiser_columns];
    Tile* constants_;
    Tile* transposed_ = constants_ + constant_tiles;
    Tile* results_ = transposed_ + 2;
    Tile* weights_ = results_ + size_t{2} * plan_.chunk_strips;
    bool has_constants_ = false;
};

} // namespace hexloom::HEXLOOM_ISA
