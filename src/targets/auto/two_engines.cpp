#include "targets/auto/two_engines.h"

#include <cmath>

#include "host/plan/choose.h"
#include "host/runtime/engines.h"

namespace hexloom {
namespace {

/// With PREFER=battery, the NPU may take so many times as long as the host.
constexpr double battery_allowance = 2;

/// Its own members are the NPU's, or the host's if it has no other engine.
class AutoDevice final : public Device {
public:
    AutoDevice(std::string description, std::unique_ptr<Device> first, const Costs& npu_costs = {},
               std::unique_ptr<Engines> engines = {})
        : description_(std::move(description)), first_(std::move(first)), npu_costs_(npu_costs),
          engines_(std::move(engines)) {}

    [[nodiscard]] bool is_npu() const override { return true; }
    [[nodiscard]] std::string description() const override { return description_; }
    [[nodiscard]] MemoryReport memory() const override { return first_->memory(); }
    [[nodiscard]] Engines* engines() const override { return engines_.get(); }

    [[nodiscard]] Machine machine(uint32_t threads) const override {
        Machine machine = first_->machine(threads);
        machine.costs = engines_ ? &npu_costs_ : machine.costs;
        return machine;
    }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        if (engines_ && !engines_->has_npu()) {
            return engines_->host->allocate(bytes);
        }
        Result<std::unique_ptr<Memory>> shared = first_->allocate(bytes);
        if (shared || !engines_ || !engines_->health()) {
            return shared;
        }
        // Nearly every graph uses each of a model's buffers, so one that the NPU lacks ends its
        // use.
        Result<std::unique_ptr<Memory>> own = engines_->host->allocate(bytes);
        if (own) {
            engines_->give_up_npu(shared.error());
        }
        return own;
    }

    void submit(const Submission& submission) override { first_->submit(submission); }
    Result<Status> wait() override { return first_->wait(); }
    [[nodiscard]] bool has_stopped() override { return first_->has_stopped(); }
    [[nodiscard]] std::unique_ptr<Device> open_context() const override {
        return (engines_ ? engines_->host : first_)->open_context();
    }

private:
    std::string description_;
    std::unique_ptr<Device> first_;
    Costs npu_costs_;
    std::unique_ptr<Engines> engines_;
};

} // namespace

std::unique_ptr<Device> join_engines(std::unique_ptr<Device> npu, std::unique_ptr<Device> host,
                                     const DeviceProfile& profile, const Options& options) {
    EngineCosts costs{profile.host, profile.npu->trials,
                      options.prefers_battery ? battery_allowance : 1};
    if (options.batch_invariant ? !is_npu_best_alone(costs) : is_npu_outpaced(costs)) {
        return leave_idle(std::move(npu), std::move(host));
    }
    costs.npu_allowance = options.batch_invariant ? INFINITY : costs.npu_allowance;
    std::string description = npu->description() + (options.batch_invariant ? "" : " and the host");
    return std::make_unique<AutoDevice>(std::move(description), std::move(npu), profile.npu->costs,
                                        std::make_unique<Engines>(std::move(host), costs));
}

std::unique_ptr<Device> leave_idle(std::unique_ptr<Device> npu, std::unique_ptr<Device> host) {
    return std::make_unique<AutoDevice>(npu->description() + ", idle while the host works",
                                        std::move(host));
}

Options for_host_engine(Options options) {
    options.workers = 0;
    options.scratch_bytes = 0;
    options.address_window = 0;
    return options;
}

} // namespace hexloom
