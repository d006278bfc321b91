#include "host/trace/describe.h"

#include <algorithm>

namespace hexloom {
namespace {

std::string describe(const View& view) {
    size_t rank = view.shape.size();
    while (rank > 1 && view.shape[rank - 1] == 1) {
        --rank;
    }
    const auto size = [](uint64_t count) { return std::to_string(count); };
    return text("{}[{}]", info(view.type).name,
                joined(std::span(view.shape).first(rank), ",", size));
}

} // namespace

std::string describe_operands(const Op& op) {
    std::string read;
    std::string written;
    for (const View& view : op.operands) {
        read += view.use == Use::Read ? describe(view) + ' ' : "";
        written += view.use == Use::Write ? ' ' + describe(view) : "";
    }
    return read + "->" + written;
}

uint64_t bytes_touched(const PlannedOp& planned) {
    const Solution& solution = planned.solution;
    return solution.bytes_moved - std::min(solution.bytes_moved, solution.bytes_skipped);
}

std::string result_name(const Graph& graph, const Op& op) {
    const auto written = std::ranges::find(op.operands, Use::Write, &View::use);
    return written == op.operands.end() ? "" : graph.values[written->value].name;
}

} // namespace hexloom
