#include "planning_device.h"

#include "host/machine/hexagon.h"
#include "os/pages.h"
#include "targets/auto/two_engines.h"
#include "targets/cpu/cpu.h"

namespace hexloom::tools {
namespace {

constexpr uint64_t mebi = uint64_t{1} << 20;

class UntouchedMemory final : public Memory {
public:
    explicit UntouchedMemory(os::Pages pages) : Memory(pages.bytes()), pages_(std::move(pages)) {}

private:
    os::Pages pages_;
};

class PlanningDevice final : public Device {
public:
    PlanningDevice(const Machine& machine, SwapCounter& swaps) : machine_(machine), swaps_(swaps) {}

    [[nodiscard]] bool is_npu() const override { return machine_.is_npu(); }
    [[nodiscard]] std::string description() const override { return "Hexloom's planner"; }
    [[nodiscard]] MemoryReport memory() const override { return {mebi * mebi, mebi * mebi}; }
    [[nodiscard]] Machine machine(uint32_t /*threads*/) const override { return machine_; }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        os::Pages pages = HEXLOOM_TRY(os::Pages::allocate_sparse(bytes));
        return {std::make_unique<UntouchedMemory>(std::move(pages))};
    }

    void submit(const Submission& submission) override { swaps_.add(submission); }
    Result<Status> wait() override { return Status::Ok; }

private:
    Machine machine_;
    SwapCounter& swaps_;
};

/// NHVX may ask for more workers than the chip has.
std::unique_ptr<Device> planning_npu(const Machine& chip, const Options& options,
                                     SwapCounter& swaps) {
    Machine machine = options.applied_to(chip);
    machine.most_workers =
        std::max(machine.most_workers, std::min(options.workers, Machine{}.most_workers));
    return std::make_unique<PlanningDevice>(machine, swaps);
}

} // namespace

Result<std::unique_ptr<Device>> open_planning_device(const std::string& machine,
                                                     const Options& options, SwapCounter& swaps) {
    if (machine == "host") {
        const std::unique_ptr<Device> cpu = HEXLOOM_TRY(open_cpu(options));
        return {std::make_unique<PlanningDevice>(cpu->machine(0), swaps)};
    }
    if (const Costs* chip = costs_named(machine)) {
        return planning_npu(hexagon_machine(*chip), options, swaps);
    }
    return error("there is no machine '{}'", machine);
}

Result<std::unique_ptr<Device>> open_profiled_device(std::string_view json, const Options& options,
                                                     SwapCounter& swaps) {
    // The machines point to it.
    static const DeviceProfile profile =
        HEXLOOM_TRY(parse_profile(json).reworded("the profile {}"));
    std::unique_ptr<Device> host = std::make_unique<PlanningDevice>(
        for_host_engine(options).applied_to(profile.host_machine()), swaps);
    if (!profile.npu) {
        return host;
    }
    return join_engines(planning_npu(profile.npu->machine(), options, swaps), std::move(host),
                        profile, options);
}

} // namespace hexloom::tools
