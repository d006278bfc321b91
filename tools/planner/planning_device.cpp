#include "planning_device.h"

#include <sys/mman.h>

#include "host/machine/hexagon.h"
#include "targets/auto/two_engines.h"
#include "targets/cpu/cpu.h"

namespace hexloom::tools {
namespace {

constexpr uint64_t mebi = uint64_t{1} << 20;

class UntouchedMemory final : public Memory {
public:
    using Memory::Memory;
    ~UntouchedMemory() override { munmap(data(), size()); }
};

class PlanningDevice final : public Device {
public:
    PlanningDevice(const Machine& machine, SwapCounter& swaps) : machine_(machine), swaps_(swaps) {}

    [[nodiscard]] bool is_npu() const override { return machine_.is_npu(); }
    [[nodiscard]] std::string description() const override { return "Hexloom's planner"; }
    [[nodiscard]] MemoryReport memory() const override { return {mebi * mebi, mebi * mebi}; }
    [[nodiscard]] Machine machine(uint32_t /*threads*/) const override { return machine_; }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) {
            return error("cannot reserve {} MiB of addresses", bytes / mebi);
        }
        return {std::make_unique<UntouchedMemory>(std::span(static_cast<uint8_t*>(start), bytes))};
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
        const Result<std::unique_ptr<Device>> cpu = open_cpu(options);
        if (!cpu) {
            return cpu.error();
        }
        return {std::make_unique<PlanningDevice>((*cpu)->machine(0), swaps)};
    }
    if (const Costs* chip = costs_named(machine)) {
        return planning_npu(hexagon_machine(*chip), options, swaps);
    }
    return error("there is no machine '{}'", machine);
}

Result<std::unique_ptr<Device>> open_profiled_device(std::string_view json, const Options& options,
                                                     SwapCounter& swaps) {
    static const Result<DeviceProfile> profile = parse_profile(json); // the machines point to it
    if (!profile) {
        return error("the profile {}", profile.error().message);
    }
    std::unique_ptr<Device> host = std::make_unique<PlanningDevice>(
        for_host_engine(options).applied_to(profile->host_machine()), swaps);
    if (!profile->npu) {
        return host;
    }
    return join_engines(planning_npu(profile->npu->machine(), options, swaps), std::move(host),
                        *profile, options);
}

} // namespace hexloom::tools
