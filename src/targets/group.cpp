#include "targets/targets.h"

#include <algorithm>
#include <deque>

#include "batch/plans/kernels.h"
#include "host/runtime/command_queue.h"
#include "host/runtime/failure.h"
#include "host/runtime/fences.h"

namespace hexloom {
namespace {

class Group final : public Device {
public:
    Group(std::vector<std::unique_ptr<Device>> cores, std::unique_ptr<Memory> fences,
          uint32_t timeout_ms)
        : cores_(std::move(cores)), count_(static_cast<uint32_t>(cores_.size())),
          fences_(std::move(fences)), timeout_ms_(timeout_ms) {
        reset_fences(*fences_);
        for (const std::unique_ptr<Device>& core : cores_) {
            queues_.emplace_back(*core);
        }
    }

    [[nodiscard]] bool is_npu() const override { return cores_[0]->is_npu(); }
    [[nodiscard]] std::string description() const override {
        return text("{}, a group of {} cores", cores_[0]->description(), count_);
    }
    [[nodiscard]] MemoryReport memory() const override { return cores_[0]->memory(); }

    [[nodiscard]] Machine machine(uint32_t threads) const override {
        Machine machine = cores_[0]->machine(threads);
        if (!is_npu()) { // the host's cores are the same for all
            machine = cores_[0]->machine(std::max(machine.workers / count_, 1U));
        }
        for (const std::unique_ptr<Device>& core : cores_) {
            machine.switched_off |= core->machine(0).switched_off;
        }
        machine.cores = count_;
        machine.fence_timeout_ms = timeout_ms_;
        machine.workers = std::min(machine.workers, max_workers / count_) * count_;
        machine.scratch_bytes =
            machine.workers * cores_[0]->machine(machine.workers / count_).worker_scratch();
        machine.address_window -= fences_->size();
        return machine;
    }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        return cores_[0]->allocate(bytes);
    }

    void submit(const Submission& submission) override {
        std::vector<Job> jobs;
        jobs.reserve(count_);
        std::span<const uint8_t> rest = submission.batch;
        for (uint32_t core = 0; core < count_ && !failure_.any(); ++core) {
            const auto header = rest.size() < sizeof(BatchHeader)
                                    ? BatchHeader{}
                                    : read_as<BatchHeader>(rest.data());
            if (header.bytes == 0 || header.bytes > rest.size()) {
                failure_.record(Status::BadBatch);
            } else {
                jobs.push_back(job_for(core, rest.first(header.bytes), submission));
                rest = rest.subspan(header.bytes);
            }
        }
        if (failure_.any()) {
            return;
        }
        std::ranges::for_each(queues_, &CommandQueue::reserve);
        for (uint32_t core = 0; core < count_; ++core) {
            queues_[core].push(std::move(jobs[core]));
        }
    }

    Result<Status> wait() override {
        for (CommandQueue& queue : queues_) {
            queue.finish();
        }
        if (failure_.any()) {
            reset_fences(*fences_);
        }
        for (CommandQueue& queue : queues_) {
            if (const Result<> alive = queue.health(); !alive) {
                failure_.record(alive.error());
            }
        }
        return failure_.take();
    }

private:
    Job job_for(uint32_t core, std::span<const uint8_t> batch, const Submission& submission) {
        struct Kept {
            std::vector<uint8_t> batch;
            std::vector<uint64_t> times;
        };
        const auto kept = std::make_shared<Kept>(Kept{
            {batch.begin(), batch.end()}, std::vector<uint64_t>(submission.times.size() / count_)});
        Submission own = submission;
        own.batch = kept->batch;
        own.buffers.push_back(fences_.get());
        own.abort = core == 0 ? submission.abort : AbortCheck{};
        own.times = kept->times;
        own.details = core == 0 ? submission.details : nullptr;
        const auto done = [=, this, times = submission.times](const Result<Status>& status) {
            if (failure_.record(status)) {
                break_fences(*fences_);
            }
            // Start and end for each of this core's workers.
            const size_t run = size_t{read_as<BatchHeader>(kept->batch.data()).workers} * 2;
            for (size_t at = 0; succeeded(status) && at < kept->times.size(); at += run) {
                std::copy_n(&kept->times[at], run, &times[at * count_ + core * run]);
            }
        };
        return {
            .batches = {std::move(own)}, .done = done, .caller_will_wait = core == 0 && !is_npu()};
    }

    std::vector<std::unique_ptr<Device>> cores_;
    uint32_t count_;
    std::unique_ptr<Memory> fences_;
    uint32_t timeout_ms_;
    Failure failure_;
    std::deque<CommandQueue> queues_;
};

} // namespace

Result<std::unique_ptr<Device>> make_group(std::vector<std::unique_ptr<Device>> cores,
                                           uint32_t timeout_ms) {
    for (const std::unique_ptr<Device>& core : cores) {
        if (core->machine(0).is_switched_off(code_of<FenceKernel>)) {
            return error("a group of cores needs the kernel fence, which is switched off");
        }
    }
    std::unique_ptr<Memory> fences = HEXLOOM_TRY(cores[0]->allocate(sizeof(Fences)));
    return {std::make_unique<Group>(std::move(cores), std::move(fences), timeout_ms)};
}

} // namespace hexloom
