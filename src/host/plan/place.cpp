#include <algorithm>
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

struct Allocation {
    std::vector<uint64_t*> places;
    uint64_t bytes;
    uint32_t first_stage;
    uint32_t last_stage;
};

/// For each value, the position of the last op that uses it.
std::vector<size_t> last_users(const Plan& plan) {
    std::vector<size_t> last(plan.graph.values.size());
    for (size_t position = 0; position < plan.ops.size(); ++position) {
        for (const View& view : plan.ops[position].op.operands) {
            last[view.value] = view.use != Use::None ? position : last[view.value];
        }
    }
    return last;
}

/// Whether a row op may write its result exactly on top of a value that it reads.
bool may_overwrite(const Op& op, const View& result, ValueId value) {
    const auto output = static_cast<Operand>(&result - op.operands.data());
    for (size_t i = 0; i < op.operands.size(); ++i) {
        const View& view = op.operands[i];
        if (view.use != Use::None && view.value == value &&
            (view.offset != result.offset || !view.same_layout(result) ||
             !op.may_run_in_place(output, static_cast<Operand>(i)))) {
            return false;
        }
    }
    return op.is<RowsOp>() && result.use == Use::Write;
}

/// In the order of their first stages. A result that overwrites a value extends that one's tenancy.
std::vector<Allocation> allocations_of(Plan& plan) {
    std::vector<Allocation> allocations;
    std::vector<size_t> allocation_of(plan.graph.values.size(), SIZE_MAX);
    const std::vector<size_t> last_user = last_users(plan);
    // Only the largest values are overwritten, such as attention's scores. For smaller ones, the
    // longer tenancies fragment the arena by as much as they save.
    uint64_t largest = 0;
    for (const Value& value : plan.graph.values) {
        largest = std::max(largest, value.in_arena() ? value.bytes : 0);
    }
    for (PlannedOp& planned : plan.ops) {
        // An allocation whose value this op alone still needs, even among those of its stage.
        const auto overwritten_by = [&](const View& result) {
            for (const View& input : planned.op.operands) {
                const size_t allocation =
                    input.use == Use::Read ? allocation_of[input.value] : SIZE_MAX;
                if (allocation != SIZE_MAX && &plan.ops[last_user[input.value]] == &planned &&
                    allocations[allocation].last_stage < planned.stage &&
                    plan.graph.values[input.value].bytes == largest &&
                    may_overwrite(planned.op, result, input.value)) {
                    return allocation;
                }
            }
            return SIZE_MAX;
        };
        const auto add = [&](uint64_t& place, uint64_t bytes) {
            if (bytes > 0) {
                allocations.push_back({{&place},
                                       align_up(bytes, region_alignment),
                                       planned.stage,
                                       planned.last_stage()});
            }
        };
        for (const View& view : planned.op.operands) {
            Value& value = plan.graph.values[view.value];
            if (view.use == Use::None || !value.in_arena() ||
                allocation_of[view.value] != SIZE_MAX) {
                continue;
            }
            value.buffer = plan.arena();
            allocation_of[view.value] = std::min(overwritten_by(view), allocations.size());
            if (allocation_of[view.value] < allocations.size()) {
                allocations[allocation_of[view.value]].places.push_back(&value.offset);
                allocations[allocation_of[view.value]].last_stage = planned.last_stage();
            } else {
                add(value.offset, value.bytes);
            }
        }
        for (const View& view : planned.op.operands) {
            if (view.use != Use::None && allocation_of[view.value] != SIZE_MAX) {
                allocations[allocation_of[view.value]].last_stage = planned.last_stage();
            }
        }
        add(planned.workspace_at, planned.solution.workspace_bytes * plan.machine.cores);
        add(planned.spill_at,
            planned.spills ? planned.solution.scratch.bytes() * plan.machine.workers : 0);
    }
    return allocations;
}

/// Key ranks and angles are small and serve every layer. Between large values they would split the
/// arena for good, so they take their places before all others.
void put_tables_first(const Plan& plan, std::vector<Allocation>& allocations) {
    std::set<const uint64_t*> places;
    for (const PlannedOp& planned : plan.ops) {
        for (const View& view : planned.op.operands) {
            if (view.use == Use::Write &&
                (planned.op.is<RankKeysOp>() || planned.op.is<AnglesOp>())) {
                places.insert(&plan.graph.values[view.value].offset);
            }
        }
    }
    for (auto next = allocations.begin(); next != allocations.end(); ++next) {
        if (places.contains(next->places[0])) {
            next->first_stage = 0;
            std::rotate(allocations.begin(), next, next + 1);
        }
    }
}

} // namespace

void place(Plan& plan) {
    std::vector<Allocation> allocations = allocations_of(plan);
    put_tables_first(plan, allocations);
    std::vector<std::vector<const Allocation*>> freed_after(plan.stages);
    Arena arena;
    uint32_t stage = 0;
    for (const Allocation& allocation : allocations) {
        for (; stage < allocation.first_stage; ++stage) {
            for (const Allocation* gone : freed_after[stage]) {
                arena.give_back(*gone->places[0], gone->bytes);
            }
        }
        const uint64_t start = arena.take(allocation.bytes);
        for (uint64_t* place : allocation.places) {
            *place = start;
        }
        freed_after[allocation.last_stage].push_back(&allocation);
    }
    plan.arena_bytes = arena.size();
}

} // namespace hexloom
