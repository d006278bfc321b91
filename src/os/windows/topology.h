#pragma once

// Windows divides a machine's logical cores into groups of at most 64, and a thread's affinity is a
// mask within one group. A CoreSet numbers the cores through all groups, as the Task Manager does.

#include <span>
#include <vector>

#include "os/thread.h"
#include "os/windows/win32.h"

namespace hexloom::os::win32 {

class Topology {
public:
    /// From what GetLogicalProcessorInformationEx gives for RelationProcessorCore.
    explicit Topology(std::span<const uint8_t> records);
    static const Topology& of_this_machine();

    [[nodiscard]] size_t groups() const { return sizes_.size(); }
    [[nodiscard]] CoreSet all() const;
    [[nodiscard]] CoreSet cores_in(const GROUP_AFFINITY& affinity) const;
    [[nodiscard]] GROUP_AFFINITY part_in(const CoreSet& cores, WORD group) const;

    /// The group for the nth thread that is to run on some cores. Any run of threads is spread over
    /// the groups in proportion to their shares of those cores.
    [[nodiscard]] WORD group_for(const CoreSet& cores, uint32_t thread) const;

    /// The fastest first.
    [[nodiscard]] const std::vector<CoreSet>& classes() const { return classes_; }

private:
    [[nodiscard]] size_t first_of(size_t group) const;

    std::vector<size_t> sizes_;
    std::vector<CoreSet> classes_;
};

} // namespace hexloom::os::win32
