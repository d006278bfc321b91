#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "os/fork.h"
#include "targets/hexagon/host/session.h"

namespace hexloom::npu {

/// A session, and the thread that makes its transport's blocking calls, in order. So the host
/// program goes on while batches run, and can give up on a call that never returns.
class TransportThread {
public:
    using Task = std::function<void(Session&)>;
    using Ticket = uint64_t;

    struct WaitPolicy {
        std::chrono::milliseconds silence; ///< for how long nothing may happen
        bool poll = false;
        /// Called now and then, with the time that was counted since the last call. A new value is
        /// a sign of life.
        std::function<uint32_t(std::chrono::milliseconds waited)> progress;
    };

    /// One that polls stays awake for a while after each task, so the next needs no wake-up.
    TransportThread(std::unique_ptr<Transport> transport, const Options& options);
    /// Leaves the thread behind if it is busy, so a task must own all that it touches.
    ~TransportThread();

    [[nodiscard]] Session& session() const { return queue_->session; }

    /// A task that runs out of memory ends the session.
    Ticket post(Task task);
    /// If it cannot be said, the block stays mapped until the window needs its place.
    void forget(const SharedBlock& block);
    /// False if the wait timed out before that task was done.
    bool await(Ticket ticket, const WaitPolicy& policy);

    /// The child of a fork has no such thread, and must leave its parent's session alone.
    const os::ProcessMark owner;

private:
    struct Queue {
        Session session;
        std::mutex mutex;
        std::condition_variable changed;
        std::deque<Task> tasks;
        std::atomic<Ticket> posted = 0;
        std::atomic<Ticket> done = 0;
        bool stopping = false;
    };

    static void serve(const std::shared_ptr<Queue>& queue, bool poll);

    std::shared_ptr<Queue> queue_;
    std::thread thread_;
};

} // namespace hexloom::npu
