#pragma once

#include <cstddef>
#include <cstdint>

namespace hexloom {

/// Loops that do nothing but the thing they measure. Each instruction set has one, named `probes`.
struct Probes {
    void (*read)(const uint8_t* data, size_t bytes, size_t streams);
    void (*multiply)(uint64_t multiply_adds);
};

/// In the order of instruction_sets(). The build writes this list.
extern const Probes* const probes_of_set[];

} // namespace hexloom
