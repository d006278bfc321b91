#pragma once

// A command queue runs a device's jobs on a thread of its own, so that the caller can go on to the
// next device. A thread that waits for a job runs the queue itself meanwhile: two devices on two
// cores then keep two threads busy, not three, and the wait does not end with a wake-up.

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "host/runtime/device.h"
#include "os/thread.h"

namespace hexloom {

struct Job {
    /// A device reports on all batches in flight at once, so those of two owners never are.
    const void* owner = nullptr;
    std::vector<Submission> batches; ///< their bytes stay valid until `done`
    std::function<void(const Result<Status>&)> done;
    /// In place of batches: runs while the device is idle.
    std::function<void()> host_step;
    /// Its owner will wait soon, and the queue's thread should leave it the job for a moment.
    bool caller_will_wait = false;
};

class CommandQueue {
public:
    /// Jobs are numbered from 1.
    using Ticket = uint64_t;

    explicit CommandQueue(Device& device);
    ~CommandQueue();

    /// After this the next `push` does not throw. So jobs that wait for each other can be given to
    /// all of their queues, or to none.
    void reserve();
    Ticket push(Job job);
    [[nodiscard]] Ticket last();
    /// Returns when a job and all before it are done. It never throws.
    void finish(Ticket ticket);
    void finish() { finish(last()); }
    /// An Error, for good, once a job has found the device dead.
    [[nodiscard]] Result<> health();

private:
    void serve();
    /// Runs the next job. The lock is held on entry and on return.
    void step(std::unique_lock<std::mutex>& lock, Ticket wanted);
    /// Waits for the jobs in flight, and tells them how they went.
    void retire(std::unique_lock<std::mutex>& lock);

    /// In the child of a fork.
    void adopt();

    Device& device_;
    std::mutex mutex_;
    std::condition_variable for_thread_;
    std::condition_variable for_waiters_;
    std::list<Job> jobs_;
    std::list<Job> spare_; ///< empty jobs, so that none of these lists need allocate
    std::chrono::steady_clock::time_point thread_starts_;
    Ticket pushed_ = 0;
    Ticket finished_ = 0;
    uint32_t waiters_ = 0;
    bool running_ = false; ///< someone is in `step`, and owns the next two
    std::list<Job> in_flight_;
    bool out_of_memory_ = false;
    bool stopping_ = false;
    Result<> health_ = Done{};
    os::Thread thread_;
    os::ForkHandler on_fork_;
};

} // namespace hexloom
