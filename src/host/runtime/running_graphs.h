#pragma once

// A device without a queue runs a graph with its lock released, so that other contexts can go on.
// The graph's plan relies on the layout of its buffers, and this list says which those are.

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "base/scope_exit.h"
#include "host/runtime/buffer.h"

namespace hexloom {

/// All members need the device's lock.
class RunningGraphs {
public:
    /// Lists a graph and releases the lock, for as long as the result lives.
    [[nodiscard]] auto enter(std::span<Buffer* const> buffers, std::unique_lock<std::mutex>& lock) {
        const auto entry = entries_.insert(entries_.end(), {buffers, std::this_thread::get_id()});
        lock.unlock();
        return ScopeExit([this, entry, &lock] {
            lock.lock();
            entries_.erase(entry);
            ended_.notify_all();
        });
    }

    [[nodiscard]] bool use(const Buffer* buffer) const;
    /// Waits until no graph uses the buffer. A thread that is itself within a graph, in its abort
    /// callback, could wait for ever; it gets false at once.
    bool wait_for(const Buffer* buffer, std::unique_lock<std::mutex>& lock);
    /// For the child of a fork, in which their graphs never end.
    void forget_other_threads();

private:
    struct Entry {
        std::span<Buffer* const> buffers;
        std::thread::id thread;
    };

    std::list<Entry> entries_;
    std::condition_variable ended_;
};

} // namespace hexloom
