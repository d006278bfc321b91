#pragma once

#include "batch/ops/recurrent.h"
#include "batch/plans/hmx.h"

namespace hexloom {

struct ShortConvPlan {
    uint32_t channel_block = 0;
    uint32_t token_block = 0;
    Region window, filters;
};

struct ShortConvKernel : Row<ShortConvOp, ShortConvPlan> {};

/// A chunk has at most this many tokens, and a task's rows are a multiple of it.
inline constexpr uint32_t recurrence_block = 32;

/// The first tokens may go in chunks, as matrix products.
struct RecurrencePlan {
    uint32_t chunked_tokens = 0;
    uint32_t task_rows = 0;
    Region decay, panels, keys, squares;
    MatrixPlan by_queries, by_keys, by_scores, by_turned_keys; ///< named for their left sides
};

using RecurrenceParams = Params<RecurrenceOp, RecurrencePlan>;
struct RecurrenceKernel : Row<RecurrenceOp, RecurrencePlan> {};
struct RecurrenceChunkedKernel : Row<RecurrenceOp, RecurrencePlan> {};
struct RecurrenceHmxKernel : Row<RecurrenceOp, RecurrencePlan, Unit::HmxHalves> {};

/// A task for each head.
struct LinearAttentionKernel : Row<LinearAttentionOp, NoPlan> {};

struct SolveTriPlan {
    uint32_t task_columns = 0;
    Region solved;
};

struct SolveTriKernel : Row<SolveTriOp, SolveTriPlan> {};

} // namespace hexloom
