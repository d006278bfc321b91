#pragma once

// What a target hands the kernels: a decoded batch, workers, and the few services that differ.
//
// A stage ends when its tasks are done, not when its workers have arrived. So a worker that starts
// late, or is descheduled between tasks, holds nobody up.

#include "device/exec/decode.h"

namespace hexloom {

/// Rows of bytes that are `stride` apart.
struct Piece {
    const uint8_t* data = nullptr;
    uint32_t rows = 0;
    uint32_t row_bytes = 0;
    size_t stride = 0;
    bool clean = false; ///< no cache holds a dirty line of it, so DMA may bypass the caches

    /// A row past the end is the last one again.
    template <class T = uint8_t> [[nodiscard]] HEXLOOM_INLINE const T* row(uint32_t i) const {
        return reinterpret_cast<const T*>(data + smaller(i, rows - 1) * stride);
    }
};

/// Names a worker's copy, and all that the worker started before it.
using CopyTicket = uint32_t;

struct Worker {
    uint32_t index = 0;
    uint8_t* scratch = nullptr;
    void* engine = nullptr; ///< the platform's state for this worker's copies
    /// Every worker's scratch, and then null. Only where there is a matrix unit.
    uint8_t* const* scratches = nullptr;
    size_t scratch_bytes = 0;     ///< of each of those
    bool has_store_factor = true; ///< the matrix unit scales the halves that it stores
};

struct TileProduct;

struct Platform {
    /// Called while a worker waits; `spins` counts the calls of this wait.
    void (*relax)(uint32_t spins) = nullptr;
    uint64_t (*nanoseconds)() = nullptr;
    /// The DMA queue of a target with a scratchpad: copies into it or out of it, to rows that are
    /// `pitch` apart. Each worker has a queue of its own, of any depth. Copies in flight must not
    /// touch what another of them writes, and a kernel finishes its copies before it returns.
    CopyTicket (*start_copy)(Worker& worker, const Piece& from, uint8_t* to,
                             size_t pitch) = nullptr;
    void (*finish_copy)(Worker& worker, CopyTicket ticket) = nullptr;
    /// Writes back and drops the cached lines of a range, or all lines if `at` is null. Only where
    /// caches are not coherent with those of other devices.
    void (*sync_cache)(const void* at, size_t bytes) = nullptr;
    /// The matrix unit, for which any worker may have to wait its turn.
    void (*multiply_tiles)(Worker& worker, const TileProduct& product) = nullptr;
    /// Called on a host whenever a kernel asks for a task, if it is given. It serves to time them.
    void (*between_tasks)() = nullptr;
};

/// When one worker was busy with one command, in nanoseconds. Zero if it got no task.
struct BusyTime {
    uint64_t start = 0;
    uint64_t end = 0;
};

/// One execution of a batch, shared by its workers.
struct Run {
    BatchView batch;
    const Platform* platform = nullptr;
    uint32_t* counters = nullptr;     ///< run_counters() zeros
    BusyTime* times = nullptr;        ///< [command][worker], or null
    bool (*aborted)(void*) = nullptr; ///< asked by worker 0 between stages
    void* abort_context = nullptr;
    uint32_t status = 0; ///< a Status; the first failure stays
};

/// On a host, workers own runs of tasks that are as equal as can be, in the order of their numbers.
constexpr uint32_t start_of_run(uint32_t worker, uint32_t tasks, uint32_t workers) {
    return static_cast<uint32_t>(ceil_div(uint64_t{worker} * tasks, workers));
}
constexpr uint32_t owner_of(uint32_t task, uint32_t tasks, uint32_t workers) {
    return static_cast<uint32_t>(uint64_t{task} * workers / tasks);
}

/// So many of a host's workers may count their finished tasks in one word; see claims.h.
inline constexpr uint32_t fan_in = 8;
inline constexpr uint32_t counter_padding = 16;

/// Counters come in rows, one word for each command: a row of claimed tasks for each worker, then a
/// row of finished tasks. Rows share no cache line. The commands' own counters follow, and then
/// a row for each node of the tree that more than `fan_in` workers count through.
HEXLOOM_INLINE size_t counter_row(const BatchHeader& header) {
    return align_up(size_t{header.commands}, 16) + counter_padding;
}

HEXLOOM_INLINE size_t run_counters(const BatchHeader& header) {
    const uint32_t most_nodes = header.workers > fan_in ? 2 * header.workers / fan_in : 0;
    return counter_row(header) * (header.workers + 1 + most_nodes) + header.counters;
}

/// Each instruction set's namespace has one, named `work`. Worker 0 must call it, and any of the
/// others may. When all who did have returned, the batch is done and `status` says how it went.
using WorkFunction = void(Run& run, Worker& worker);

} // namespace hexloom
