#pragma once

#include "batch/ops/pieces.h"
#include "batch/ops/reduce.h"
#include "batch/scaled_halves.h"

namespace hexloom {

/// Where a worker keeps the row that it is on.
struct RowScratch {
    Region stream;
    Region value;
    Region operand;
    Region angles;
};

/// How the solver cuts a program's rows. A piece is up to `chunk` columns of one row.
struct RowPieces {
    uint32_t chunk = 0;
    uint32_t count = 0;
    uint32_t per_task = 0;
    RowScratch scratch;

    [[nodiscard]] uint32_t tasks() const { return ceil_div(count, per_task); }
};

/// A row of fewer columns costs more to set up than to compute, so such rows go many at a time.
inline constexpr uint32_t short_row_columns = 32;

/// The plan of a kernel that needs no more than that.
struct PiecesPlan {
    RowPieces pieces;
};

using RowsParams = Params<RowsOp, PiecesPlan>;
struct RowsKernel : Row<RowsOp, PiecesPlan> {};
struct RowsShortKernel : Row<RowsOp, PiecesPlan> {};
struct RowsSingleKernel : Row<RowsOp, PiecesPlan> {};

/// A head is a few vectors, too short to pay for a DMA or a call of its own. So in this kernel a
/// piece is all heads of one token, or its one row.
struct HeadsPlan {
    RowPieces pieces;
    uint32_t token_axis = 2;
    /// 1 if it starts by writing the cache back, so that DMA can read around it.
    uint32_t flushes = 0;
    HalvesFactors factors; ///< of the source
    uint16_t padding = 0;
    Region relative; ///< for those of the columns, as halves
};

enum HeadsCounter : uint32_t { HeadsWorkers, HeadsCacheIsClean, HeadsCounters };

using HeadsParams = Params<RowsOp, HeadsPlan>;
struct RowsHeadsKernel : Row<RowsOp, HeadsPlan, Unit::Hvx> {};
/// Whether it takes a program's last step, a Hadamard transform, as it writes its results.
inline bool rotates_as_it_writes(const RowProgram& program, Type sink) {
    return (sink == Type::Q8_0 || sink == Type::Q4_0) && program.steps.count > 0 &&
           program.steps.back().op == StepOp::Hadamard && program.steps.back().a <= 128;
}
inline constexpr uint32_t max_head_pairs = 128;

inline constexpr uint32_t angle_task_tokens = 8;
struct AnglesKernel : Row<AnglesOp, NoPlan, Unit::Hvx> {};

using ReduceParams = Params<ReduceOp, PiecesPlan>;
struct ReduceKernel : Row<ReduceOp, PiecesPlan> {};
struct ReduceShortKernel : Row<ReduceOp, PiecesPlan> {};

struct SortPlan {
    RowPieces pieces;
    uint32_t capacity = 0; ///< candidates are sorted and cut to `keep` when there are this many
    Region candidates;     ///< four arrays: keys and columns, and as much again to sort them into
    Region scores;
};

struct SortKernel : Row<SortOp, SortPlan> {};

// In these, `scratch.operand` has room for two pieces.
struct RampKernel : Row<RampOp, PiecesPlan> {};
struct TimestepKernel : Row<TimestepOp, PiecesPlan> {};
struct WeightedSumKernel : Row<WeightedSumOp, PiecesPlan> {};
struct SinkhornKernel : Row<SinkhornOp, PiecesPlan> {};
struct OverlapAddKernel : Row<OverlapAddOp, PiecesPlan> {};
struct TopKMaskKernel : Row<TopKMaskOp, PiecesPlan> {};

} // namespace hexloom
