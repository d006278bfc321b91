#pragma once

// Reductions and sorts are row programs with sinks of their own.

#include "batch/ops/rows.h"

namespace hexloom {

enum class ReduceKind : uint8_t {
    Sum,
    Mean,
    RunningSum,
    ArgMax, ///< the last of equals
    Total,  ///< the sum of all rows; each task leaves its own in the workspace
};

struct ReduceOp {
    RowProgram program;
    ReduceKind kind{};
    Operand output = no_operand;
    uint16_t padding = 0;
};

/// Lists the columns of each row's best values, the best first; of equals, the leftmost. With
/// `chosen` it routes tokens to experts: it also writes those values, after an epilogue.
struct SortOp {
    RowProgram program;
    uint32_t keep = 0; ///< how many columns of `indices` are written
    bool descending = false;
    Operand indices = no_operand;
    Operand chosen = no_operand;
    Operand bias = no_operand; ///< counts towards the order, but not towards the chosen values
    Steps<4> epilogue;         ///< none has an operand
};

} // namespace hexloom
