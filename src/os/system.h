#pragma once

// What the `hexloom` command reports of the machine.

#include <string>

namespace hexloom::os {

/// Such as "Linux 6.1.0 x86_64".
std::string system_name();

/// As its maker writes it. Empty where the system does not say.
std::string processor_name();

/// Running totals, in seconds.
struct CoreTimes {
    double own = 0;     ///< of this process, and of the children of `run_to_end`
    double idle = 0;    ///< of the cores that this process may use
    double counted = 0; ///< of the same, idle or not
    double tick = 0;    ///< the step of the system's count
    int cores = 0;      ///< 0 where the system does not say
};

CoreTimes core_times();

} // namespace hexloom::os
