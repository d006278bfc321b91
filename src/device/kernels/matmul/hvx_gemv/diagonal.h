#pragma once

// The GEMV's products on the matrix unit, for two to eight tokens.
//
// A left tile of bytes has 64 rows, far more than there are tokens. So a token gets eight: each has
// one sub-block of its activations, and zeros elsewhere. A product with the bare quants then gives
// each sub-block's sum by itself, and the vector units scale 8 sums in place of 256 weights.
//
//                 sub-block 0   sub-block 1   ...   sub-block 7
//   row 8t        [token t   ]  [0         ]        [0         ]
//   row 8t + 1    [0         ]  [token t   ]        [0         ]
//   ...
//
// So a span is one product, or two if its sub-blocks have 16 columns. Sums come back in 16 bits.
// Where they could be longer, the bits that are dropped lie far below the activations' rounding.
//
// A word of results has a byte of each of four sub-blocks: the low bytes in one tile, and the high
// ones in the next. Scales that are bytes meet those as they lie. Joined into halves, they pair the
// first sub-block with the third, and the second with the fourth; so do all 16-bit factors.

#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/matmul/hvx_gemv/weight_queue.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// What unpacking leaves of a span of a strip, apart from its quants. Blocks below 256 have their
/// floats in fixed point here, and so look like one large block.
struct SpanFactors {
    F32 d;
    F32 m;
    U32 scales[4]; ///< signed bytes for blocks of 256, and else halves
    U32 minimums[8];
};
static_assert(sizeof(SpanFactors) + 4 * sizeof(Conversion) == diagonal_factor_bytes);

/// Where some spans go, strip after strip.
struct UnpackedSpans {
    U32* quants;
    Conversion* conversions; ///< two for each product
    SpanFactors* factors;
};

/// The sums of a small block's activations lose this many bits, to fit 16.
inline constexpr int small_sum_shift = 12;

struct DiagonalFormat {
    /// `first` is the place in its row of the first of these spans.
    void (*unpack)(const uint8_t* tiles, uint32_t first, uint32_t spans, const U32* codebook,
                   U32* quants, Conversion* conversions, SpanFactors* factors);
    bool has_minimum;
};
DiagonalFormat diagonal_format_of(Type weights);

/// One worker's view of a command's left tiles, and its own room for products.
class Diagonal {
public:
    explicit Diagonal(const Call& call);

    /// Takes some columns of a token from its row of activations, which has just got them, to the
    /// left tiles. It leaves the row's scales and sums in the form that `multiply` reads.
    void place(uint32_t token, uint32_t column, uint32_t count, uint8_t* row) const;

    /// After this the chunk's tiles are no longer needed.
    void unpack(const Chunk& chunk, const uint8_t* tiles, const CodebookEntry* codebook);
    /// Adds the chunk's products to `sums`, or writes them if it starts its rows. That has a row
    /// for each token, and `unused` is another.
    void multiply(const Chunk& chunk, float* sums, float* unused) const;

private:
    const Call& call_;
    const GemvPlan& plan_;
    Tile* wholes_[most_diagonal_spans];     ///< each span's run, for sub-blocks of 32
    Tile* halves_[2 * most_diagonal_spans]; ///< its two runs, for sub-blocks of 16
    UnpackedSpans unpacked_;
    Type type_ = Type::Count;
    DiagonalFormat format_{};
};

} // namespace hexloom::HEXLOOM_ISA
