#pragma once

// The host's side of the Fences at the start of some memory.

#include <cstring>

#include "batch/ops/collective.h"
#include "host/runtime/device.h"

namespace hexloom {

/// While no rank is at work.
inline void reset_fences(const Memory& memory) { std::memset(memory.data(), 0, sizeof(Fences)); }

/// At any time: spares the ranks their time-out when one is known to have failed.
inline void break_fences(const Memory& memory) {
    __atomic_store_n(&reinterpret_cast<Fences*>(memory.data())->broken.word, 1, __ATOMIC_RELEASE);
}

} // namespace hexloom
