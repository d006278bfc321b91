#include "targets/cpu/cores.h"

#include <algorithm>

#include "os/limits.h"
#include "os/processor.h"

namespace hexloom {

Cores::Cores(const std::vector<uint32_t>& wanted, bool places)
    : places_(places), quota_(os::cpu_quota()) {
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

const Seating& Cores::for_workers(uint32_t workers) {
    const os::CoreSet all = allowed();
    if (!follows_caller_) { // other devices may be at work too, and need cores
        seated_ = 0;
        return seating_ = {all};
    }
    // These outlive `main`.
    static const auto* const classes = new std::vector(os::core_classes());
    static const auto* const machine = new std::vector(os::physical_cores());
    const os::CoreSet preferred = all & os::thread_affinity();
    const os::CoreSet& cores = preferred.count() >= workers ? preferred : all;
    if (workers != seated_ || cores != seated_on_) {
        seating_ = seat_workers(cores, *classes, {machine->data(), places_ ? machine->size() : 0},
                                workers);
        seated_on_ = cores;
        seated_ = workers;
    }
    return seating_;
}

} // namespace hexloom
