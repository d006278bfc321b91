#include "os/fork.h"

#include <pthread.h>

#include <atomic>
#include <utility>

namespace hexloom::os {
namespace {

std::atomic<uint32_t> forks_since_start;

// None of these has a destructor, so a handler may outlive `main`.
pthread_mutex_t fork_handlers_mutex = PTHREAD_MUTEX_INITIALIZER;
ForkHandler* newest_fork_handler;

void lock_fork_handlers() { pthread_mutex_lock(&fork_handlers_mutex); }
void unlock_fork_handlers() { pthread_mutex_unlock(&fork_handlers_mutex); }

} // namespace

void ForkHandler::install() noexcept {
    static constexpr auto call_each = [](std::function<void()> ForkHandler::* function) {
        for (const ForkHandler* each = newest_fork_handler; each != nullptr; each = each->next_) {
            if (each->*function) {
                (each->*function)();
            }
        }
    };
    const auto before = [] {
        lock_fork_handlers();
        call_each(&ForkHandler::before_);
    };
    const auto in_child = [] {
        ++forks_since_start;
        call_each(&ForkHandler::in_child_);
        unlock_fork_handlers();
    };
    [[maybe_unused]] static const int once = pthread_atfork(before, unlock_fork_handlers, in_child);
}

ProcessMark::ProcessMark() noexcept : forks_(forks_since_start) { ForkHandler::install(); }

bool ProcessMark::is_inherited() const noexcept { return forks_ != forks_since_start; }

ForkHandler::ForkHandler(std::function<void()> before, std::function<void()> in_child)
    : before_(std::move(before)), in_child_(std::move(in_child)) {
    install();
    lock_fork_handlers();
    next_ = std::exchange(newest_fork_handler, this);
    unlock_fork_handlers();
}

ForkHandler::~ForkHandler() {
    lock_fork_handlers();
    ForkHandler** link = &newest_fork_handler;
    while (*link != this) {
        link = &(*link)->next_;
    }
    *link = next_;
    unlock_fork_handlers();
}

} // namespace hexloom::os
