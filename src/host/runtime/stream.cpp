#include "host/runtime/stream.h"

#include <algorithm>

#include "host/trace/trace.h"

namespace hexloom {

bool Stream::find(const Hash& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) {
        return false;
    }
    // The key names each buffer for good, so these are all still there.
    const CachedPlan& cached = *found->second;
    if (!std::ranges::equal(cached.buffers, cached.epochs, {}, &Buffer::epoch)) {
        forget(found->second);
        return false;
    }
    plans_.splice(plans_.begin(), plans_, found->second);
    return true;
}

void Stream::forget(std::list<CachedPlan>::iterator cached) {
    planned_ops_ -= cached->plan.ops.size();
    index_.erase(cached->key);
    plans_.erase(cached);
}

Result<> Stream::add(const Hash& key, BoundGraph bound, const Machine& machine) {
    const Options& options = shared_.options;
    settle_layouts(bound, options.tile_at_first_use);
    Result<Plan> plan =
        make_plan(std::move(bound.graph), machine, {options.fusions, options.batch_ops});
    if (!plan) {
        return plan.error();
    }
    if (options.verbose) {
        log_plan(shared_.name, *plan);
    }
    std::list<CachedPlan> added;
    CachedPlan& cached =
        added.emplace_back(CachedPlan{key, std::move(bound.buffers), {}, std::move(*plan)});
    for (const Buffer* buffer : cached.buffers) {
        cached.epochs.push_back(buffer->epoch());
    }
    for (const PlannedOp& planned : cached.plan.ops) {
        cached.nodes += planned.op.nodes;
    }
    index_.emplace(key, added.begin());
    plans_.splice(plans_.begin(), added);
    planned_ops_ += cached.plan.ops.size();
    ++counts_.plans;
    while (plans_.size() > max_plans || (plans_.size() > 1 && planned_ops_ > max_planned_ops)) {
        forget(std::prev(plans_.end()));
    }
    return Done{};
}

Result<Status> Stream::run(const CachedPlan& cached) {
    const Plan& plan = cached.plan;
    Device& device = *shared_.device;
    if (plan.arena_bytes > (arena_ ? arena_->size() : 0)) {
        arena_.reset();
        Result<std::unique_ptr<Memory>> arena = device.allocate(plan.arena_bytes);
        if (!arena) {
            return arena.error();
        }
        arena_ = std::move(*arena);
    }
    // All that can throw comes before the first batch is on its way.
    std::vector<Submission> submissions;
    PlanTimes times(wants_times(shared_.options) ? plan.batches.size() : 0);
    for (const Batch& batch : plan.batches) {
        Submission& submission =
            submissions.emplace_back(Submission{.batch = batch.bytes, .abort = abort_});
        for (const uint32_t buffer : batch.buffers) {
            submission.buffers.push_back(
                buffer == plan.arena() ? arena_.get() : &cached.buffers[buffer]->memory());
        }
        if (!times.empty()) {
            std::vector<uint64_t>& own = times[submissions.size() - 1];
            own.resize(batch.command_ops.size() * plan.machine.workers * 2);
            submission.times = own;
        }
    }
    for (const Submission& submission : submissions) {
        device.submit(submission);
    }
    Result<Status> status = device.wait();
    if (status && *status == Status::Ok) {
        ++counts_.graphs;
        counts_.nodes += cached.nodes;
        report_times(shared_.name, shared_.options, plan, times);
    }
    return status;
}

Result<Status> Stream::compute(Hash key, const std::function<Result<BoundGraph>()>& import) {
    const Machine machine = shared_.device->machine(threads_);
    key.add(machine.workers);
    const std::scoped_lock lock(shared_.mutex);
    if (!find(key)) {
        Result<BoundGraph> bound = import();
        if (!bound) {
            return bound.error();
        }
        if (const Result<> added = add(key, std::move(*bound), machine); !added) {
            return added.error();
        }
    }
    return run(plans_.front());
}

} // namespace hexloom
