#pragma once

// Which cores each worker may run on, as a pure function of the machine's topology.

#include <span>
#include <vector>

#include "os/topology.h"

namespace hexloom {

/// The fewest of the fastest classes that give each worker a core among `allowed`; else all those.
os::CoreSet fastest_cores(const os::CoreSet& allowed, std::span<const os::CoreSet> classes,
                          uint32_t workers);

struct Seating {
    os::CoreSet all;
    std::vector<os::CoreSet> own; ///< each worker's part of those; empty if all workers share them
    std::vector<uint32_t> nodes;  ///< each worker's; empty unless they are spread over several

    [[nodiscard]] const os::CoreSet& of(uint32_t worker) const {
        return own.empty() ? all : own[worker];
    }
};

/// Where cores have several threads, no two workers share a core while there are enough. Where
/// there are several nodes, each gets workers by its share of the cores, and neighbouring workers
/// share a node. A worker is tied down no further than that, so that the system can still move it
/// out of another program's way.
Seating seat_workers(const os::CoreSet& allowed, std::span<const os::CoreSet> classes,
                     std::span<const os::PhysicalCore> machine, uint32_t workers);

} // namespace hexloom
