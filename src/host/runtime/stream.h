#pragma once

// A stream is one context's use of a device: it plans graphs, keeps their plans, and runs them.

#include <list>
#include <mutex>
#include <unordered_map>

#include "base/hash.h"
#include "host/plan/plan.h"
#include "host/runtime/buffer.h"
#include "host/support/options.h"

namespace hexloom {

/// A device as its buffers and streams share it.
struct SharedDevice {
    std::string name;
    std::unique_ptr<Device> device;
    Options options;
    /// Held to run a graph, and to touch a buffer's bytes or its map.
    std::mutex mutex;
};

/// A graph, and the buffers that its values lie in.
struct BoundGraph {
    Graph graph;
    std::vector<Buffer*> buffers;
    /// For each value: whether it is a constant, as far as the host program has said.
    std::vector<bool> may_be_tiled;
};

/// Makes the layout of the buffers and the views of the graph agree: weights become tiles, and
/// anything that is used in another way becomes plain.
void settle_layouts(BoundGraph& bound, bool tile_at_first_use);

/// What a stream has done so far.
struct StreamCounts {
    uint64_t plans = 0;
    uint64_t graphs = 0;
    uint64_t nodes = 0;
};

class Stream {
public:
    /// Plans that are kept; the one that was used longest ago goes first.
    static constexpr size_t max_plans = 1024;
    /// And their ops together, unless one plan alone has more.
    static constexpr size_t max_planned_ops = 16384;

    explicit Stream(SharedDevice& shared) : shared_(shared) {}

    void set_threads(uint32_t threads) { threads_ = threads; }
    void set_abort(AbortCheck abort) { abort_ = abort; }

    /// `key` covers everything that `import` reads; that is called only if the plan is not at hand.
    Result<Status> compute(Hash key, const std::function<Result<BoundGraph>()>& import);

    [[nodiscard]] const StreamCounts& counts() const { return counts_; }
    /// Of the last graph that ran, or null.
    [[nodiscard]] const Plan* last_plan() const {
        return plans_.empty() ? nullptr : &plans_.front().plan;
    }

private:
    struct CachedPlan {
        Hash key;
        std::vector<Buffer*> buffers;
        std::vector<uint64_t> epochs;
        Plan plan;
        uint64_t nodes = 0;
    };
    struct KeyHasher {
        size_t operator()(const Hash& key) const { return key.value(); }
    };

    /// Brings the plan for a key to the front, if it is still good.
    bool find(const Hash& key);
    Result<> add(const Hash& key, BoundGraph bound, const Machine& machine);
    void forget(std::list<CachedPlan>::iterator cached);
    Result<Status> run(const CachedPlan& cached);

    SharedDevice& shared_;
    uint32_t threads_ = 0;
    AbortCheck abort_;
    std::list<CachedPlan> plans_;
    std::unordered_map<Hash, std::list<CachedPlan>::iterator, KeyHasher> index_;
    size_t planned_ops_ = 0;
    std::unique_ptr<Memory> arena_;
    StreamCounts counts_;
};

} // namespace hexloom
