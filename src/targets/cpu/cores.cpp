#include "targets/cpu/cores.h"

#include <algorithm>

#include "os/limits.h"
#include "os/processor.h"

namespace hexloom {

os::CoreSet fastest_cores(const os::CoreSet& allowed, std::span<const os::CoreSet> classes,
                          uint32_t workers) {
    os::CoreSet chosen;
    for (const os::CoreSet& cores : classes) {
        chosen |= cores & allowed;
        if (chosen.count() >= workers) {
            return chosen;
        }
    }
    return allowed;
}

Cores::Cores(const std::vector<uint32_t>& wanted) : quota_(os::cpu_quota()) {
    for (const uint32_t core : wanted) {
        wanted_.set(core);
    }
    wanted_ = wanted.empty() ? ~wanted_ : wanted_;
}

os::CoreSet Cores::allowed() const {
    // The thread that opened the device may have been pinned, and the user may move the process. So
    // look again whenever the caller's cores change.
    const os::CoreSet caller = os::thread_affinity();
    const std::scoped_lock lock(mutex_);
    if (caller != last_caller_) {
        process_ = os::process_affinity();
        last_caller_ = caller;
    }
    return process_ & wanted_;
}

uint32_t Cores::count() const { return std::min<uint32_t>(allowed().count(), quota_); }

os::CoreSet Cores::for_workers(uint32_t workers) const {
    const os::CoreSet all = allowed();
    if (!follows_caller_) { // other devices may be at work too, and need cores
        return all;
    }
    static const auto* const classes = new std::vector(os::core_classes()); // outlives `main`
    const os::CoreSet preferred = all & os::thread_affinity();
    return fastest_cores(preferred.count() >= workers ? preferred : all, *classes, workers);
}

} // namespace hexloom
