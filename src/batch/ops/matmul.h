#pragma once

// A matmul prepares its activations once (a row program, then the quantiser), multiplies them by up
// to four weights, and runs each weight's epilogue on the sums before they leave the scratchpad.
//
// Its unit of work is a span: 32 rows of weights by 256 columns. The activations that meet one
// weight matrix are a group: a plane of a batched matmul, or the tokens routed to one expert.

#include "batch/ops/rows.h"
#include "batch/plans/hmx_gemm.h"
#include "batch/plans/hvx_gemv.h"

namespace hexloom {

inline constexpr uint32_t span_columns = 256;
inline constexpr uint32_t max_matmul_parts = 4;
/// Room for one span of any type, unpacked to bytes, with its scales.
inline constexpr uint32_t quantised_panel_bytes = 104 * 128;
/// A host's matrix unit takes tokens in groups of this many, and the vector units the rest.
inline constexpr uint32_t amx_tokens = 16;
/// The dot product kernel takes this many rows of float weights by this many columns at a time.
inline constexpr uint32_t dot_rows = 4;
inline constexpr uint32_t dot_columns = 1024;
/// The NPU's takes a whole strip, and so much of each row.
inline constexpr uint32_t float_strip_row_bytes = 2048;

enum class ActivationFormat : uint8_t { Floats, Blocks, SuperBlocks, HalfBlocks };

/// One token's span for weights with blocks below 256: a scale for each 32 values.
struct BlockRecord {
    int8_t values[span_columns];
    float scale[8];
    float scaled_sum[8];
};

/// The same for weights with a float scale for each 16 values.
struct HalfBlockRecord {
    int8_t values[span_columns];
    float scale[8];
    int16_t sums_of_16[16];
};

/// One token's span for weights with blocks of 256: one scale, so that sums stay in integers.
struct SuperBlockRecord {
    int8_t values[span_columns];
    int16_t sums_of_16[16];
    int16_t sums_of_32[8];
    float scale;
    uint32_t padding[3];
};

inline constexpr uint32_t record_bytes = sizeof(BlockRecord);
static_assert(sizeof(SuperBlockRecord) == record_bytes && sizeof(HalfBlockRecord) == record_bytes);

enum class ActivationHome : uint8_t {
    Scratch,   ///< few tokens: each worker prepares them all, rather than wait at a barrier
    Workspace, ///< prepared by all workers together, in phase 0
    Source,    ///< F32 rows that need no preparing
};

struct MatMulPart {
    Operand weight = no_operand;
    Operand output = no_operand;
    uint16_t padding = 0;
    Steps<4> epilogue;
};

struct MatMulOp {
    RowProgram activations;
    MatMulPart parts[max_matmul_parts];
    uint8_t part_count = 1;
    Operand experts = no_operand;   ///< I32 [experts used, tokens]; makes this MUL_MAT_ID
    bool paired = false;            ///< part 1 has no output: it is the partner of part 0
    bool float_activations = false; ///< the op's precision flag rules out 8 bits
    /// The one output is [columns, tokens]: the sum of each token's slots, in their order, and then
    /// these steps. A task takes its columns through all experts.
    bool mixes = false;
    bool exact_sums = false; ///< the op's precision flag asks for sums of more than 11 bits
    uint8_t unused[2]{};
    Steps<2> after_mixing;

    [[nodiscard]] bool is_weight(Operand operand) const { return operand == parts[0].weight; }
    [[nodiscard]] bool reads_tiles(Operand operand) const { return is_weight(operand); }

    [[nodiscard]] bool may_run_in_place(Operand output, Operand input) const {
        bool in_epilogue = after_mixing.has_binary_operand(input);
        for (const MatMulPart& part : parts) {
            in_epilogue |= part.output == output && part.epilogue.has_binary_operand(input);
        }
        return in_epilogue;
    }
};

/// Tasks count through groups, then token blocks, then parts and columns.
struct MatMulTiling {
    ActivationFormat format{};
    ActivationHome home{};
    bool float_panels = false; ///< outer products rather than dot products
    bool on_amx = false;
    bool float_strips = false;  ///< the NPU's dot products
    bool clean_weights = false; ///< DMA may bypass the cache even if they are not tiled
    uint16_t padding = 0;
    uint32_t token_stride = 0; ///< bytes between prepared activations of neighbouring tokens
    uint32_t span_stride = 0;  ///< and of neighbouring spans
    uint32_t routing_at = 0;   ///< offset of the routing table from the prepared activations
    uint32_t groups = 0;
    uint32_t group_tokens = 0; ///< of a plane; an expert's may be more or fewer
    uint32_t token_block = 0;
    uint32_t token_blocks = 0;
    uint32_t task_columns = 0;               ///< of the output, in whole strips
    uint32_t column_tasks = 0;               ///< of all parts
    uint32_t part_tasks[max_matmul_parts]{}; ///< those that cover each weight's rows
    RowPieces pieces;                        ///< of the activations
    Region prepared, tokens, sums, stream, retiled, panel, slots;
    GemmPlan gemm;
    GemvPlan gemv;
};

using MatMulParams = Params<MatMulOp, MatMulTiling>;

/// Words in the table that sorts (token, slot) pairs by expert; see kernels/matmul/routing.h.
constexpr uint64_t routing_words(uint64_t experts, uint64_t pairs) {
    return 2 + 2 * experts + pairs;
}

} // namespace hexloom
