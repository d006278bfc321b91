#include "targets/cpu/seating.h"

#include <algorithm>

namespace hexloom {
namespace {

/// So few cannot use more than one node's bandwidth, and the system keeps them near their memory.
constexpr uint32_t most_unspread_workers = 8;

/// The allowed threads of the cores of the fewest fastest classes that have a core for each worker.
std::vector<os::PhysicalCore> usable_cores(const os::CoreSet& allowed,
                                           std::span<const os::CoreSet> classes,
                                           std::span<const os::PhysicalCore> machine,
                                           uint32_t workers) {
    std::vector<os::PhysicalCore> cores;
    const auto take = [&](const os::CoreSet& threads) {
        cores.clear();
        for (const os::PhysicalCore& core : machine) {
            if ((core.threads & threads).any()) {
                cores.push_back({core.threads & threads, core.node});
            }
        }
        return cores.size() >= workers;
    };
    os::CoreSet chosen;
    if (std::ranges::none_of(classes,
                             [&](const auto& more) { return take(chosen |= more & allowed); })) {
        take(allowed);
    }
    return cores;
}

} // namespace

os::CoreSet fastest_cores(const os::CoreSet& allowed, std::span<const os::CoreSet> classes,
                          uint32_t workers) {
    os::CoreSet chosen;
    for (const os::CoreSet& cores : classes) {
        chosen |= cores & allowed;
        if (chosen.count() >= workers) {
            return chosen;
        }
    }
    return allowed;
}

Seating seat_workers(const os::CoreSet& allowed, std::span<const os::CoreSet> classes,
                     std::span<const os::PhysicalCore> machine, uint32_t workers) {
    os::CoreSet known;
    for (const os::PhysicalCore& core : machine) {
        known |= core.threads;
    }
    if (allowed.none() || (allowed & ~known).any()) {
        return {fastest_cores(allowed, classes, workers)};
    }
    const std::vector<os::PhysicalCore> cores = usable_cores(allowed, classes, machine, workers);
    Seating seating;
    for (const os::PhysicalCore& core : cores) {
        seating.all |= core.threads;
    }
    const bool spreads = cores.front().node != cores.back().node;
    const bool keeps_apart = seating.all.count() > cores.size() && workers <= cores.size();
    if (spreads ? workers <= most_unspread_workers : workers == 1 || !keeps_apart) {
        return seating;
    }
    for (size_t worker = 0; worker < workers; ++worker) {
        const size_t first = worker * cores.size() / workers;
        const size_t end = (worker + 1) * cores.size() / workers;
        os::CoreSet& own = seating.own.emplace_back();
        for (size_t i = keeps_apart ? first : 0; i < (keeps_apart ? end : cores.size()); ++i) {
            own |= cores[i].node == cores[first].node ? cores[i].threads : os::CoreSet();
        }
        if (spreads) {
            seating.nodes.push_back(cores[first].node);
        }
    }
    return seating;
}

} // namespace hexloom
