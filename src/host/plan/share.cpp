// How the cores of a group split an op. They share no counters, and their caches need not be
// coherent: tasks that meet at a counter stay on one core, and no two cores write one cache line.

#include <algorithm>

#include "batch/matmul.h"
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

uint32_t sharing_of(const Plan& plan, const PlannedOp& planned, size_t phase) {
    const Solution& solution = planned.solution;
    const OpCode code = planned.op.code;
    uint64_t columns = 0;
    uint64_t team = 1;
    if (code == OpCode::Rows) {
        const RowProgram& program = solution.params.as<RowsParams>().program;
        columns = program.chunk < program.shape[0] ? program.chunk : 0;
    } else if (code == OpCode::MatMul && solution.counters == 0) {
        columns = solution.params.as<MatMulParams>().task_columns;
    } else if (code == OpCode::Attention && plan.machine.split_attention) {
        team = solution.counters > 0 ? solution.phases.back() / solution.counters : 1;
    } else {
        return first_core_only;
    }
    if (plan.machine.cores == 1 || solution.phases.back() == team ||
        (plan.machine.dma && !writes_whole_lines(plan, planned.op, columns))) {
        return first_core_only;
    }
    // Earlier phases prepare the workspace, of which each core has its own.
    return phase + 1 < solution.phases.size() ? every_core : static_cast<uint32_t>(team);
}

} // namespace hexloom
