#include "host/runtime/submission.h"

#include <atomic>
#include <chrono>
#include <future>

namespace hexloom {

std::vector<Submission> submissions_of(const BoundPlan& bound, Memory* arena,
                                       const Submission& common, PlanTimes* times) {
    const Plan& plan = bound.plan;
    std::vector<Submission> submissions;
    if (times != nullptr) {
        times->resize(plan.batches.size());
    }
    for (const Batch& batch : plan.batches) {
        Submission& submission = submissions.emplace_back(common);
        submission.batch = batch.bytes;
        submission.more_follow = &batch != &plan.batches.back();
        for (const uint32_t buffer : batch.buffers) {
            submission.buffers.push_back(buffer == plan.arena() ? arena
                                                                : &bound.buffers[buffer]->memory());
        }
        if (times != nullptr) {
            BatchTimes& its = (*times)[submissions.size() - 1];
            its.busy.resize(batch.command_ops.size() * plan.machine.workers * 2);
            submission.times = its.busy;
            submission.details = &its.details;
        }
    }
    return submissions;
}

Result<Status> run_batches(Device& device, std::span<const Submission> batches) {
    try {
        for (const Submission& batch : batches) {
            device.submit(batch);
        }
    } catch (const std::bad_alloc&) { // the batches before it still use the caller's memory
        static_cast<void>(device.wait());
        throw;
    }
    return device.wait();
}

Result<Status> run_in_turn(Device& device, std::mutex& turn, std::span<Submission> batches) {
    const auto run = [&] {
        const std::scoped_lock lock(turn);
        return run_batches(device, batches);
    };
    const AbortCheck callback = batches.empty() ? AbortCheck{} : batches[0].abort;
    if (callback.aborted == nullptr) {
        return run();
    }
    // Another thread holds the turn, and this one passes the callback's answers on.
    std::atomic<bool> aborted = callback.aborted(callback.context);
    for (Submission& batch : batches) {
        batch.abort = {[](void* flag) { return static_cast<std::atomic<bool>*>(flag)->load(); },
                       &aborted};
    }
    std::future<Result<Status>> status = std::async(std::launch::async, run);
    while (!aborted && status.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
        aborted = callback.aborted(callback.context);
    }
    return status.get();
}

} // namespace hexloom
