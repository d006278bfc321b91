#include "host/runtime/command_queue.h"

#include <system_error>
#include <utility>

#include "host/runtime/failure.h"

namespace hexloom {
namespace {

/// Longer than it takes to queue the graphs of one token.
constexpr std::chrono::milliseconds wait_for_caller{2};

/// Such a thread, which may be in the host program's logger, cannot wait for a queue.
thread_local uint32_t steps_in_progress = 0;

} // namespace

CommandQueue::CommandQueue(Device& device)
    : device_(device), on_fork_(
                           [this] { // so that the child has the results too
                               if (steps_in_progress == 0) {
                                   finish();
                               }
                           },
                           [this] { adopt(); }) {
    reserve();
}

void CommandQueue::adopt() {
    os::abandon(mutex_, for_thread_, for_waiters_);
    waiters_ = 0;
    if (running_ || finished_ != pushed_) { // another thread has queued more meanwhile
        os::abandon(jobs_, spare_, in_flight_);
        running_ = false;
        finished_ = pushed_;
        health_ = Error{"forked in use"};
        attempt([&] { health_ = Error{"the process was forked while the device was at work"}; });
    }
}

void CommandQueue::reserve() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) {
        spare_.emplace_back();
    }
    if (const int failure = thread_.start<&CommandQueue::serve>(*this); failure != 0) {
        throw std::system_error(failure, std::generic_category(), "cannot start a thread");
    }
}

CommandQueue::~CommandQueue() {
    finish();
    {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    }
    for_thread_.notify_one();
    thread_.join();
}

CommandQueue::Ticket CommandQueue::push(Job job) {
    reserve();
    const std::scoped_lock lock(mutex_);
    if (jobs_.empty() && !running_) {
        thread_starts_ =
            std::chrono::steady_clock::now() + wait_for_caller * (job.caller_will_wait ? 1 : 0);
        for_thread_.notify_one();
    }
    spare_.front() = std::move(job);
    jobs_.splice(jobs_.end(), spare_, spare_.begin());
    return ++pushed_;
}

CommandQueue::Ticket CommandQueue::last() {
    const std::scoped_lock lock(mutex_);
    return pushed_;
}

Result<> CommandQueue::health() {
    const std::scoped_lock lock(mutex_);
    return health_;
}

void CommandQueue::finish(Ticket ticket) {
    std::unique_lock lock(mutex_);
    if (finished_ >= ticket) {
        return;
    }
    ++waiters_;
    while (finished_ < ticket) {
        if (running_) {
            for_waiters_.wait(lock);
        } else {
            step(lock, ticket);
        }
    }
    if (--waiters_ == 0 && !jobs_.empty()) {
        for_thread_.notify_one();
    }
}

void CommandQueue::serve() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        if (jobs_.empty() || running_ || waiters_ > 0) {
            for_thread_.wait(lock);
        } else if (std::chrono::steady_clock::now() < thread_starts_) {
            for_thread_.wait_until(lock, std::chrono::steady_clock::time_point(thread_starts_));
        } else {
            step(lock, UINT64_MAX);
        }
    }
}

void CommandQueue::step(std::unique_lock<std::mutex>& lock, Ticket wanted) {
    running_ = true;
    ++steps_in_progress;
    if (!in_flight_.empty() &&
        (finished_ + in_flight_.size() >= wanted || jobs_.front().host_step ||
         jobs_.front().owner != in_flight_.back().owner)) {
        retire(lock);
    } else {
        in_flight_.splice(in_flight_.end(), jobs_, jobs_.begin());
        const Job& job = in_flight_.back();
        lock.unlock();
        out_of_memory_ = !attempt([&] {
            if (job.host_step) {
                job.host_step();
            }
            for (const Submission& batch : job.batches) {
                device_.submit(batch);
            }
        });
        lock.lock();
        if (jobs_.empty() || job.host_step || out_of_memory_) {
            retire(lock);
        }
    }
    --steps_in_progress;
    running_ = false;
    for_waiters_.notify_all();
}

void CommandQueue::retire(std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    // A host step is alone in flight, and has asked nothing of the device.
    Result<Status> status = out_of_memory();
    attempt([&] {
        status = in_flight_.front().host_step ? Status::Ok : device_.wait();
        if (const Result<Status> idle = status ? Status::Ok : device_.wait(); !idle) {
            Result<> dead = idle.error();
            const std::scoped_lock held(mutex_);
            health_ = std::move(dead);
        }
    });
    if (std::exchange(out_of_memory_, false)) {
        status = out_of_memory();
    }
    for (Job& job : in_flight_) {
        if (job.done) {
            attempt([&] { job.done(status); }); // at worst it cannot log
        }
        job = {};
    }
    lock.lock();
    finished_ += in_flight_.size();
    spare_.splice(spare_.end(), in_flight_);
}

} // namespace hexloom
