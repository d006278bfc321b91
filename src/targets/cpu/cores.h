#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "targets/cpu/seating.h"

namespace hexloom {

/// The cores that a device's workers run on.
class Cores {
public:
    /// Those of `wanted` that the process may use; all that it may, if `wanted` is empty.
    /// Unless it `places` them, workers share their cores, whatever the topology.
    explicit Cores(const std::vector<uint32_t>& wanted, bool places = true);

    /// For one context's workers. Prefers the calling thread's cores while they are enough, as the
    /// threads of ggml's CPU backend inherit them, and among those the fastest.
    void follow_caller() { follows_caller_ = true; }

    /// The workers that can run at once: one for each core, within the control group's quota.
    [[nodiscard]] uint32_t count() const;
    /// Valid until the next call. For one thread at a time.
    const Seating& for_workers(uint32_t workers);

private:
    [[nodiscard]] os::CoreSet allowed() const;

    os::CoreSet wanted_;
    bool places_;
    bool follows_caller_ = false;
    uint32_t quota_;
    mutable std::mutex mutex_;
    mutable os::CoreSet process_;
    mutable os::CoreSet last_caller_;
    // The last seating, and what it was made for.
    Seating seating_;
    os::CoreSet seated_on_;
    uint32_t seated_ = 0;
};

/// Keeps the calling thread on some cores for as long as it lives.
class ScopedAffinity {
public:
    explicit ScopedAffinity(const os::CoreSet& cores) {
        if (cores != os::thread_affinity()) {
            before_ = os::thread_affinity();
            moved_ = os::set_thread_affinity(cores);
        }
    }
    ScopedAffinity(const ScopedAffinity&) = delete;
    ScopedAffinity& operator=(const ScopedAffinity&) = delete;
    ~ScopedAffinity() {
        if (moved_) {
            os::set_thread_affinity(before_);
        }
    }

private:
    os::CoreSet before_;
    bool moved_ = false;
};

} // namespace hexloom
