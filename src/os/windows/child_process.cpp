// The only child that answers messages is the emulator, qemu-hexagon, which runs only on Linux.

#include "os/child_process.h"

namespace hexloom::os {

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
