#include "host/runtime/plan_cache.h"

#include <algorithm>

namespace hexloom {
namespace {

/// Whether each operand is laid out as it was planned, whatever has changed elsewhere in its
/// buffer. In a split by tensor, each of a hundred graphs tiles its own weights at its first run.
bool has_its_layouts(const BoundPlan& bound) {
    const auto is_unchanged = [&](const View& view) {
        const Value& value = bound.plan.graph.values[view.value];
        if (view.use == Use::None || value.in_arena()) {
            return true;
        }
        const Buffer& buffer = *bound.buffers[value.buffer];
        const uint64_t offset = value.offset + view.offset;
        return view.tiled ? buffer.is_tiled_as(offset, view)
                          : buffer.is_plain(offset, view.extent());
    };
    return bound.untiled.as_weights.empty() && bound.untiled.as_plain_bytes.empty() &&
           std::ranges::all_of(bound.plan.ops, [&](const PlannedOp& planned) {
               return std::ranges::all_of(planned.op.operands, is_unchanged);
           });
}

} // namespace

const BoundPlan* PlanCache::find(const Hash& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) {
        return nullptr;
    }
    Entry& entry = *found->second;
    if (!std::ranges::equal(entry.bound.buffers, entry.epochs, {}, &Buffer::epoch)) {
        if (!has_its_layouts(entry.bound)) {
            return nullptr;
        }
        std::ranges::transform(entry.bound.buffers, entry.epochs.begin(), &Buffer::epoch);
    }
    entries_.splice(entries_.begin(), entries_, found->second);
    return &entry.bound;
}

void PlanCache::evict(std::list<Entry>::iterator entry) {
    planned_ops_ -= entry->bound.plan.ops.size();
    index_.erase(entry->key);
    entries_.erase(entry);
}

const BoundPlan& PlanCache::add(const Hash& key, BoundPlan plan) {
    if (const auto stale = index_.find(key); stale != index_.end()) {
        evict(stale->second);
    }
    // In a list of its own until nothing more can throw.
    std::list<Entry> added;
    Entry& entry = added.emplace_back(Entry{key, std::move(plan)});
    for (const Buffer* buffer : entry.bound.buffers) {
        entry.epochs.push_back(buffer->epoch());
    }
    index_.emplace(key, added.begin());
    entries_.splice(entries_.begin(), added);
    planned_ops_ += entry.bound.plan.ops.size();
    while (entries_.size() > max_plans || (entries_.size() > 1 && planned_ops_ > max_planned_ops)) {
        evict(std::prev(entries_.end()));
    }
    return entry.bound;
}

} // namespace hexloom
