#include "host/trace/trace.h"

#include <algorithm>
#include <atomic>

#include <nlohmann/json.hpp>

#include "diagnostics/log.h"
#include "host/trace/describe.h"

namespace hexloom {
namespace {

/// As a JSON string. ggml cuts names at a fixed length, even inside a character.
std::string json_string(const std::string& name) {
    return nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(uint64_t nanoseconds) {
    return text("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

void warn_of_missing_details(const Options& options, const PlanTimes& times) {
    static std::atomic_flag said[3];
    for (const BatchTimes& batch : times) {
        const BatchDetails& details = batch.details;
        const std::pair<bool, const char*> warnings[] = {
            {!options.hardware_events.empty() && details.counts.empty(),
             "PROFILE gives times only: on this device Hexloom reads no hardware counters"},
            {options.traced_events > 0 && details.events.empty(),
             "OPTRACE and PROFILE=3 record events only on an NPU, and only with TRACE"},
            {details.lost_events > 0, "the trace lacks some events; raise HEXLOOM_OPTRACE"}};
        for (size_t i = 0; i < std::size(warnings); ++i) {
            if (warnings[i].first && !said[i].test_and_set()) {
                log(LogLevel::Warning, "{}", warnings[i].second);
            }
        }
    }
}

std::string description(const Plan& plan, const PlannedOp& planned) {
    const std::string regions =
        joined(planned.solution.scratch.entries(), ",", [](const auto& entry) {
            return text("[{},{}]", json_string(entry.name), entry.bytes);
        });
    return text(
        R"(,"result":{},"operands":{},"kernel":{},"bytes":{},"multiply_adds":{},"scratch":[{}])",
        json_string(result_name(plan.graph, planned.op)),
        json_string(describe_operands(planned.op)), json_string(planned.solution.kernel->name),
        bytes_touched(planned), planned.solution.multiply_adds, regions);
}

} // namespace

Trace::Trace(const std::string& path, uint64_t max_bytes, ModelNames* model_names)
    : room_(max_bytes), model_names_(model_names) {
    Result<std::unique_ptr<os::OutputFile>> file = os::OutputFile::create(path);
    if (!file) {
        log(LogLevel::Error, "cannot write the trace '{}': {}", path, file.error().message);
        return;
    }
    file_ = std::move(*file);
    if (file_->path() != path) {
        log(LogLevel::Warning, "another process is writing the trace '{}'; this one's is '{}'",
            path, file_->path());
    }
    write(R"([{"ph":"M","name":"hexloom_trace","pid":0,"args":{"version":1}})");
}

void Trace::write(const std::string& events) {
    const Result<> written = file_->append(events, "\n]\n");
    room_ -= std::min<uint64_t>(room_, events.size());
    if (!written) {
        log(LogLevel::Error, "cannot write the trace '{}': {}", file_->path(),
            written.error().message);
    } else if (room_ == 0) {
        log(LogLevel::Warning, "the trace '{}' is full; later graphs are left out", file_->path());
    }
    stopped_ = !written || room_ == 0;
}

std::string Trace::new_models() {
    std::string events;
    const auto now = std::chrono::steady_clock::now();
    if (model_names_ == nullptr || now < next_look_for_models_) {
        return events;
    }
    next_look_for_models_ = now + std::chrono::milliseconds(250);
    for (const std::string& name : model_names_()) {
        if (models_.insert(name).second) {
            events += text(",\n"
                           R"({{"ph":"M","name":"hexloom_model","pid":0,"args":{{"name":{}}}}})",
                           json_string(name));
        }
    }
    return events;
}

int64_t Trace::Process::origin_for(bool is_npu, uint64_t start, uint64_t end) {
    const auto signed_start = static_cast<int64_t>(start);
    std::optional<int64_t>& origin = origins[is_npu ? 1 : 0];
    if (!origin || (origins[0] && origins[1] && signed_start - *origin < last_end)) {
        origin = signed_start - last_end;
    }
    last_end = static_cast<int64_t>(end) - *origin;
    return *origin;
}

void Trace::add(const std::string& device, const Plan& plan, const PlanTimes& times) {
    const std::scoped_lock lock(mutex_);
    const std::vector<Busy> busy = stopped_ ? std::vector<Busy>{} : busy_times(plan, times);
    if (busy.empty()) {
        return;
    }
    const uint64_t start = std::ranges::min(busy, {}, &Busy::start).start;
    const uint64_t end = std::ranges::max(busy, {}, &Busy::end).end;
    const char* engine = plan.machine.is_npu() ? "npu" : "host";
    Process& process = processes_.try_emplace(device, Process{processes_.size() + 1}).first->second;
    const int64_t origin = process.origin_for(plan.machine.is_npu(), start, end);
    std::string events = new_models();
    const auto event = [&](char phase, const std::string& name, uint32_t lane,
                           const std::string& when, const std::string& arguments) {
        events +=
            text(",\n{{\"ph\":\"{}\",\"name\":{},\"pid\":{},\"tid\":{}{},\"args\":{{{}}}}}", phase,
                 json_string(name), process.id, process.id * 1000 + lane, when, arguments);
    };
    const auto when = [&](uint64_t from, uint64_t to) {
        return R"(,"ts":)" +
               microseconds(std::max<int64_t>(static_cast<int64_t>(from) - origin, 0)) +
               R"(,"dur":)" + microseconds(to - from);
    };
    if (process.lanes == 0) {
        event('M', "process_name", 0, "", R"("name":)" + json_string(device));
    }
    for (uint32_t& lane = process.lanes; lane <= plan.machine.workers; ++lane) {
        event('M', "thread_name", lane, "",
              R"("name":)" + json_string(lane == 0 ? "graphs" : text("worker {}", lane - 1)));
    }
    event('X', "graph", 0, when(start, end),
          text(R"("device":{},"engine":"{}","first_op":{},"worker_scratch":{})",
               json_string(device), engine, ops_, plan.machine.worker_scratch()));
    std::vector<bool> described(plan.ops.size());
    for (const Busy& slice : busy) {
        const PlannedOp& planned = plan.ops[slice.op];
        event('X', planned.op.name, slice.worker + 1, when(slice.start, slice.end),
              text(R"("op":{},"worker":{}{})", ops_ + slice.op, slice.worker,
                   described[slice.op] ? "" : description(plan, planned)));
        described[slice.op] = true;
    }
    for (const BatchTimes& batch : times) {
        for (uint32_t worker = 0; worker < batch.details.events.size(); ++worker) {
            for (const DeviceEvent& its : batch.details.events[worker]) {
                const auto kind =
                    std::min<size_t>(static_cast<size_t>(its.kind), std::size(event_names) - 1);
                event('X', event_names[kind], worker + 1,
                      when(its.start, its.start + its.nanoseconds), "");
            }
        }
    }
    ops_ += plan.ops.size();
    write(events);
}

void report_times(const std::string& device, const Options& options, const Plan& plan,
                  const PlanTimes& times) {
    warn_of_missing_details(options, times);
    if (options.profile) {
        log_profile(device, plan, times);
    }
    if (!options.trace.empty()) {
        // Never destroyed, like the registry whose backends write to it.
        static auto* const trace = new Trace(options.trace, max_trace_bytes, options.model_names);
        trace->add(device, plan, times);
    }
}

} // namespace hexloom
