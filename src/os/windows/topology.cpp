#include "os/windows/topology.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace hexloom::os::win32 {

Topology::Topology(std::span<const uint8_t> records) {
    std::multimap<BYTE, GROUP_AFFINITY, std::greater<>> by_speed;
    while (!records.empty()) {
        const auto& record =
            *reinterpret_cast<const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data());
        const GROUP_AFFINITY& core = record.Processor.GroupMask[0];
        // EfficiencyClass, which is higher for a faster core. Older headers have no name for it.
        const size_t speed_at = offsetof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX, Processor) + 1;
        by_speed.emplace(records[speed_at], core);
        sizes_.resize(std::max<size_t>(sizes_.size(), core.Group + 1));
        sizes_[core.Group] = std::max<size_t>(sizes_[core.Group], std::bit_width(core.Mask));
        records = records.subspan(record.Size);
    }
    int last_speed = -1;
    for (const auto& [speed, core] : by_speed) {
        if (speed != last_speed) {
            classes_.emplace_back();
            last_speed = speed;
        }
        classes_.back() |= cores_in(core);
    }
    if (sizes_.empty()) {
        sizes_.push_back(64);
    }
}

const Topology& Topology::of_this_machine() {
    static const auto* const topology = [] { // outlives `main`
        DWORD bytes = 0;
        GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
        std::vector<uint8_t> records(bytes);
        const bool tells = GetLogicalProcessorInformationEx(
            RelationProcessorCore,
            reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data()), &bytes);
        return new Topology({records.data(), tells ? bytes : 0});
    }();
    return *topology;
}

size_t Topology::first_of(size_t group) const {
    return std::accumulate(sizes_.data(), sizes_.data() + std::min(group, groups()), size_t{0});
}

CoreSet Topology::all() const { return ~(~CoreSet() << first_of(groups())); }

CoreSet Topology::cores_in(const GROUP_AFFINITY& affinity) const {
    return (CoreSet(affinity.Mask) << first_of(affinity.Group)) &
           ~(~CoreSet() << first_of(affinity.Group + 1));
}

GROUP_AFFINITY Topology::part_in(const CoreSet& cores, WORD group) const {
    const CoreSet own = cores & cores_in({.Mask = ~KAFFINITY{0}, .Group = group});
    return {.Mask = (own >> first_of(group)).to_ullong(), .Group = group};
}

WORD Topology::group_for(const CoreSet& cores, uint32_t thread) const {
    // The multiples of the golden ratio fill a circle evenly, however few they are.
    const uint32_t fraction = thread * 0x9E3779B9U;
    uint64_t place = uint64_t{fraction} * (cores & all()).count() >> 32;
    for (WORD group = 0; group < groups(); ++group) {
        const size_t share = std::popcount(part_in(cores, group).Mask);
        if (place < share) {
            return group;
        }
        place -= share;
    }
    return 0;
}

} // namespace hexloom::os::win32
