#pragma once

// Which logical cores are threads of one physical core, and which memory is near them.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "os/thread.h"

namespace hexloom::os {

struct PhysicalCore {
    CoreSet threads;
    uint32_t node = 0; ///< of NUMA

    bool operator==(const PhysicalCore&) const = default;
};

/// Node by node. Empty if the system does not say. `root` is put before its paths, for tests.
std::vector<PhysicalCore> physical_cores(const std::string& root = "");

/// Moves the pages that these bytes touch to a node. False if the system refuses, or if the process
/// has been given a policy for its memory, as by numactl.
bool move_to_node(std::span<const uint8_t> bytes, uint32_t node);

} // namespace hexloom::os
