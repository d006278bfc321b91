#pragma once

#include <list>
#include <unordered_map>

#include "base/hash.h"
#include "host/plan/plan.h"
#include "host/runtime/bound_graph.h"

namespace hexloom {

struct KeyHasher {
    size_t operator()(const Hash& key) const { return key.value(); }
};

/// A plan, and the buffers that it was made for.
struct BoundPlan {
    Plan plan;
    std::vector<Buffer*> buffers;
    uint64_t nodes = 0; ///< of the host program's graph
    Results results;
    std::shared_ptr<const BoundGraph> head;
    UntiledUses untiled;
};

/// Evicts the least recently used plan first. A key must name each of its plan's buffers uniquely,
/// so that nobody asks for a plan after one of them has been freed.
class PlanCache {
public:
    static constexpr size_t max_plans = 1024;
    /// Of all plans together, unless one alone has more.
    static constexpr size_t max_planned_ops = 16384;

    /// Null if there is none, or the layout of one of its operands has changed.
    const BoundPlan* find(const Hash& key);
    /// Replaces any plan with that key. Other plans may be evicted.
    const BoundPlan& add(const Hash& key, BoundPlan plan);
    /// The plan that was found or added last, or null.
    [[nodiscard]] const BoundPlan* latest() const {
        return entries_.empty() ? nullptr : &entries_.front().bound;
    }

private:
    struct Entry {
        Hash key;
        BoundPlan bound;
        std::vector<uint64_t> epochs;
    };

    void evict(std::list<Entry>::iterator entry);

    std::list<Entry> entries_; ///< the latest first
    std::unordered_map<Hash, std::list<Entry>::iterator, KeyHasher> index_;
    size_t planned_ops_ = 0;
};

} // namespace hexloom
