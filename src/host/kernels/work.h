#pragma once

// What a kernel's solver says of an op.

#include <optional>
#include <vector>

#include "batch/plans/hmx.h"
#include "host/machine/machine.h"

namespace hexloom {

/// A tensor may have this many rows, and as many columns.
inline constexpr uint64_t max_extent = (uint64_t{1} << 31) - 1;

/// Hands out a worker's scratch.
class ScratchLayout {
public:
    struct Entry {
        const char* name;
        uint64_t offset;
        uint64_t bytes;
    };

    Region take(const char* name, uint64_t bytes) {
        bytes = align_up(bytes, region_alignment);
        if (bytes > 0) {
            entries_.push_back({name, bytes_, bytes});
        }
        bytes_ += bytes;
        return {static_cast<uint32_t>(bytes_ - bytes), static_cast<uint32_t>(bytes)};
    }
    /// Two halves, for `stream` to move pieces of up to this size through. Nothing without DMA.
    Region take_stream(const Machine& machine, uint64_t rows, uint64_t row_bytes) {
        return take("stream", machine.dma ? 2 * rows * align_up(row_bytes, region_alignment) : 0);
    }
    /// Operands of the matrix unit, which reaches nothing but the scratchpad.
    Region take_tiles(uint64_t tiles) {
        may_spill_ = false;
        return take("matrix tiles", (tiles + 1) * matrix_tile_bytes); // one for the alignment
    }

    [[nodiscard]] bool may_spill() const { return may_spill_; }
    [[nodiscard]] uint64_t bytes() const { return bytes_; }
    [[nodiscard]] bool fits(const Machine& machine) const {
        return bytes_ <= machine.worker_scratch();
    }
    [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

private:
    std::vector<Entry> entries_;
    uint64_t bytes_ = 0;
    bool may_spill_ = true;
};

/// How the cores of a group may deal out the tasks of an op's last phase.
struct CoreSplit {
    uint64_t columns = 0; ///< that a task writes of each row; 0 for whole rows
    uint64_t team = 1;    ///< so many neighbouring tasks meet at a counter, and stay on one core
    uint64_t rounds = 1;  ///< every second phase is dealt out, back from the last, so many times
};

/// What any op's solution says of its work.
struct Work {
    std::vector<uint64_t> phases; ///< the tasks of each; a barrier lies between two
    /// If even the smallest tiling does not fit, the scratch spills: it lies in the arena instead.
    ScratchLayout scratch;
    uint64_t workspace_bytes = 0; ///< in the arena, for as long as the op runs
    uint64_t counters = 0;        ///< for Call::arrives_last
    /// An estimate. A solver gives what is beyond one pass over each operand.
    uint64_t bytes_moved = 0;
    /// Of those, the rows of a table or a cache that the op does not name, and idle experts.
    uint64_t bytes_skipped = 0;
    uint64_t multiply_adds = 0;
    /// Workers use each other's scratch, from phase to phase. So no other op shares its stages.
    bool shares_scratch = false;
    std::optional<CoreSplit> split; ///< without one, a group's first core does it all
    /// The bytes of results whose cache lines it can write back, if it can.
    std::optional<uint64_t> written_back_bytes;
    /// For people: a task's outputs, or its block of keys.
    struct {
        uint32_t tokens = 0;
        uint32_t columns = 0;
        uint32_t keys = 0;
    } task;
};

template <class Plan> struct Solved : Work {
    Plan plan{};
};

} // namespace hexloom
