#include "support/instructions.h"

#include <atomic>
#include <csignal>

namespace hexloom::test {

#if defined(__x86_64__)

namespace {

std::atomic<uint64_t> traps_taken;

/// With the trap flag set, each instruction is followed by a SIGTRAP.
__attribute__((noinline)) void toggle_trap_flag() {
    __asm__ volatile("pushfq; xorq $0x100, (%%rsp); popfq" : : : "memory", "cc");
}

} // namespace

std::optional<uint64_t> count_instructions(const std::function<void()>& work) {
    traps_taken = 0;
    const auto before = std::signal(SIGTRAP, [](int) { ++traps_taken; });
    toggle_trap_flag();
    work();
    toggle_trap_flag();
    std::signal(SIGTRAP, before);
    return traps_taken > 0 ? std::optional<uint64_t>(traps_taken) : std::nullopt;
}

#else

std::optional<uint64_t> count_instructions(const std::function<void()>& /*work*/) {
    return std::nullopt;
}

#endif

} // namespace hexloom::test
