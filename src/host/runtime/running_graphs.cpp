#include "host/runtime/running_graphs.h"

#include <algorithm>

#include "os/fork.h"

namespace hexloom {

bool RunningGraphs::use(const Buffer* buffer) const {
    return std::ranges::any_of(entries_, [&](const Entry& entry) {
        return std::ranges::count(entry.buffers, buffer) > 0;
    });
}

bool RunningGraphs::wait_for(const Buffer* buffer, std::unique_lock<std::mutex>& lock) {
    if (std::ranges::count(entries_, std::this_thread::get_id(), &Entry::thread) == 0) {
        ended_.wait(lock, [&] { return !use(buffer); });
    }
    return !use(buffer);
}

void RunningGraphs::forget_other_threads() {
    entries_.remove_if(
        [](const Entry& entry) { return entry.thread != std::this_thread::get_id(); });
    os::abandon(ended_);
}

} // namespace hexloom
