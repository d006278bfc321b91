#pragma once

// When each cell of a KV cache was written; batch/ops/key_ranks.h has the layout, and says why.
// Graphs note their own writes. Those of the host, which restores a saved sequence, are noted here.

#include <memory>
#include <vector>

#include "host/runtime/device.h"

namespace hexloom {

class Buffer;
struct BoundGraph;

/// Those of the caches in one buffer. They last as long as it does, and so as long as any plan
/// that names them can be asked for.
class CacheHistories {
public:
    struct Cells {
        uint64_t offset;
        uint64_t bytes; ///< from one to the next
        uint64_t count;

        bool operator==(const Cells&) const = default;
    };

    /// Makes one at its first use. Null if the buffer has too many.
    Result<Buffer*> find(const Cells& cells, Device& device);
    /// Does not allocate.
    void note_write(uint64_t offset, uint64_t bytes) const;

private:
    struct History {
        Cells cells;
        std::shared_ptr<Buffer> buffer;
    };

    std::vector<History> histories_;
};

/// Runs `rank_keys` if the machine is to be batch invariant, and binds the histories that it needs.
Result<> rank_keys_with_histories(BoundGraph& bound, Device& device);

} // namespace hexloom
