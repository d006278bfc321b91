#pragma once

// From counts to cycles, for work in which DMA, the workers and the matrix unit all run at once.

#include <algorithm>

#include "host/machine/costs.h"

namespace hexloom {

/// What a device library executes. bench/npu/fit.py has the same list.
struct Executed {
    double packets;
    double vtcm_scalar_loads;
    double missed_bytes;
    double direct_bytes; ///< by DMA, around the cache or out of VTCM
    double cached_bytes; ///< by DMA through the cache, or by a prefetch
    double half_products;
    double byte_products;
    double drains;

    void add(const Executed& each, double amount) {
        for (double Executed::* count :
             {&Executed::packets, &Executed::vtcm_scalar_loads, &Executed::missed_bytes,
              &Executed::direct_bytes, &Executed::cached_bytes, &Executed::half_products,
              &Executed::byte_products, &Executed::drains}) {
            this->*count += each.*count * amount;
        }
    }
};

/// The cycles for which each resource is needed.
struct Demand {
    double memory;
    double issue;
    double stalls; ///< a worker's own time: its packets, and its loads that wait
    double matrix;

    [[nodiscard]] double cycles() const { return std::max({memory, issue, stalls, matrix}); }
};

inline Demand demand_of(const Executed& work, uint32_t workers, const Costs& costs) {
    const double miss_of_a_byte = costs.cycles_to_move(costs.vector_units, costs.load_rate);
    return {.memory = costs.cycles_to_move(work.direct_bytes + work.missed_bytes,
                                           costs.rate_of_queues(workers)) +
                      costs.cycles_to_move(work.cached_bytes, costs.rate_of_queues(workers, false)),
            .issue = costs.cycles_to_issue(work.packets, workers),
            .stalls = (work.packets * costs.thread_cycles + work.missed_bytes * miss_of_a_byte +
                       work.vtcm_scalar_loads * costs.vtcm_scalar_cycles) /
                      workers,
            .matrix = work.half_products * costs.half_product_cycles +
                      work.byte_products * costs.byte_product_cycles +
                      work.drains * costs.drain_cycles};
}

} // namespace hexloom
