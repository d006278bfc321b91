#include "host/profile/device_profile.h"

#include <algorithm>

#include "host/kernels/kernel.h"
#include "host/machine/hexagon.h"
#include "os/processor.h"

namespace hexloom {

KernelSet Verdicts::kernel_set() const {
    KernelSet set;
    for (const Kernel& kernel : kernels()) {
        set[kernel.number()] = std::ranges::count(failed_kernels, kernel.name) > 0;
    }
    return set;
}

Machine NpuProfile::machine() const {
    Machine machine = hexagon_machine(costs);
    machine.workers = workers;
    machine.most_workers = std::max(machine.most_workers, workers);
    machine.scratch_bytes = scratch_bytes;
    machine.hmx_halves = hmx_halves;
    machine.hmx_bytes = hmx_bytes;
    machine.switched_off = verdicts.kernel_set();
    return machine;
}

bool NpuProfile::has_units_of(const Machine& other) const {
    return std::string_view(costs.name) == other.costs->name && workers == other.workers &&
           scratch_bytes == other.scratch_bytes && hmx_halves == other.hmx_halves &&
           hmx_bytes == other.hmx_bytes;
}

Machine DeviceProfile::host_machine() const {
    return {.vector_bytes = host_vector_bytes,
            .workers = host.workers,
            .scratch_bytes = host.workers * os::core_cache_bytes,
            .amx = host_has_amx};
}

} // namespace hexloom
