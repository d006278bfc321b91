#pragma once

// Devices, and the cores of a group, order their work with fences in memory that all have mapped.
// Each rank counts the fences that it has reached, and waits until the others have reached as many.
//
// An all-reduce goes through a mailbox of equal slots:
//
//   [odd fences: a slot for each rank][even fences: a slot for each rank][sum]
//
//   whole    post, fence, finish: every rank adds all slots
//   sharded  post, fence, shard, fence, finish: a rank adds its part of all slots, and reads the
//   sum
//
// A rank may post again while a slower one still reads, which is why there are two sets of slots.
// What a rank does with the sum is its own affair, so one may fuse an add that another does not.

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

struct SingleTask {};

using FenceParams = Params<FenceOp, SingleTask>;

enum class ReducePhase : uint8_t { Post, Fence, Shard, Finish };

/// Columns in a piece, as in a row program.
inline constexpr uint32_t reduce_chunk = 1024;

struct AllReduceOp {
    FenceOp fence;
    Operand partial = no_operand; ///< none if this rank's share is empty
    Operand mailbox = no_operand; ///< a row for each slot
    Operand output = no_operand;
    bool may_shard = false;
    uint32_t contributors = 0; ///< a bit for each rank that has a partial
    Step residual;             ///< applied to the sum if it has an operand

    /// It has posted its partial before it writes.
    [[nodiscard]] static bool may_run_in_place(Operand /*output*/, Operand /*input*/) {
        return true;
    }
};

struct AllReduceTiling {
    ReducePhase phases[8]{};
    uint32_t sharded = 0;
    uint32_t pieces = 0;
    uint32_t pieces_per_task = 0;
    uint32_t first_shard_task = 0;
    Region stream, sum, operand;
};

using AllReduceParams = Params<AllReduceOp, AllReduceTiling>;

} // namespace hexloom
