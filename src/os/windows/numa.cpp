// Windows is left to place threads and pages by itself. It has no call that moves a page.

#include "os/topology.h"

namespace hexloom::os {

std::vector<PhysicalCore> physical_cores(const std::string& /*root*/) { return {}; }

bool move_to_node(std::span<const uint8_t> /*bytes*/, uint32_t /*node*/) { return false; }

} // namespace hexloom::os
