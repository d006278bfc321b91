#pragma once

// Devices, and the cores of a group, order their work with fences in memory that all have mapped.
// Each rank counts the fences that it has reached, and waits until the others have reached as many.

#include "batch/ops/rows.h"

namespace hexloom {

inline constexpr uint32_t max_ranks = 16;

/// Cores need not have coherent caches, so no two write the same line.
struct alignas(region_alignment) FenceLine {
    uint32_t word;
    uint8_t padding[region_alignment - 4];
};

/// Starts as zeros.
struct Fences {
    FenceLine reached[max_ranks];
    FenceLine broken; ///< not zero once a rank has failed: nobody waits any more
};

/// No graph has one: the encoder puts it between the stages of a group of cores.
struct FenceOp {
    uint32_t rank = 0;
    uint32_t ranks = 0;
    uint32_t timeout_ms = 0;
    Operand fences = no_operand;
    uint8_t padding[3]{};
};

struct AllReduceOp {
    FenceOp fence;
    Operand partial = no_operand; ///< none if this rank's share is empty
    Operand mailbox = no_operand; ///< a row for each slot
    Operand output = no_operand;
    bool may_shard = false;
    uint32_t contributors = 0; ///< a bit for each rank that has a partial
    Step residual;             ///< applied to the sum if it has an operand
};

} // namespace hexloom
