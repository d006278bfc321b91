#include <algorithm>
#include <chrono>

#include "bench/bench.h"
#include "os/system.h"
#include "os/thread.h"

namespace hexloom::tools {

LoadMeter start_load_meter() {
    using Clock = std::chrono::steady_clock;
    return [began = Clock::now(), start = os::core_times()]() -> std::optional<double> {
        const double seconds = std::chrono::duration<double>(Clock::now() - began).count();
        const os::CoreTimes now = os::core_times();
        if (now.cores != start.cores || now.counted <= start.counted) {
            return std::nullopt;
        }
        const double not_theirs =
            now.idle - start.idle + now.own - start.own + now.cores * now.tick;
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
