#pragma once

#include "batch/plans/matmul.h"
#include "batch/weight_tiles.h"
#include "device/exec/kernel.h"
#include "device/exec/stream.h"

namespace hexloom::HEXLOOM_ISA {

/// How many streams a GEMV reads its weights in.
HEXLOOM_INLINE uint32_t read_streams(const MatMulParams& params) {
    return has_hexagon_loops ? 1 : params.read_streams;
}

/// Up to 32 rows of weights against some tokens, over all columns.
struct Strip {
    Type type;
    const uint8_t* weights;
    size_t row_stride;
    uint32_t rows;
    bool tiled;
    uint32_t columns;

    const uint8_t* activations;    ///< prepared, in the op's format
    const uint32_t* token_offsets; ///< of each token's first span in them
    uint32_t span_stride;
    uint32_t tokens;

    float* sums; ///< [token][32]; the products are added to them
    size_t sums_stride;
    /// With one token: this many whole, tiled strips, from this one on.
    uint32_t interleaved = 1;
    const CodebookEntry* codebook = nullptr;

    [[nodiscard]] uint32_t spans() const { return ceil_div(columns, span_columns); }
    [[nodiscard]] uint32_t columns_of(uint32_t span) const {
        return smaller(span_columns, columns - span * span_columns);
    }
    [[nodiscard]] HEXLOOM_INLINE const uint8_t* record(uint32_t token, size_t span) const {
        return activations + span * span_stride + token_offsets[token];
    }

    /// A span's weights: its tiles, or else its part of each row.
    [[nodiscard]] HEXLOOM_INLINE Piece span_at(uint32_t span) const {
        const TypeInfo& format = info(type);
        const size_t before = row_bytes(type, size_t{span} * span_columns);
        if (tiled) {
            return {weights + before * tile_rows, columns_of(span) / format.block, tile_bytes(type),
                    tile_bytes(type), true};
        }
        return {weights + before, rows, row_bytes(type, columns_of(span)), row_stride};
    }
};

/// Stores results of the prologue, from `column` on, in the op's format. `token` is where their
/// token's first span lies.
void store_activations(const MatMulParams& params, const float* values, uint32_t column,
                       uint32_t count, uint8_t* token);
/// Whether the token that was stored there had a value that is not finite.
bool is_nonfinite_token(const MatMulParams& params, const uint8_t* token);

using StripProduct = void(const Call& call, const MatMulParams& params, const Strip& strip);

/// For quantised weights and 8-bit activations.
StripProduct multiply_quantised;
/// The same for the types that are `is_expanded`.
StripProduct multiply_expanded;
/// Whichever of those two takes the type.
StripProduct multiply_blocks;

/// Runs the tasks of a StripPlan.
void run_strips(Call& call, StripProduct* product);

} // namespace hexloom::HEXLOOM_ISA
