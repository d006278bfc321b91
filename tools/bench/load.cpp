#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <sstream>

#include "bench/bench.h"
#include "os/thread.h"

namespace hexloom::tools {
namespace {

double tick_seconds() { return 1.0 / static_cast<double>(sysconf(_SC_CLK_TCK)); }

struct LoadReading {
    std::chrono::steady_clock::time_point time;
    double own_seconds = 0;
    double idle_seconds = 0;
    double counted_seconds = 0; ///< idle or not
    int cores = 0;
};

LoadReading read_load() {
    LoadReading reading{std::chrono::steady_clock::now()};
    for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
        rusage usage{};
        getrusage(who, &usage);
        for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
            reading.own_seconds +=
                static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
        }
    }
    const os::CoreSet allowed = os::process_affinity();
    std::ifstream in("/proc/stat");
    // "cpu3 user nice system idle iowait ...", in ticks, after a line for all cores together
    for (std::string line; std::getline(in, line) && line.starts_with("cpu");) {
        std::istringstream fields(line.substr(3));
        size_t core = 0;
        double ticks[5] = {};
        if (!line.starts_with("cpu ") &&
            fields >> core >> ticks[0] >> ticks[1] >> ticks[2] >> ticks[3] >> ticks[4] &&
            core < allowed.size() && allowed[core]) {
            ++reading.cores;
            reading.idle_seconds += (ticks[3] + ticks[4]) * tick_seconds();
            reading.counted_seconds +=
                (ticks[0] + ticks[1] + ticks[2] + ticks[3] + ticks[4]) * tick_seconds();
        }
    }
    return reading;
}

} // namespace

LoadMeter start_load_meter() {
    return [start = read_load()]() -> std::optional<double> {
        const LoadReading now = read_load();
        if (now.cores != start.cores || now.counted_seconds <= start.counted_seconds) {
            return std::nullopt;
        }
        const double seconds = std::chrono::duration<double>(now.time - start.time).count();
        const double not_theirs = now.idle_seconds - start.idle_seconds + now.own_seconds -
                                  start.own_seconds + now.cores * tick_seconds();
        return std::max(0.0, now.cores - not_theirs / seconds);
    };
}

void add_load(BenchJson& part, std::optional<double> taken, int threads) {
    // ggml's threads spin at barriers, so one that waits for a core holds up all of them.
    constexpr double harmless_cores = 0.25;
    const auto cores = static_cast<int>(os::process_affinity().count());
    part["cores_taken_by_others"] = taken ? BenchJson(*taken) : BenchJson();
    part["too_busy"] =
        taken && threads > 0 && *taken > std::max(cores - threads, 0) + harmless_cores;
}

} // namespace hexloom::tools
