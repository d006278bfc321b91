#include "targets/hexagon/host/transport_thread.h"

#include "host/runtime/failure.h"

namespace hexloom::npu {

TransportThread::TransportThread(std::unique_ptr<Transport> transport, const Options& options)
    : queue_(new Queue{.session = Session(std::move(transport), options)}),
      thread_(serve, queue_, options.poll) {}

TransportThread::~TransportThread() {
    std::unique_lock lock(queue_->mutex);
    queue_->stopping = true;
    const bool idle = queue_->done == queue_->posted;
    lock.unlock();
    queue_->changed.notify_all();
    if (idle) {
        thread_.join();
    } else {
        thread_.detach();
    }
}

void TransportThread::serve(const std::shared_ptr<Queue>& queue, bool poll) {
    constexpr std::chrono::milliseconds awake{10}; // longer than a program takes between two graphs
    std::unique_lock lock(queue->mutex);
    while (true) {
        queue->changed.wait(lock, [&] { return queue->stopping || !queue->tasks.empty(); });
        if (queue->tasks.empty()) {
            return;
        }
        Task task = std::move(queue->tasks.front());
        queue->tasks.pop_front();
        lock.unlock();
        if (!attempt([&] { task(queue->session); })) {
            queue->session.give_up(out_of_memory());
        }
        task = nullptr;
        lock.lock();
        ++queue->done;
        queue->changed.notify_all();
        if (poll) {
            lock.unlock();
            const auto until = std::chrono::steady_clock::now() + awake;
            while (queue->posted == queue->done && std::chrono::steady_clock::now() < until) {
                std::this_thread::yield();
            }
            lock.lock();
        }
    }
}

TransportThread::Ticket TransportThread::post(Task task) {
    const std::scoped_lock lock(queue_->mutex);
    queue_->tasks.push_back(std::move(task));
    queue_->changed.notify_all();
    return ++queue_->posted;
}

void TransportThread::forget(const SharedBlock& block) {
    attempt([&] { post([block](Session& its) { its.forget(block); }); });
}

bool TransportThread::await(Ticket ticket, const WaitPolicy& policy) {
    constexpr std::chrono::milliseconds tick{10};
    const auto finished = [&] { return queue_->done >= ticket; };
    // Ticks are counted, not the clock, which runs on while this program is suspended.
    std::chrono::milliseconds silence{0};
    std::chrono::milliseconds waited{0};
    for (uint64_t last = 0; !finished(); waited = tick, silence += tick) {
        const uint64_t life = queue_->done + (policy.progress ? policy.progress(waited) : 0);
        if (life != last) {
            last = life;
            silence = {};
        } else if (silence >= policy.silence) {
            return false;
        }
        const auto until = std::chrono::steady_clock::now() + tick;
        while (policy.poll && !finished() && std::chrono::steady_clock::now() < until) {
            std::this_thread::yield();
        }
        std::unique_lock lock(queue_->mutex);
        queue_->changed.wait_until(lock, until, finished);
    }
    return true;
}

} // namespace hexloom::npu
