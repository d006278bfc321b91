#include "os/system.h"

#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "diagnostics/text.h"
#include "os/thread.h"

namespace hexloom::os {

std::string system_name() {
    utsname system{};
    uname(&system);
    return text("{} {} {}", system.sysname, system.release, system.machine);
}

std::string processor_name() {
    std::ifstream in("/proc/cpuinfo");
    for (std::string line; std::getline(in, line);) {
        if (line.starts_with("model name") || line.starts_with("Hardware")) {
            return line.substr(line.find(':') + 1);
        }
    }
    return {};
}

CoreTimes core_times() {
    CoreTimes times{.tick = 1.0 / static_cast<double>(sysconf(_SC_CLK_TCK))};
    for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
        rusage usage{};
        getrusage(who, &usage);
        for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
            times.own +=
                static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
        }
    }
    const CoreSet allowed = process_affinity();
    std::ifstream in("/proc/stat");
    // "cpu3 user nice system idle iowait ...", in ticks, after a line for all cores together
    for (std::string line; std::getline(in, line) && line.starts_with("cpu");) {
        std::istringstream fields(line.substr(3));
        size_t core = 0;
        double ticks[5] = {};
        if (!line.starts_with("cpu ") &&
            fields >> core >> ticks[0] >> ticks[1] >> ticks[2] >> ticks[3] >> ticks[4] &&
            core < allowed.size() && allowed[core]) {
            ++times.cores;
            times.idle += (ticks[3] + ticks[4]) * times.tick;
            times.counted += (ticks[0] + ticks[1] + ticks[2] + ticks[3] + ticks[4]) * times.tick;
        }
    }
    return times;
}

} // namespace hexloom::os
