// Windows has no fork, so nothing is inherited and no handler is called.

#include "os/fork.h"

#include <utility>

namespace hexloom::os {

ProcessMark::ProcessMark() noexcept : forks_(0) {}

bool ProcessMark::is_inherited() const noexcept { return false; }

ForkHandler::ForkHandler(std::function<void()> before, std::function<void()> in_child)
    : before_(std::move(before)), in_child_(std::move(in_child)), next_(nullptr) {}

ForkHandler::~ForkHandler() = default;

} // namespace hexloom::os
