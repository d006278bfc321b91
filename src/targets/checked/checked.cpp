#include "targets/checked/checked.h"

#include <cstring>
#include <new>
#include <optional>

#include "device/units/model.h"
#include "diagnostics/log.h"
#include "host/machine/hexagon.h"
#include "targets/checked/copy_model.h"
#include "targets/cpu/host_device.h"

namespace hexloom {

namespace checked {
WorkFunction work;
}

namespace {

void work_in_model(Run& run, Worker& worker) {
    static_cast<CopyModel*>(worker.engine)->memory->enter();
    checked::work(run, worker);
}

class CheckedDevice final : public HostDevice {
public:
    explicit CheckedDevice(const Options& options) : HostDevice(options, work_in_model) {
        CopyModel::install(platform_);
        platform_.multiply_tiles = [](Worker& worker, const TileProduct& product) {
            if (!model::multiply(product, {worker.scratches, worker.scratch_bytes})) {
                log(LogLevel::Error,
                    "an operand of the matrix unit lies where the unit would fault");
            }
        };
    }

    [[nodiscard]] std::string description() const override {
        return "Hexloom's checked model of the NPU (slow)";
    }

    [[nodiscard]] Machine machine(uint32_t threads) const override {
        Machine machine = hexagon_machine(costs_of(73));
        machine.workers = workers_for(threads);
        machine.most_workers = Machine{}.most_workers;
        machine.address_window = machine.max_buffer_bytes = UINT64_MAX;
        return options_.applied_to(machine);
    }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        static constexpr std::align_val_t page{4096};
        auto* start = static_cast<uint8_t*>(::operator new(bytes, page, std::nothrow));
        if (start == nullptr) {
            return error("cannot allocate {} MiB: the system is out of memory", bytes >> 20);
        }
        const std::shared_ptr<void> owner(start, [](void* own) { ::operator delete(own, page); });
        std::memset(start, poison, bytes);
        return std::make_unique<Memory>(std::span(start, bytes), owner);
    }

private:
    void equip(std::span<Worker> workers, const Machine& machine) override {
        scratches_.resize(workers.size());
        engines_.assign(workers.size(), {});
        memory_.emplace();
        starts_.assign(workers.size() + 1, nullptr);
        // A worker's share of VTCM need not start on a tile. Here each is as far from it as can be.
        const size_t bytes = region_alignment + machine.worker_scratch();
        for (Worker& worker : workers) {
            std::unique_ptr<Memory>& scratch = scratches_[worker.index];
            if (!scratch || scratch->size() != bytes) {
                Result<std::unique_ptr<Memory>> memory = allocate(bytes);
                scratch = memory ? std::move(*memory) : throw std::bad_alloc();
            }
            worker.scratch = starts_[worker.index] = scratch->data() + region_alignment;
            worker.scratches = starts_.data();
            worker.scratch_bytes = machine.worker_scratch();
            worker.engine = &engines_[worker.index];
            engines_[worker.index].memory = &*memory_;
        }
    }

    void begin(const BatchView& batch) override { memory_->begin(batch); }

    std::vector<std::unique_ptr<Memory>> scratches_;
    std::vector<uint8_t*> starts_;
    std::vector<CopyModel> engines_;
    std::optional<MemoryModel> memory_;
};

} // namespace

std::unique_ptr<Device> open_checked(const Options& options) {
    return std::make_unique<CheckedDevice>(options);
}

} // namespace hexloom
