#include "targets/hexagon/host/paths.h"

#include <algorithm>

namespace hexloom::npu {
namespace {

/// A kernel may crash the device, or hang it until the time-out. A second points to something else.
constexpr int most_lost_devices = 1;

Result<TestedDevice> test_kernels(const Opener& open, Paths paths, const KernelSet& skipped) {
    TestedDevice all;
    for (int lost = 0; lost <= most_lost_devices; ++lost) {
        Result<std::unique_ptr<Device>> device = open(paths, {});
        const Result<Findings> more =
            device ? try_kernels(**device, {.skipped = skipped | all.found.tried}) : device.error();
        if (!more) {
            return all.found.faults.empty() ? more.error() : all.found.faults.front().described();
        }
        all.found.tried |= more->tried;
        std::ranges::copy(more->faults, std::back_inserter(all.found.faults));
        if (!more->device_is_lost) {
            all.device = lost == 0 ? std::move(*device) : nullptr;
            return all;
        }
    }
    return all.found.faults.front().described();
}

KernelSet faulty(const Findings& found) {
    KernelSet set;
    for (const KernelFault& fault : found.faults) {
        set.set(fault.kernel->number());
    }
    return set;
}

/// Whether more than a quarter of all kernels fail, or more than one and over half of a unit's.
bool is_widespread(const Findings& found) {
    const auto spoils_its_unit = [&](const KernelFault& fault) {
        KernelSet of_unit;
        for (const Kernel& kernel : kernels()) {
            of_unit[kernel.number()] = kernel.needs == fault.kernel->needs;
        }
        const size_t failed = (faulty(found) & of_unit).count();
        return failed > 1 && 2 * failed > (found.tried & of_unit).count();
    };
    return 4 * found.faults.size() > found.tried.count() ||
           std::ranges::any_of(found.faults, spoils_its_unit);
}

} // namespace

Result<TestedDevice> open_with_working_kernels(const Opener& open, Paths paths) {
    TestedDevice tested = HEXLOOM_TRY(test_kernels(open, paths, {}));
    const Findings& found = tested.found;
    if (found.faults.empty()) {
        return tested;
    }
    tested.device.reset();
    if (is_widespread(found)) {
        return found.faults.front().described();
    }
    if (paths.dma) { // which is to blame if a kernel is right without it
        Paths without = paths;
        without.dma = without.bypass = false;
        const Result<TestedDevice> again = test_kernels(open, without, ~faulty(found));
        if (!again || faulty(again->found) != faulty(found)) {
            return found.faults.front().described();
        }
    }
    tested.device = HEXLOOM_TRY(open(paths, faulty(found)));
    return tested;
}

} // namespace hexloom::npu
