// Shared memory, and the cache.
//
// Fault: "flaky-map", with which every other mapping fails.

#include <unistd.h>

#include <map>

#include "chip/memory.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

std::map<int, int> descriptors; ///< ours, for the host's

/// With 32-bit sizes, the two pairs of calls take the same registers.
template <bool Later> void check_version() {
    if (Later != (timing.version >= 75)) {
        complain("a mapping call is not the one for this version");
    }
}

template <bool Later>
uint32_t map(uint32_t /*at*/, uint32_t bytes, uint32_t /*protection*/, uint32_t /*flags*/,
             uint32_t descriptor) {
    static uint32_t attempts;
    check_version<Later>();
    const auto found = descriptors.find(static_cast<int>(descriptor));
    if (found == descriptors.end() || (has_fault("flaky-map") && attempts++ % 2 == 0)) {
        return refused;
    }
    const uint32_t address = map_shared(found->second, bytes);
    return address != 0 ? address : refused;
}

template <bool Later> uint32_t unmap(uint32_t address, uint32_t bytes) {
    check_version<Later>();
    ++totals.swaps;
    pause_for(timing.swap); // for the mapping that follows too
    return unmap_shared(address, bytes) ? 0 : refused;
}

/// Only the flush of the whole data cache is known.
uint32_t clean(uint32_t /*address*/, uint32_t /*bytes*/, uint32_t operation, uint32_t cache) {
    spend_system_call();
    if (operation != 4 || cache != 1) {
        return refused;
    }
    pause_for(timing.flush);
    totals.overhead_ticks += timing.flush;
    clean_cache();
    return 0;
}

} // namespace

void attach(int hosts, int ours) { descriptors[hosts] = ours; }

bool detach(int hosts) {
    const auto entry = descriptors.extract(hosts);
    return entry && close(entry.mapped()) == 0;
}

Services memory_services() {
    return {
        {"qurt_mem_cache_clean", clean}, {"HAP_mmap", map<false>},     {"HAP_munmap", unmap<false>},
        {"HAP_mmap2", map<true>},        {"HAP_munmap2", unmap<true>},
    };
}

} // namespace hexloom::executor
