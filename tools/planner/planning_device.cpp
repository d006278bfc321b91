#include "planning_device.h"

#include "batch/address_window.h"
#include "host/machine/hexagon.h"
#include "os/pages.h"
#include "targets/auto/two_engines.h"
#include "targets/cpu/cpu.h"

namespace hexloom::tools {
namespace {

constexpr uint64_t mebi = uint64_t{1} << 20;

struct CountingMapper {
    uint64_t unmapped = 0;

    static uint32_t map(int32_t /*descriptor*/, uint32_t /*bytes*/) { return 1; }
    void unmap(const Mapping& /*mapping*/) { ++unmapped; }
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
        const auto owner = std::make_shared<os::Pages>(std::move(pages));
        return std::make_unique<Memory>(owner->bytes(), owner);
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

void SwapCounter::add(const Submission& submission) {
    std::vector<Used>& batch = batches_.emplace_back();
    for (const Memory* memory : submission.buffers) {
        const auto next = static_cast<int32_t>(descriptors_.size());
        batch.push_back({descriptors_.try_emplace(memory, next).first->second, memory->size()});
    }
}

uint64_t SwapCounter::swaps(uint64_t window_bytes) const {
    constexpr uint64_t runs = 8;
    CountingMapper mapper;
    const auto window = std::make_unique<AddressWindow>();
    window->set_room(window_bytes);
    for (uint64_t run = 0; run <= runs; ++run) {
        mapper.unmapped = run == 1 ? 0 : mapper.unmapped; // the first fills the window
        for (std::vector<Used> batch : batches_) {
            window->bring(mapper, batch.data(), static_cast<uint32_t>(batch.size()));
        }
    }
    return ceil_div(mapper.unmapped, runs);
}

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
