#include "targets/cpu/pool.h"

#include <chrono>
#include <thread>

#include "os/processor.h"
#include "os/wait.h"

namespace hexloom {
namespace {

/// Long enough to bridge the gap between two batches, and too short to matter to another backend.
constexpr std::chrono::microseconds spin_time{100};

} // namespace

Pool::~Pool() {
    stopping_ = true;
    ++jobs_;
    os::wake_all(jobs_);
    helpers_.clear();
}

void Pool::relax(uint32_t spins) {
    if (spins > 2000) { // whoever we wait for may need this core
        std::this_thread::yield();
    } else {
        os::spin_pause();
    }
}

void Pool::staff(uint32_t count) {
    if (!helpers_.empty() && !helpers_.front().is_running()) { // this is the child of a fork
        helpers_.clear();
        numbered_ = 0;
        gate_ = 0;
    }
    while (helpers_.size() < count) {
        if (helpers_.emplace_back().start<&Pool::help>(*this) != 0) { // the others do its share
            helpers_.pop_back();
            return;
        }
    }
}

void Pool::help() {
    const uint32_t index = ++numbered_;
    os::CoreSet own_cores = os::thread_affinity();
    for (uint32_t seen = 0; !stopping_;) {
        const auto deadline = std::chrono::steady_clock::now() + spin_time;
        while (jobs_ == seen && std::chrono::steady_clock::now() < deadline) {
            relax(0);
        }
        os::wait_while(jobs_, seen);
        seen = jobs_;
        // A helper that was late for one job may find the next one's gate open. It then takes part
        // in that job twice, which is harmless: it finds no task the second time.
        if ((gate_ & open) == 0) {
            continue;
        }
        // An addition, since a crowd that compares and swaps takes quadratic time.
        if ((gate_++ & open) != 0 && index < workers_) {
            if (own_cores != seating_->of(index)) {
                own_cores = seating_->of(index);
                os::set_thread_affinity(own_cores);
            }
            (*job_)(index);
        }
        --gate_;
    }
}

void Pool::run(uint32_t workers, const Seating& seating, const std::function<void(uint32_t)>& job) {
    if (workers == 1) {
        job(0);
        return;
    }
    staff(workers - 1);
    job_ = &job;
    workers_ = workers;
    seating_ = &seating;
    gate_ += open;
    ++jobs_;
    os::wake_all(jobs_);
    job(0);
    gate_ -= open;
    for (uint32_t spins = 0; gate_ != 0; ++spins) {
        relax(spins);
    }
}

} // namespace hexloom
