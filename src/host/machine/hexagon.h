#pragma once

// What the run time and `hexloom explain` must agree on.

#include "host/machine/costs.h"
#include "host/machine/machine.h"

namespace hexloom {

/// FastRPC gives sizes as an int.
inline constexpr uint64_t hexagon_buffer_bytes = (uint64_t{2} << 30) - 4096;

/// What a process may map of its 32 bits of addresses.
constexpr uint64_t hexagon_address_window(uint32_t version) {
    return uint64_t{version < 75 ? 3000U : 3200U} << 20;
}

/// A whole chip, with all of its units.
inline Machine hexagon_machine(const Costs& chip) {
    return {.workers = chip.vector_units,
            .most_workers = chip.vector_units,
            .scratch_bytes = chip.vtcm_bytes,
            .address_window = hexagon_address_window(chip.version),
            .max_buffer_bytes = hexagon_buffer_bytes,
            .costs = &chip,
            .dma = true,
            .coherent_caches = false,
            .same_sums = false,
            .hvx = true,
            .hmx_halves = chip.has_halves,
            .hmx_store_factor = chip.version >= 73,
            .hmx_bytes = chip.has_bytes};
}

} // namespace hexloom
