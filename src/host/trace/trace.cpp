#include "host/trace/trace.h"

#include <algorithm>
#include <atomic>

#include "diagnostics/log.h"
#include "host/options/values.h"
#include "host/trace/describe.h"
#include "os/environment.h"
#include "os/mapped_file.h"

namespace hexloom {
namespace {

/// Bytes of the well-formed UTF-8 sequence beyond ASCII that starts the text, or 0.
size_t sequence_bytes(std::string_view rest) {
    const auto byte = [&](size_t i) { return i < rest.size() ? static_cast<uint8_t>(rest[i]) : 0; };
    const int first = byte(0);
    const size_t bytes = first < 0xC2 || first > 0xF4 ? 0 : 2 + (first >= 0xE0) + (first >= 0xF0);
    int least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    int most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < bytes; ++i, least = 0x80, most = 0xBF) {
        if (byte(i) < least || byte(i) > most) {
            return 0;
        }
    }
    return bytes;
}

/// As a JSON string. ggml cuts names at a fixed length, even inside a character.
std::string json_string(std::string_view name) {
    std::string json = "\"";
    while (!name.empty()) {
        const size_t bytes = sequence_bytes(name);
        if (bytes == 0 && (name[0] < ' ' || name[0] > '~')) {
            json += '?';
        } else {
            json += name[0] == '"' || name[0] == '\\' ? "\\" : "";
            json += name.substr(0, std::max<size_t>(bytes, 1));
        }
        name.remove_prefix(std::max<size_t>(bytes, 1));
    }
    return json + '"';
}

std::string microseconds(uint64_t nanoseconds) {
    return std::to_string(nanoseconds / 1000) + '.' +
           std::to_string(1000 + nanoseconds % 1000).substr(1);
}

struct Busy {
    OpId op;
    uint32_t worker;
    uint64_t start;
    uint64_t end;
};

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
    std::string regions;
    for (const ScratchLayout::Entry& entry : planned.solution.scratch.entries()) {
        regions +=
            text("{}{},{}]", regions.empty() ? "[" : ",[", json_string(entry.name), entry.bytes);
    }
    return text(
        R"(,"result":{},"operands":{},"kernel":{},"bytes":{},"multiply_adds":{},"scratch":[{}])",
        json_string(result_name(plan.graph, planned.op)),
        json_string(describe_operands(planned.op)), json_string(planned.solution.kernel),
        bytes_touched(planned), planned.solution.multiply_adds, regions);
}

/// ggml tells a backend nothing of the model. These are the GGUF files that the program has mapped,
/// or else what it was given with -m. Folders are left out, since traces get passed on.
std::vector<std::string> model_names() {
    std::vector<std::string> paths = os::mapped_files();
    std::erase_if(paths, [](const std::string& path) {
        return !values::lower_case(path).ends_with(".gguf");
    });
    const std::vector<std::string> arguments = os::program_arguments();
    for (size_t i = 1; i < arguments.size() && paths.empty(); ++i) {
        const std::string lower = values::lower_case(arguments[i]);
        if ((arguments[i - 1] == "-m" || arguments[i - 1] == "--model") &&
            (lower.ends_with(".gguf") || lower.ends_with(".bin"))) {
            paths.push_back(arguments[i]);
        }
    }
    for (std::string& path : paths) {
        path.erase(0, path.rfind('/') + 1);
    }
    return paths;
}

} // namespace

Trace::Trace(const std::string& path, uint64_t max_bytes) : room_(max_bytes) {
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
    if (now < next_look_for_models_) {
        return events;
    }
    next_look_for_models_ = now + std::chrono::milliseconds(250);
    for (const std::string& name : model_names()) {
        if (models_.insert(name).second) {
            events += text(",\n"
                           R"({{"ph":"M","name":"hexloom_model","pid":0,"args":{{"name":{}}}}})",
                           json_string(name));
        }
    }
    return events;
}

void Trace::add(const std::string& device, const Plan& plan, const PlanTimes& times) {
    const std::scoped_lock lock(mutex_);
    const std::vector<Busy> busy = stopped_ ? std::vector<Busy>{} : busy_times(plan, times);
    if (busy.empty()) {
        return;
    }
    const uint64_t start = std::ranges::min(busy, {}, &Busy::start).start;
    const uint64_t end = std::ranges::max(busy, {}, &Busy::end).end;
    Process& process =
        processes_.try_emplace(device, Process{processes_.size() + 1, start}).first->second;
    std::string events = new_models();
    const auto event = [&](char phase, const std::string& name, uint32_t lane,
                           const std::string& when, const std::string& arguments) {
        events +=
            text(",\n{{\"ph\":\"{}\",\"name\":{},\"pid\":{},\"tid\":{}{},\"args\":{{{}}}}}", phase,
                 json_string(name), process.id, process.id * 1000 + lane, when, arguments);
    };
    const auto when = [&](uint64_t from, uint64_t to) {
        return R"(,"ts":)" + microseconds(from - std::min(from, process.origin)) + R"(,"dur":)" +
               microseconds(to - from);
    };
    if (process.lanes == 0) {
        event('M', "process_name", 0, "", R"("name":)" + json_string(device));
    }
    for (uint32_t& lane = process.lanes; lane <= plan.machine.workers; ++lane) {
        event('M', "thread_name", lane, "",
              R"("name":)" + json_string(lane == 0 ? "graphs" : text("worker {}", lane - 1)));
    }
    event('X', "graph", 0, when(start, end),
          text(R"("device":{},"first_op":{},"worker_scratch":{})", json_string(device), ops_,
               plan.machine.worker_scratch()));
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
        static auto* const trace = new Trace(options.trace);
        trace->add(device, plan, times);
    }
}

} // namespace hexloom
