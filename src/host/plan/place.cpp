#include <map>
#include <set>

#include "host/plan/plan.h"

namespace hexloom {
namespace {

/// Best fit, with neighbouring gaps joined.
class Arena {
public:
    uint64_t take(uint64_t bytes) {
        auto fit = by_size_.lower_bound({bytes, 0});
        if (fit == by_size_.end()) {
            uint64_t start = end_;
            if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
                start = gaps_.rbegin()->first;
                remove(start);
            }
            end_ = start + bytes;
            return start;
        }
        const auto [size, start] = *fit;
        remove(start);
        add(start + bytes, size - bytes);
        return start;
    }

    void give_back(uint64_t start, uint64_t bytes) {
        if (gaps_.contains(start + bytes)) {
            bytes += remove(start + bytes);
        }
        if (const auto after = gaps_.lower_bound(start); after != gaps_.begin()) {
            const auto [before, length] = *std::prev(after);
            if (before + length == start) {
                start = before;
                bytes += remove(start);
            }
        }
        add(start, bytes);
    }

    [[nodiscard]] uint64_t size() const { return end_; }

private:
    void add(uint64_t start, uint64_t bytes) {
        if (bytes > 0) {
            gaps_.emplace(start, bytes);
            by_size_.emplace(bytes, start);
        }
    }

    uint64_t remove(uint64_t start) {
        const uint64_t bytes = gaps_.extract(start).mapped();
        by_size_.erase({bytes, start});
        return bytes;
    }

    std::map<uint64_t, uint64_t> gaps_;
    std::set<std::pair<uint64_t, uint64_t>> by_size_;
    uint64_t end_ = 0;
};

struct Tenant {
    uint64_t* place;
    uint64_t bytes;
    uint32_t first_stage;
    uint32_t last_stage;
};

/// In the order of their first stages.
std::vector<Tenant> tenants_of(Plan& plan) {
    std::vector<Tenant> tenants;
    std::vector<size_t> tenant_of(plan.graph.values.size(), SIZE_MAX);
    for (PlannedOp& planned : plan.ops) {
        const auto add = [&](uint64_t& place, uint64_t bytes) {
            if (bytes > 0) {
                tenants.push_back({&place, align_up(bytes, region_alignment), planned.stage,
                                   planned.last_stage()});
            }
        };
        for (const View& view : planned.op.operands) {
            Value& value = plan.graph.values[view.value];
            if (view.use == Use::None || !value.in_arena()) {
                continue;
            }
            if (tenant_of[view.value] == SIZE_MAX) {
                tenant_of[view.value] = tenants.size();
                value.buffer = plan.arena();
                add(value.offset, value.bytes);
            }
            tenants[tenant_of[view.value]].last_stage = planned.last_stage();
        }
        add(planned.workspace_at, planned.solution.workspace_bytes * plan.machine.cores);
        add(planned.spill_at,
            planned.spills ? planned.solution.scratch.bytes() * plan.machine.workers : 0);
    }
    return tenants;
}

} // namespace

void place(Plan& plan) {
    const std::vector<Tenant> tenants = tenants_of(plan);
    std::vector<std::vector<const Tenant*>> leaving(plan.stages);
    Arena arena;
    uint32_t stage = 0;
    for (const Tenant& tenant : tenants) {
        for (; stage < tenant.first_stage; ++stage) {
            for (const Tenant* gone : leaving[stage]) {
                arena.give_back(*gone->place, gone->bytes);
            }
        }
        *tenant.place = arena.take(tenant.bytes);
        leaving[tenant.last_stage].push_back(&tenant);
    }
    plan.arena_bytes = arena.size();
}

} // namespace hexloom
