#include "summary.h"

#include <algorithm>
#include <charconv>

namespace hexloom::tools {
namespace {

/// The sizes in the first brackets of text such as "f32[576,8] f32[192,8]".
std::vector<double> first_shape(std::string_view operands) {
    std::vector<double> sizes;
    const char* end = std::to_address(operands.end());
    const char* at = std::to_address(std::ranges::find(operands, '['));
    while (at != end && (*at == '[' || *at == ',')) {
        uint32_t size = 0;
        at = std::from_chars(at + 1, end, size).ptr;
        sizes.push_back(size);
    }
    return sizes;
}

/// The tokens that an op multiplies by a weight matrix, or 0 if it is no such op.
double tokens_in(const OpShape& op) {
    const size_t arrow = op.operands.find("->");
    if (op.name.find("MUL_MAT") == std::string::npos ||
        op.name.find("MUL_MAT_ID") != std::string::npos || arrow == std::string::npos) {
        return 0;
    }
    const std::vector<double> weight = first_shape(op.operands);
    const std::vector<double> output = first_shape(std::string_view(op.operands).substr(arrow));
    double tokens = weight.size() == 2 && !output.empty() && output[0] == weight[1] ? 1 : 0;
    for (size_t i = 1; i < output.size(); ++i) {
        tokens *= output[i];
    }
    return tokens;
}

/// Gives each op to its graph: by its number, or where the trace does not say, by its start.
void assign_ops(DeviceEvents& device) {
    std::ranges::sort(device.graphs);
    for (auto& [number, op] : device.ops) {
        if (op.kind == nullptr || device.graphs.empty()) {
            continue;
        }
        std::ranges::sort(op.spans);
        const auto next =
            device.graphs[0].first_op >= 0
                ? std::ranges::upper_bound(device.graphs, number, {}, &GraphEvent::first_op)
                : std::ranges::upper_bound(device.graphs, op.spans[0].start, {},
                                           &GraphEvent::start);
        device.graphs[std::max<ptrdiff_t>(next - device.graphs.begin(), 1) - 1].ops.push_back(&op);
    }
}

/// A batch may reach a device in several slices. A result is computed once for each batch, so the
/// most frequent name counts them.
void add_speeds(const std::vector<GraphEvent>& graphs, std::vector<std::string>& lines) {
    struct Sum {
        std::map<std::string, double> tokens_by_result;
        double largest_batch = 0;
        double time = 0;
    };
    std::map<std::pair<bool, std::string>, Sum>
        sums; // by whether the batch has several tokens, and where
    double tokens = 0;
    for (const GraphEvent& graph : graphs) {
        std::set<std::string> results;
        for (const OpEvents* op : graph.ops) {
            if (const double count = tokens_in(*op->kind); count > 0) {
                tokens = results.empty() ? count : std::max(tokens, count);
                results.insert(op->result);
            }
        }
        if (tokens == 0) {
            continue;
        }
        Sum& sum = sums[{tokens > 1, graph.place()}];
        sum.time += graph.time;
        sum.largest_batch = std::max(sum.largest_batch, tokens);
        for (const std::string& result : results) {
            sum.tokens_by_result[result] += tokens;
        }
    }
    for (const auto& [which, sum] : sums) {
        const auto& [several, place] = which;
        double total = 0;
        for (const auto& [result, count] : sum.tokens_by_result) {
            total = std::max(total, count);
        }
        lines.push_back(text("{}: {:.1f} tokens a second, for {:.0f} tokens {}", place,
                             sum.time > 0 ? total / sum.time * 1e6 : 0, total,
                             several ? text("in batches of up to {:.0f}", sum.largest_batch)
                                     : "one at a time"));
    }
}

/// Adds a graph's ops to their kinds, and gives the numbers of those.
std::vector<size_t> count_ops(const GraphEvent& graph, Summary& summary) {
    std::vector<size_t> numbers;
    for (const OpEvents* op : graph.ops) {
        OpKind& kind = *op->kind;
        if (kind.runs++ == 0) {
            kind.number = summary.kinds.size();
            kind.worker_scratch = graph.worker_scratch;
            summary.kinds.push_back(&kind);
        }
        double end = 0;
        for (const Span& span : op->spans) {
            end = std::max(end, span.start + span.time);
        }
        kind.bytes += op->bytes;
        kind.multiply_adds += op->multiply_adds;
        kind.time += end - op->spans[0].start;
        summary.op_time += end - op->spans[0].start;
        numbers.push_back(kind.number);
    }
    return numbers;
}

} // namespace

std::string GraphEvent::place() const {
    // A LOOM device has the host alone.
    return engine.empty() || device.starts_with("LOOM")
               ? device
               : text("{} on the {}", device, engine == "npu" ? "NPU" : "host");
}

Summary summarise(TraceEvents events) {
    Summary summary{std::move(events)};
    for (const std::string& model : summary.events.models) {
        summary.headlines.push_back("Model: " + model);
    }
    uint64_t graphs = 0;
    double time = 0;
    std::map<std::pair<std::string, std::vector<size_t>>, Timeline> timelines;
    for (auto& [process, device] : summary.events.devices) {
        assign_ops(device);
        add_speeds(device.graphs, summary.headlines);
        for (const GraphEvent& graph : device.graphs) {
            ++graphs;
            time += graph.time;
            if (!graph.ops.empty()) {
                Timeline& timeline = timelines[{graph.place(), count_ops(graph, summary)}];
                timeline = {&graph, timeline.runs + 1, timeline.total_time + graph.time};
            }
        }
    }
    summary.headlines.insert(summary.headlines.begin(),
                             text("{} graphs took {:.1f} ms", graphs, time / 1e3));
    for (const auto& [ops, timeline] : timelines) {
        summary.timelines.push_back(timeline);
    }
    std::ranges::sort(summary.timelines, std::greater(), &Timeline::total_time);
    std::ranges::sort(summary.kinds, std::greater(), &OpKind::time);
    return summary;
}

} // namespace hexloom::tools
