// How the cores of a group split an op. They share no counters, and their caches need not be
// coherent: tasks that meet at a counter stay on one core, and no two cores write one cache line.

#include <algorithm>

#include "host/plan/plan.h"

namespace hexloom {
namespace {

/// Whether tasks that write whole rows, or runs of `columns` within rows, write whole lines.
bool writes_whole_lines(const Plan& plan, const Op& op, uint64_t columns) {
    return std::ranges::all_of(op.operands, [&](const View& view) {
        const Value& value = plan.graph.values[view.value];
        uint64_t edges = (value.offset + view.offset) | row_bytes(view.type, columns);
        // A value is padded to a whole line.
        const bool ends_value = view.rows() == 1 && view.offset + view.extent() == value.bytes;
        edges |= ends_value ? 0 : row_bytes(view.type, view.shape[0]);
        for (size_t axis = 1; axis < 4; ++axis) {
            edges |= view.shape[axis] > 1 ? view.stride[axis] : 0;
        }
        return view.use != Use::Write || (view.dense_rows() && edges % region_alignment == 0);
    });
}

} // namespace

bool is_shared(const Plan& plan, const PlannedOp& planned) {
    const std::optional<CoreSplit>& split = planned.solution.split;
    return plan.machine.cores > 1 && split && planned.solution.phases.back() != split->team &&
           (plan.machine.coherent_caches || writes_whole_lines(plan, planned.op, split->columns));
}

TaskRange tasks_of_core(const Plan& plan, const PlannedOp& planned, size_t phase, uint32_t core) {
    const auto tasks = static_cast<uint32_t>(planned.solution.phases[phase]);
    if (!is_shared(plan, planned)) {
        return {0, core == 0 ? tasks : 0};
    }
    // The other phases prepare the workspace or the scratch, of which each core has its own.
    const size_t later = planned.solution.phases.size() - 1 - phase;
    if (later % 2 != 0 || later / 2 >= planned.solution.split->rounds) {
        return {0, tasks};
    }
    const uint64_t team = planned.solution.split->team;
    const auto start = [&](uint32_t rank) {
        return static_cast<uint32_t>(tasks / team * rank / plan.machine.cores * team);
    };
    return {start(core), start(core + 1) - start(core)};
}

} // namespace hexloom
