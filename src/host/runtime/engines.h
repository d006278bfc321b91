#pragma once

// What a device has beside its NPU under the target auto: the host's cores, which work in the same
// memory.

#include <atomic>

#include "host/machine/engine_costs.h"
#include "host/runtime/device.h"
#include "os/fork.h"

namespace hexloom {

class Engines {
public:
    Engines(std::unique_ptr<Device> its_host, const EngineCosts& its_costs)
        : host(std::move(its_host)), costs(its_costs) {}

    [[nodiscard]] bool has_npu() const { return has_npu_; }
    /// From now on the host takes every graph. Only the first call warns.
    void give_up_npu(const Error& reason);
    /// For an NPU that has failed, and is not known to have stopped.
    void give_up_memory() { is_memory_safe_ = false; }
    /// An Error if not even the host may use the device's memory.
    [[nodiscard]] Result<> health() const;

    /// With BATCH_INVARIANT, the host takes nothing while the NPU works.
    [[nodiscard]] bool keeps_to_npu() const;

    const std::unique_ptr<Device> host;
    const EngineCosts costs;

private:
    std::atomic<bool> has_npu_ = true;
    std::atomic<bool> is_memory_safe_ = true;
    os::ProcessMark owner_;
};

} // namespace hexloom
