#pragma once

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

#include "batch/ops/collective.h"

namespace hexloom {

struct FenceKernel : Row<FenceOp, NoPlan> {};

enum class ReducePhase : uint8_t { Post, Fence, Shard, Finish };

/// Columns in a piece, as in a row program.
inline constexpr uint32_t reduce_chunk = 1024;

struct AllReducePlan {
    ReducePhase phases[8]{};
    uint32_t sharded = 0;
    uint32_t pieces = 0;
    uint32_t pieces_per_task = 0;
    uint32_t first_shard_task = 0;
    Region stream, sum, operand;
};

struct AllReduceKernel : Row<AllReduceOp, AllReducePlan> {};

} // namespace hexloom
