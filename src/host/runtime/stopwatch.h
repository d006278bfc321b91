#pragma once

#include <chrono>

#include "base/scope_exit.h"

namespace hexloom {

/// Adds up the lifetimes of its laps.
class Stopwatch {
    using Clock = std::chrono::steady_clock;

public:
    [[nodiscard]] auto lap() {
        return ScopeExit([this, start = Clock::now()] { total_ += Clock::now() - start; });
    }

    [[nodiscard]] int64_t microseconds() const { return total_ / std::chrono::microseconds(1); }

private:
    Clock::duration total_{};
};

} // namespace hexloom
