#include "host/fuse/fuse.h"

#include <algorithm>

#include "host/solve/solve.h"

namespace hexloom {
namespace {

/// The solver must accept the fused op, and not with a tiling that undoes the gain.
Result<> check_worth(const Fusing& fusing, const Rewrite& rewrite, const Machine& machine) {
    const Solution fused = HEXLOOM_TRY(solve(rewrite.fused, machine));
    uint64_t moved_apart = 0;
    bool spilled_apart = false;
    for (const OpId member : rewrite.members) {
        const Solution apart = HEXLOOM_TRY(solve(fusing.op(member), machine));
        moved_apart += apart.bytes_moved;
        spilled_apart = spilled_apart || !apart.scratch.fits(machine);
    }
    if (!fused.scratch.fits(machine) && !spilled_apart) {
        return error("the fused op would not fit the scratchpad");
    }
    if (fused.bytes_moved > moved_apart) {
        return error("the fused op's tiling would move more bytes");
    }
    return Done{};
}

/// Returns whether the rule fired.
bool try_rule(Fusing& fusing, const Rule& rule, OpId anchor, const Machine& machine,
              std::vector<Attempt>& attempts) {
    for (Rewrite& rewrite : rule.propose(fusing, anchor)) {
        std::string name;
        rewrite.fused.nodes = 0;
        rewrite.fused.origins.clear();
        for (const OpId member : rewrite.members) {
            std::ranges::copy(fusing.op(member).origins, std::back_inserter(rewrite.fused.origins));
            name += (name.empty() ? "" : "+") + fusing.op(member).name;
            rewrite.fused.nodes += fusing.op(member).nodes;
        }
        rewrite.fused.name = name;
        const Result<OpId> place = check_legality(fusing, rewrite);
        const Result<> fine = place ? check_worth(fusing, rewrite, machine) : place.error();
        attempts.push_back({rule.name, std::move(name), fine ? "" : fine.error().message});
        if (fine) {
            fusing.replace(rewrite.members, *place, std::move(rewrite.fused));
            return true;
        }
    }
    return false;
}

} // namespace

Fusing::Fusing(Graph& graph, const Machine& machine)
    : graph_(graph), machine_(machine), readers_(graph.values.size()),
      writers_(graph.values.size()) {
    for (OpId id = 0; id < graph.ops.size(); ++id) {
        link(id);
    }
}

// Readers matter only where a value could vanish, and a mask or a position has one in every layer.
void Fusing::link(OpId id) {
    for (const View& view : op(id).operands) {
        if (view.use == Use::Write) {
            auto& list = writers_[view.value];
            list.insert(std::ranges::upper_bound(list, id), id);
        } else if (view.use == Use::Read && graph_.values[view.value].is_private) {
            readers_[view.value].push_back(id);
        }
    }
}

void Fusing::unlink(OpId id) {
    for (const View& view : op(id).operands) {
        if (view.use != Use::None) {
            std::erase(view.use == Use::Write ? writers_[view.value] : readers_[view.value], id);
        }
    }
}

std::optional<OpId> Fusing::producer(OpId reader, const View& view) const {
    const std::vector<OpId>& list = writers_[view.value];
    const auto next = std::ranges::lower_bound(list, reader);
    return next == list.begin() ? std::nullopt : std::optional(*(next - 1));
}

void Fusing::replace(std::span<const OpId> members, OpId place, Op fused) {
    for (const OpId member : members) {
        unlink(member);
        graph_.ops[member] = {.removed = true};
    }
    graph_.ops[place] = std::move(fused);
    link(place);
}

std::vector<Attempt> fuse(Graph& graph, const Machine& machine, uint32_t mask) {
    std::vector<Attempt> attempts;
    Fusing fusing(graph, machine);
    for (const Rule& rule : rule_table()) {
        fusing.rule = rule.name;
        for (OpId id = 0; (mask == 1 || (mask & rule.bit) != 0) && id < graph.ops.size(); ++id) {
            while (!graph.ops[id].removed && try_rule(fusing, rule, id, machine, attempts)) {
            }
        }
    }
    std::erase_if(graph.ops, [](const Op& op) { return op.removed; });
    return attempts;
}

} // namespace hexloom
