#pragma once

// The table of ops: what a graph can say. An op is a struct of what it means, with nothing of how
// it is computed. Each has one kernel or more in batch/plans/kernels.h.

#include "batch/ops/attention.h"
#include "batch/ops/collective.h"
#include "batch/ops/indexer.h"
#include "batch/ops/key_ranks.h"
#include "batch/ops/matmul.h"
#include "batch/ops/move.h"
#include "batch/ops/pieces.h"
#include "batch/ops/recurrent.h"
#include "batch/ops/reduce.h"
#include "batch/ops/rows.h"
#include "batch/ops/window.h"

namespace hexloom {

using OpTable = Table<RowsOp, MatMulOp, AttentionOp, AllReduceOp, FenceOp, MoveOp, ReduceOp, SortOp,
                      ShortConvOp, RecurrenceOp, SolveTriOp, WindowOp, ResampleOp, RampOp,
                      TimestepOp, WeightedSumOp, SinkhornOp, OverlapAddOp, TopKMaskOp,
                      LinearAttentionOp, IndexerOp, RankKeysOp, AnglesOp>;

} // namespace hexloom
