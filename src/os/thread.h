#pragma once

#include <pthread.h>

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

    pthread_t handle_{};
    std::optional<ProcessMark> started_;
};

} // namespace hexloom::os
