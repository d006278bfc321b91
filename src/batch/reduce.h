#pragma once

// Reductions and sorts are row programs with sinks of their own.

#include "batch/rows.h"

namespace hexloom {

enum class ReduceOp : uint8_t {
    Sum,
    Mean,
    RunningSum,
    ArgMax, ///< the last of equals
    Total,  ///< the sum of all rows; each task leaves its own in the workspace
};

struct ReduceParams {
    RowProgram program;
    ReduceOp kind{};
    Operand output = no_operand;
    bool short_rows = false; ///< the solver's: a vector holds the sums of many rows
};

/// Lists the columns of each row's best values, the best first; of equals, the leftmost. With
/// `chosen` it routes tokens to experts: it also writes those values, after an epilogue.
struct SortParams {
    RowProgram program;
    uint32_t keep = 0; ///< how many columns of `indices` are written
    bool descending = false;
    Operand indices = no_operand;
    Operand chosen = no_operand;
    Operand bias = no_operand; ///< counts towards the order, but not towards the chosen values
    Steps<4> epilogue;         ///< none has an operand

    // The solver's part.
    uint32_t capacity = 0; ///< candidates are sorted and cut to `keep` when there are this many
    Region candidates;     ///< four arrays: keys and columns, and as much again to sort them into
    Region scores;
};

} // namespace hexloom
