#pragma once

// What all matmul kernels share, and the plan of those that go a strip of 32 rows at a time. Their
// unit of work is a span: a strip by 256 columns. The activations that meet one weight matrix are a
// group: a plane of a batched matmul, or the tokens routed to one expert.

#include "batch/ops/matmul.h"
#include "batch/plans/rows.h"

namespace hexloom {

inline constexpr uint32_t span_columns = 256;
/// Room for one span of any type, unpacked to bytes, with its scales.
inline constexpr uint32_t quantised_panel_bytes = 104 * 128;
/// A host's matrix unit takes tokens in groups of this many.
inline constexpr uint32_t amx_tokens = 16;
/// With fewer, its lead in `scripts/bench --amx` is within the error of that model.
inline constexpr uint32_t fewest_amx_tokens = 14;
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

/// Words in the table that sorts (token, slot) pairs by expert; see kernels/matmul/routing.h.
constexpr uint64_t routing_words(uint64_t experts, uint64_t pairs) {
    return 2 + 2 * experts + pairs;
}

/// The start of every matmul kernel's plan. A column task is some columns of one part's output.
struct MatMulTasks {
    uint32_t groups = 0;
    uint32_t group_tokens = 0; ///< of a plane; an expert's may be more or fewer
    uint32_t token_block = 0;
    uint32_t task_columns = 0;               ///< of the output, in whole strips
    uint32_t column_tasks = 0;               ///< of all parts
    uint32_t part_tasks[max_matmul_parts]{}; ///< those that cover each weight's rows
    RowPieces pieces;                        ///< of the activations
    Region sums;

    struct Columns {
        uint32_t part;
        uint32_t left;
    };

    [[nodiscard]] HEXLOOM_INLINE Columns columns_of(uint32_t column_task) const {
        uint32_t part = 0;
        for (; column_task >= part_tasks[part]; ++part) {
            column_task -= part_tasks[part];
        }
        return {part, column_task * task_columns};
    }
};

/// Tasks count through groups, then token blocks, then column tasks.
struct StripPlan : MatMulTasks {
    ActivationFormat format{};
    ActivationHome home{};
    uint8_t whole_vectors = 0; ///< float activations are padded with zeros, for dot products
    uint8_t read_streams = 1;  ///< of a GEMV's weights: 1 or 2
    uint32_t token_stride = 0; ///< bytes between prepared activations of neighbouring tokens
    uint32_t span_stride = 0;  ///< and of neighbouring spans
    uint32_t routing_at = 0;   ///< offset of the routing table from the prepared activations
    uint32_t token_blocks = 0;
    Region prepared, tokens, stream, retiled, panel, slots;
};

using MatMulParams = Params<MatMulOp, StripPlan>;
struct MatmulKernel : Row<MatMulOp, StripPlan> {};
struct MatmulAmxKernel : Row<MatMulOp, StripPlan, Unit::Amx> {};
struct MatmulFloatDotsKernel : Row<MatMulOp, StripPlan> {};
struct MatmulFloatPanelsKernel : Row<MatMulOp, StripPlan> {};
struct MatmulFloatStripsKernel : Row<MatMulOp, StripPlan, Unit::Hvx> {};

} // namespace hexloom
