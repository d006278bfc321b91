#pragma once

#include <sched.h>

#include <cstdint>
#include <vector>

namespace hexloom {

/// The cores that a device's workers run on. llama.cpp's own mask never reaches a plug-in.
class Cores {
public:
    /// Those of `wanted` that the process may use; all that it may, if `wanted` is empty.
    explicit Cores(const std::vector<uint32_t>& wanted) : chosen_(!wanted.empty()) {
        if (sched_getaffinity(0, sizeof set_, &set_) != 0) {
            CPU_SET(0, &set_);
        }
        cpu_set_t asked{};
        for (const uint32_t core : wanted) {
            CPU_SET(core, &asked);
        }
        if (chosen_) {
            CPU_AND(&set_, &set_, &asked);
        }
    }

    [[nodiscard]] uint32_t count() const { return CPU_COUNT(&set_); }

    /// While one lives, the calling thread stays on the chosen cores. Threads that it starts
    /// meanwhile stay there for good.
    class Visit {
    public:
        explicit Visit(const Cores& cores)
            : moved_(cores.chosen_ && sched_getaffinity(0, sizeof home_, &home_) == 0 &&
                     sched_setaffinity(0, sizeof cores.set_, &cores.set_) == 0) {}
        Visit(const Visit&) = delete;
        Visit& operator=(const Visit&) = delete;
        ~Visit() {
            if (moved_) {
                sched_setaffinity(0, sizeof home_, &home_);
            }
        }

    private:
        cpu_set_t home_{};
        bool moved_;
    };

private:
    cpu_set_t set_{};
    bool chosen_;
};

} // namespace hexloom
