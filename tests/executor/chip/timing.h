#pragma once

// The clock's constants, from the table of costs, and what it adds up.

#include <cstdint>

#include "host/machine/costs.h"

namespace hexloom::executor {

using Ticks = uint64_t;
inline constexpr uint32_t ticks_per_cycle = 16;
inline constexpr Ticks never = UINT64_MAX;
inline constexpr uint32_t line_bytes = 128;

struct Timing {
    Timing() = default;
    Timing(uint32_t chip_version, const Costs& its_costs)
        : version(chip_version), costs(its_costs) {}

    static uint32_t ticks(double cycles) {
        return static_cast<uint32_t>(__builtin_lround(cycles * ticks_per_cycle));
    }
    /// For a kibibyte on one of some queues that share the bus.
    [[nodiscard]] uint32_t dma_kibibyte(uint32_t queues, bool bypass) const {
        return ticks(costs.cycles_to_move(1024.0 * queues, costs.rate_of_queues(queues, bypass)));
    }
    /// With every worker missing the cache.
    [[nodiscard]] uint32_t miss(double rate) const {
        return ticks(costs.cycles_to_move(line_bytes * costs.vector_units, rate));
    }

    uint32_t version = 73;
    Costs costs = costs_of(version);
    uint32_t microsecond = ticks(costs.gigahertz * 1000);
    uint32_t call = ticks(costs.call_microseconds * costs.gigahertz * 1000);
    uint32_t host_share = ticks(costs.host_microseconds * costs.gigahertz * 1000);
    uint32_t thread_packet = ticks(costs.thread_cycles);
    uint32_t core_packet = ticks(costs.core_cycles);
    uint32_t vtcm_scalar_load = ticks(costs.vtcm_scalar_cycles);
    uint32_t load_miss = miss(costs.load_rate);
    uint32_t store_miss = miss(costs.store_rate);
    uint32_t prefetched_line = ticks(costs.cycles_to_move(line_bytes, costs.prefetch_rate));
    uint32_t cache_lines = static_cast<uint32_t>(costs.cache_bytes / line_bytes);
    uint32_t half_product = ticks(costs.half_product_cycles);
    uint32_t byte_product = ticks(costs.byte_product_cycles);
    uint32_t wide_product = ticks(costs.wide_product_cycles);
    uint32_t drain = ticks(costs.drain_cycles);
    uint32_t dma_start = ticks(costs.dma_start_nanoseconds * costs.gigahertz);
    uint32_t system_call = ticks(costs.system_call_cycles);
    uint32_t matrix_lock = ticks(costs.matrix_lock_cycles);
    uint32_t flush = ticks(costs.flush_microseconds * costs.gigahertz * 1000);
    uint32_t swap = ticks(costs.swap_microseconds * costs.gigahertz * 1000);
    uint32_t wake = ticks(costs.wake_microseconds * costs.gigahertz * 1000);
};

/// Since they were last written out.
struct Totals {
    uint64_t system_calls;
    uint64_t stalls;
    uint64_t overhead_ticks; ///< of the call and of flushes, whatever the work
    uint64_t swaps;
    uint64_t descriptors;
    uint64_t bypassing_descriptors;
    uint64_t outward_descriptors;
    uint64_t dma_bytes;
    uint64_t bypassing_bytes;
    uint64_t outward_bytes;
    uint64_t dma_ticks; ///< in which some queue was moving bytes
    uint64_t missed_bytes;
    uint64_t prefetched_bytes;
    uint64_t half_products;
    uint64_t byte_products;
    uint64_t wide_products;
    uint64_t drains;
    uint64_t matrix_locks;
    uint64_t matrix_ticks;
    uint64_t issue_ticks;
};

inline Timing timing;
inline Totals totals;

} // namespace hexloom::executor
