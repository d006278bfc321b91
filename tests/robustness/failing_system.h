#pragma once

// Stands in for operator new, mmap and pthread_create, and fails those calls that a test chooses.

#include <cstdint>

namespace hexloom::test {

/// Numbers the calls from 0 again. `count` of them fail, from the one numbered `first` on.
void fail_allocations(uint64_t first, uint64_t count);
inline void count_allocations() { fail_allocations(0, 0); }

uint64_t allocations_so_far();

struct Allocations {
    uint64_t calls;
    uint64_t threads; ///< among those
    uint64_t failures;
};

/// Ends the failures, and tells what has happened since they were asked for.
Allocations stop_failing();

} // namespace hexloom::test
