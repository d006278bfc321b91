// What Windows lacks: limits that stop a process or its children, fork, and the emulator.

#include <cerrno>
#include <cstring>

#include "os/child_process.h"
#include "os/failure.h"
#include "os/fork.h"

namespace hexloom::os {

Error failure_of(int code) {
    return {code == EAGAIN ? "the system cannot start another thread" : std::strerror(code)};
}

uint64_t max_file_bytes() { return UINT64_MAX; }

std::string tight_limits() { return {}; }

// Without fork, nothing is inherited and no handler is called.
ProcessMark::ProcessMark() noexcept : forks_(0) {}

bool ProcessMark::is_inherited() const noexcept { return false; }

ForkHandler::ForkHandler(std::function<void()> before, std::function<void()> in_child)
    : before_(std::move(before)), in_child_(std::move(in_child)), next_(nullptr) {}

ForkHandler::~ForkHandler() = default;

// The only child that answers messages is the emulator, qemu-hexagon, which runs only on Linux.
// NOLINTNEXTLINE(performance-unnecessary-value-param): as the header has it
Result<> ChildProcess::start(std::vector<std::string> /*command*/) {
    return error("that needs Linux");
}

void ChildProcess::kill() {}

std::string ChildProcess::finish() { return "it was never started"; }

bool ChildProcess::exchange(std::span<std::byte> /*message*/,
                            std::optional<int> /*descriptor*/) const {
    return false;
}

} // namespace hexloom::os
