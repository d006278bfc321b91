#pragma once

#include "device/exec/run.h"
#include "host/options/options.h"
#include "host/runtime/device.h"
#include "targets/cpu/cores.h"
#include "targets/cpu/pool.h"
#include "targets/cpu/weight_placement.h"

namespace hexloom {

/// A device that is this process: its memory is ours, and its workers are the calling thread and a
/// pool. A batch is done when `submit` returns.
class HostDevice : public Device {
public:
    HostDevice(const Options& options, WorkFunction* work);

    [[nodiscard]] bool is_npu() const override { return false; }
    [[nodiscard]] MemoryReport memory() const override { return os::system_memory(); }
    void submit(const Submission& submission) override;
    Result<Status> wait() override;
    [[nodiscard]] std::unique_ptr<Device> open_context() const override;

    /// Opens a device of its kind, and remembers how, for the contexts.
    static std::unique_ptr<Device> open(std::function<std::unique_ptr<Device>()> make);

protected:
    /// The thread count that the host program asked for, within the cores that we may use.
    [[nodiscard]] uint32_t workers_for(uint32_t threads) const;

    /// Gives each worker its scratch, and its copy engine if there is one.
    virtual void equip(std::span<Worker> workers, const Machine& machine) = 0;
    /// The last step before the workers start. They cannot throw, so whatever may is done here.
    virtual void begin(const BatchView& /*batch*/) {}

    const Options options_;
    Platform platform_;

private:
    std::function<std::unique_ptr<Device>()> make_;
    WorkFunction* work_;
    Cores cores_;
    WeightPlacement weights_;
    Pool pool_;
    std::vector<uint32_t> counters_;
    std::vector<Worker> workers_;
    Status status_ = Status::Ok;
};

} // namespace hexloom
