#pragma once

// The option TRACE: a file in the Trace Event Format, which Perfetto and `hexloom report` open.
// A device is a process. Its lane 0 has a slice for each graph, and each worker has a lane with a
// slice for each phase of an op that it worked on. An op's first slice carries its description.

#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "host/options/options.h"
#include "host/trace/profile.h"
#include "os/output_file.h"

namespace hexloom {

/// A trace ends with the first graph that takes it past this size.
inline constexpr uint64_t max_trace_bytes = uint64_t{256} << 20;

class Trace {
public:
    Trace(const std::string& path, uint64_t max_bytes, ModelNames* model_names = nullptr);

    /// Adds one run of a plan. The file is whole after each, so a program may end in any way.
    void add(const std::string& device, const Plan& plan, const PlanTimes& times);

private:
    struct Process {
        size_t id;
        uint32_t lanes = 0;
        std::optional<int64_t> origins[2]; ///< of the trace, on the host's clock and on the NPU's
        int64_t last_end = 0;

        /// The clocks of two engines are not related, so each is set such that no graph starts
        /// before the last has ended.
        int64_t origin_for(bool is_npu, uint64_t start, uint64_t end);
    };

    void write(const std::string& events);
    std::string new_models();

    std::mutex mutex_;
    std::unique_ptr<os::OutputFile> file_;
    bool stopped_ = true; ///< the file stays open even so, which keeps other processes out of it
    uint64_t room_;
    ModelNames* model_names_;
    std::set<std::string> models_;
    std::chrono::steady_clock::time_point next_look_for_models_;
    std::map<std::string, Process> processes_;
    uint64_t ops_ = 0;
};

inline bool wants_times(const Options& options) {
    return options.profile || !options.trace.empty();
}

/// Hands the times of one run to the options PROFILE and TRACE. A process has one trace.
void report_times(const std::string& device, const Options& options, const Plan& plan,
                  const PlanTimes& times);

} // namespace hexloom
