#pragma once

// The child of a fork has all of its parent's objects, but only the thread that forked. Locks that
// other threads held stay locked there, and condition variables keep waiters that will never leave.

#include <cstdint>
#include <functional>
#include <memory>

namespace hexloom::os {

/// Remembers the process in which it was made.
class ProcessMark {
public:
    ProcessMark() noexcept;

    /// Whether that was an ancestor of this one.
    [[nodiscard]] bool is_inherited() const noexcept;

private:
    [[maybe_unused]] uint32_t forks_;
};

/// Has each fork call two functions, for as long as it lives. Either may be empty. They must not
/// throw, and must not make or destroy a ForkHandler.
class ForkHandler {
public:
    ForkHandler(std::function<void()> before, std::function<void()> in_child);
    ForkHandler(const ForkHandler&) = delete;
    ForkHandler& operator=(const ForkHandler&) = delete;
    ~ForkHandler();

private:
    friend class ProcessMark;

    static void install() noexcept;

    std::function<void()> before_;
    std::function<void()> in_child_;
    ForkHandler* next_;
};

/// Makes objects anew without destroying them, which in a child could wait for ever.
template <class... Objects> void abandon(Objects&... objects) {
    (std::construct_at(&objects), ...);
}

} // namespace hexloom::os
