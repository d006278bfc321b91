#pragma once

#include <chrono>
#include <optional>

namespace hexloom::tools {

/// Measures what other programs take of this process's cores, from its construction on. Work of
/// this process, and of children that have ended, is not counted; time that a hypervisor takes is.
class LoadMeter {
public:
    LoadMeter() : start_(read()) {}

    /// In cores, on average, less what the system's coarse clock leaves in doubt. Nothing where the
    /// system does not say, as on Android.
    [[nodiscard]] std::optional<double> taken_by_others() const;

private:
    struct Reading {
        std::chrono::steady_clock::time_point time;
        double own_seconds = 0;
        double idle_seconds = 0;
        double counted_seconds = 0; ///< idle or not
        int cores = 0;
    };

    static Reading read();

    Reading start_;
};

/// Whether so many threads were short of cores, while others took `taken`. ggml's threads spin at
/// barriers, so one that waits for a core holds up all of them.
bool is_too_busy(double taken, int threads);

} // namespace hexloom::tools
