#pragma once

// The table of ops. A row, Params<Op, Tiling>, stands for a family, and gives it:
//
//   its place in the graph   Op is an alternative of Meaning, in host/graph/graph.h
//   its solver               the overload of solve_op for Op and Tiling, in host/solve/solvers.h
//   its description          the overload of describe_tasks for Tiling there, if it has one
//   its encoding             the bytes of the row's type, and the row's position as an OpCode
//   its kernel               kernel<row>, in device/kernels
//
// Nothing else lists the families, and a build that lacks a row's solver or kernel fails.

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

template <class... Rows> struct Table {
    static constexpr uint32_t params_bytes[] = {sizeof(Rows)...};
    static constexpr uint32_t size = sizeof...(Rows);
};

// clang-format off
using OpTable = Table<
    RowsParams,
    MatMulParams,
    AttentionParams,
    AllReduceParams,
    FenceParams,
    MoveParams,
    ReduceParams,
    SortParams,
    ShortConvParams,
    RecurrenceParams,
    SolveTriParams,
    WindowParams,
    ResampleParams,
    RampParams,
    TimestepParams,
    WeightedSumParams,
    SinkhornParams,
    OverlapAddParams,
    TopKMaskParams,
    LinearAttentionParams,
    IndexerParams,
    RankKeysParams>;
// clang-format on

} // namespace hexloom
