#pragma once

// From a graph to batches: reorder, fuse, solve, lay out, schedule, place, encode. Placing comes
// after the schedule, so that reusing the arena's memory never costs a barrier.

#include <limits>

#include "host/fuse/fuse.h"
#include "host/graph/overwritten.h"
#include "host/solve/solve.h"

namespace hexloom {

/// A graph may have this many ops.
inline constexpr size_t max_ops = size_t{1} << 20;

struct PlannedOp {
    Op op;
    Solution solution;
    uint32_t stage = 0; ///< of its first phase; the others have the stages that follow
    bool spills = false;
    CacheUse cache_use = CacheUse::Plain;
    uint64_t workspace_at = 0; ///< in the arena
    uint64_t spill_at = 0;

    [[nodiscard]] uint32_t last_stage() const {
        return stage + static_cast<uint32_t>(solution.phases.size()) - 1;
    }
};

/// Stands for a fence, which belongs to no op.
inline constexpr OpId no_op = UINT32_MAX;

struct Batch {
    /// For a group, one batch for each core, back to back. They have the same commands but for
    /// their tasks, with fences between the stages, and a last buffer slot for the group's Fences.
    std::vector<uint8_t> bytes;
    std::vector<uint32_t> buffers; ///< for each slot, a buffer of the graph, or Plan::arena()
    std::vector<OpId> command_ops; ///< for each command, its position in Plan::ops, or no_op
};

/// What a graph was expected to take on each of two engines; infinity where it cannot run.
struct Forecast {
    double npu_seconds = std::numeric_limits<double>::infinity();
    double host_seconds = std::numeric_limits<double>::infinity();
    bool takes_npu = false;
};

struct Plan {
    Machine machine;
    Graph graph; ///< its ops have moved to `ops`, and private values lie in the arena
    std::vector<PlannedOp> ops;
    std::vector<Attempt> attempts;
    uint32_t stages = 0;
    uint64_t arena_bytes = 0;
    std::vector<Batch> batches;
    // Only on a device with two engines.
    std::optional<Forecast> forecast;
    std::vector<BufferRange> overwritten; ///< saved before the NPU runs it, in case that fails

    [[nodiscard]] uint32_t arena() const {
        return static_cast<uint32_t>(graph.buffer_bytes.size());
    }
};

struct PlanOptions {
    uint32_t fusions = 1;
    uint32_t batch_ops = 2048;
    /// Without this, or without fusions, each op's results can be read as the graph has them.
    bool layouts = true;
};

Result<Plan> make_plan(Graph graph, const Machine& machine, const PlanOptions& options);

/// Adds an AnglesOp for each group of ropes that turn alike, if the machine has a kernel for it.
void share_angles(Graph& graph, const Machine& machine);
/// Lets the ops that have been solved agree on other layouts for their private values.
void choose_layouts(Plan& plan);
/// Puts a barrier before each op that conflicts with one since the last barrier.
void schedule(Plan& plan);
/// Gives private values, workspaces and spilled scratch their places in the arena.
void place(Plan& plan);
/// Lets attention and matmuls bypass the cache where it can, in a plan that has been placed.
void mark_clean_caches(Plan& plan);
/// Whether the cores of a group split an op that has been placed. If not, the first does it all.
bool is_shared(const Plan& plan, const PlannedOp& planned);

struct TaskRange {
    uint32_t first;
    uint32_t count;
};

TaskRange tasks_of_core(const Plan& plan, const PlannedOp& planned, size_t phase, uint32_t core);

/// On an NPU: the estimates of all its ops, its batches, one call, and the host's share. Swaps are
/// left out, since they depend on the plans before it.
double modelled_seconds(const Plan& plan, const Costs& costs);

/// A batch ends at `batch_ops` ops, or where buffers must take turns in the address window.
Result<> encode(Plan& plan, uint32_t batch_ops);

} // namespace hexloom
