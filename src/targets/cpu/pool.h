#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "targets/cpu/seating.h"

namespace hexloom {

/// Threads that help the calling one. They sleep whenever there has been no job for a moment.
class Pool {
public:
    Pool() = default;
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    ~Pool();

    /// Calls job(0) on this thread, and job(1) to job(workers - 1) on those helpers that wake
    /// before job(0) has returned. Returns when all calls have. Each helper takes its seat.
    void run(uint32_t workers, const Seating& seating, const std::function<void(uint32_t)>& job);

    /// Waits for a moment; `spins` counts the calls of one wait.
    static void relax(uint32_t spins);

private:
    /// Starts as many helpers as it can, up to `count`.
    void staff(uint32_t count);
    void help();

    static constexpr uint32_t open = 1U << 31;

    std::list<os::Thread> helpers_;
    std::atomic<uint32_t> numbered_ = 0; ///< the helpers that have taken an index
    const std::function<void(uint32_t)>* job_ = nullptr;
    uint32_t workers_ = 0;
    const Seating* seating_ = nullptr;
    std::atomic<bool> stopping_ = false;
    std::atomic<uint32_t> jobs_ = 0; ///< counts them; helpers sleep on it
    std::atomic<uint32_t> gate_ = 0; ///< `open` while helpers may join, plus those that are at it
};

} // namespace hexloom
