#include "host/trace/profile.h"

#include <algorithm>
#include <functional>

#include "diagnostics/log.h"

namespace hexloom {
namespace {

/// One property of each operand: "input x input -> output".
template <class Describe> std::string operands(const Op& op, const Describe& describe) {
    std::string line;
    for (const Use use : {Use::Read, Use::Write}) {
        const char* separator = use == Use::Write ? " -> " : "";
        for (const View& view : op.operands) {
            if (view.use == use) {
                line += separator;
                line += describe(view);
                separator = " x ";
            }
        }
    }
    return line;
}

/// Without the characters that end a field or a line.
std::string name_of(const Value& value) {
    std::string name = value.name;
    std::ranges::replace_if(name, [](unsigned char c) { return c == '|' || c < ' '; }, '_');
    return name;
}

/// OP|names|dims|types|strides|kernel
std::string describe(const Plan& plan, const PlannedOp& planned) {
    const Op& op = planned.op;
    return text(
        "{}|{}|{}|{}|{}|{}{} vtcm {}", op.name,
        operands(op, [&](const View& view) { return name_of(plan.graph.values[view.value]); }),
        operands(op, [](const View& view) { return to_string(view.shape); }),
        operands(op, [](const View& view) { return info(view.type).name; }),
        operands(op, [](const View& view) { return to_string(view.stride); }),
        planned.solution.kernel->name,
        std::ranges::any_of(op.operands, &View::tiled) ? " tiled" : "",
        planned.solution.scratch.bytes());
}

/// For each op that has any.
std::vector<std::optional<HardwareCounts>> counts_of(const Plan& plan, const PlanTimes& times) {
    std::vector<std::optional<HardwareCounts>> sums(plan.ops.size());
    for (size_t batch = 0; batch < times.size(); ++batch) {
        const std::vector<HardwareCounts>& counts = times[batch].details.counts;
        for (size_t command = 0; command < counts.size(); ++command) {
            if (const OpId op = plan.batches[batch].command_ops[command]; op != no_op) {
                HardwareCounts& sum = sums[op] ? *sums[op] : sums[op].emplace();
                std::ranges::transform(sum.of, counts[command].of, sum.of, std::plus());
            }
        }
    }
    return sums;
}

} // namespace

std::vector<Busy> busy_times(const Plan& plan, const PlanTimes& times) {
    std::vector<Busy> busy;
    const uint32_t workers = plan.machine.workers;
    for (size_t batch = 0; batch < times.size(); ++batch) {
        for (size_t i = 0; i < times[batch].busy.size() / 2; ++i) {
            const OpId op = plan.batches[batch].command_ops[i / workers];
            if (op != no_op && times[batch].busy[2 * i + 1] != 0) {
                busy.push_back({op, static_cast<uint32_t>(i % workers), times[batch].busy[2 * i],
                                times[batch].busy[2 * i + 1]});
            }
        }
    }
    return busy;
}

void log_plan(const std::string& device, const Plan& plan) {
    if (const std::optional<Forecast>& forecast = plan.forecast) {
        log(LogLevel::Info,
            "{} expects {:.3g} ms on the NPU and {:.3g} ms on the host, and takes the {}", device,
            forecast->npu_seconds * 1e3, forecast->host_seconds * 1e3,
            forecast->takes_npu ? "NPU" : "host");
    }
    for (const PlannedOp& planned : plan.ops) {
        log(LogLevel::Info, "{} stage {} {}", device, planned.stage, describe(plan, planned));
    }
}

void log_profile(const std::string& device, const Plan& plan, const PlanTimes& times) {
    if (times.empty()) {
        return;
    }
    std::vector<std::pair<uint64_t, uint64_t>> spans(plan.ops.size(), {UINT64_MAX, 0});
    for (const Busy& slice : busy_times(plan, times)) {
        auto& [start, end] = spans[slice.op];
        start = std::min(start, slice.start);
        end = std::max(end, slice.end);
    }
    const std::vector<std::optional<HardwareCounts>> counts = counts_of(plan, times);
    const auto number = [](uint64_t count) { return std::to_string(count); };
    // The format is that of ggml's in-tree Hexagon backend. A "cycle" here is a nanosecond.
    for (size_t i = 0; i < spans.size(); ++i) {
        const auto [start, end] = spans[i];
        const uint64_t elapsed = end > start ? end - start : 0;
        const std::string line =
            text("ggml-hex: {} profile-op {}|usec {} cycles {} start {} mhz 1000.0{}", device,
                 describe(plan, plan.ops[i]), elapsed / 1000, elapsed, start % (uint64_t{1} << 32),
                 counts[i] ? " pmu [" + joined(counts[i]->of, ",", number) + "]" : "");
        log_sink.load()(LogLevel::Info, line.c_str());
    }
}

} // namespace hexloom
