#pragma once

// Threads, and the cores that they run on.

#include <bitset>
#include <optional>

#include "os/fork.h"

namespace hexloom::os {

/// Unlike a std::thread it never throws, and it knows that the child of a fork does not have it.
class Thread {
public:
    Thread() = default;
    Thread(const Thread&) = delete;
    Thread& operator=(const Thread&) = delete;
    ~Thread() { join(); }

    /// Runs a member of `owner`, unless it is running. Gives 0, or the number of an error.
    template <auto Member, class Owner> [[nodiscard]] int start(Owner& owner) noexcept {
        const auto body = [](void* self) noexcept -> void* {
            (static_cast<Owner*>(self)->*Member)();
            return nullptr;
        };
        return start(body, &owner);
    }

    /// Whether it was started in this process, and has not been joined.
    [[nodiscard]] bool is_running() const { return started_ && !started_->is_inherited(); }
    void join();

private:
    int start(void* (*body)(void*), void* argument) noexcept;

    uintptr_t handle_ = 0;
    std::optional<ProcessMark> started_;
};

/// A bit for each logical core, by the system's numbers.
using CoreSet = std::bitset<1024>;

/// The cores that the calling thread may run on. Never empty.
CoreSet thread_affinity();
/// Threads that the calling thread starts inherit it. Returns false if the system refuses.
bool set_thread_affinity(const CoreSet& cores);

/// The cores that any thread of this process may run on. If OpenMP binds its threads, it has pinned
/// the main thread to one core, and these are the cores of its places instead.
CoreSet process_affinity();

/// Calls job(0) on this thread, and job(1) to at most job(workers - 1) on this thread's OpenMP
/// team. Returns false, having done nothing, unless the host program has loaded GNU's runtime, as
/// ggml's CPU backend usually has.
bool run_on_openmp_team(uint32_t workers, const std::function<void(uint32_t)>& job);

} // namespace hexloom::os
