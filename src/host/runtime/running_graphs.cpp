#include "host/runtime/running_graphs.h"

#include <algorithm>

#include "os/fork.h"

namespace hexloom {

RunningGraphs::Scope::Scope(RunningGraphs& graphs, std::span<Buffer* const> buffers,
                            std::unique_lock<std::mutex>& lock)
    : graphs_(graphs),
      entry_(graphs.entries_.insert(graphs.entries_.end(), {buffers, std::this_thread::get_id()})),
      lock_(lock) {
    lock_.unlock();
}

RunningGraphs::Scope::~Scope() {
    lock_.lock();
    graphs_.entries_.erase(entry_);
    graphs_.ended_.notify_all();
}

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
