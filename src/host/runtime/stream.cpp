#include "host/runtime/stream.h"

#include <algorithm>
#include <utility>

#include "diagnostics/log.h"
#include "host/plan/choose.h"
#include "host/runtime/communicator.h"
#include "host/runtime/engines.h"
#include "host/runtime/failure.h"
#include "host/runtime/submission.h"
#include "host/trace/trace.h"

namespace hexloom {

Stream::Stream(SharedDevice& shared) : shared_(shared) {
    const Lock lock = shared_.lock();
    shared_.streams.push_back(this);
}

Stream::~Stream() {
    shared_.finish(shared_.mark());
    const Lock lock = shared_.lock();
    std::erase(shared_.streams, this);
}

void Stream::forget(const Buffer& buffer) {
    const auto is_compute_buffer = [](const auto& entry) { return entry.second; };
    if (buffers_.erase(&buffer) > 0 &&
        (buffer.is_compute_buffer || std::ranges::none_of(buffers_, is_compute_buffer))) {
        arena_.reset();
    }
}

Result<> Stream::settle(BoundGraph& bound, Lock* lock) {
    if (shared_.queue) { // queued work uses the layouts and plans that are about to change
        shared_.queue->finish();
    }
    const auto is_busy = [&](const Buffer& buffer) { return shared_.running.use(&buffer); };
    bool tile = shared_.options.tile_at_first_use;
    while (const Buffer* busy = settle_layouts(bound, tile, is_busy)) {
        // Where we cannot wait, weights may stay plain; but what must be plain cannot stay tiled.
        if (!shared_.running.wait_for(busy, *lock) && !std::exchange(tile, false)) {
            return error("a graph in an abort callback needs the plain bytes of tiles in use");
        }
    }
    return Done{};
}

Result<const BoundPlan*> Stream::add_plan(const Hash& key, BoundGraph bound, const Machine& machine,
                                          const Engines* choice) {
    const Options& options = shared_.options;
    uint64_t nodes = 0;
    for (const Op& op : bound.graph.ops) {
        nodes += op.nodes;
    }
    for (const Buffer* buffer : bound.buffers) {
        buffers_[buffer] = buffer->is_compute_buffer;
    }
    const PlanOptions how{options.fusions, options.batch_ops};
    Plan plan = HEXLOOM_TRY(choice != nullptr
                                ? choose_plan(std::move(bound.graph), shared_.device->machine(0),
                                              machine, choice->costs, how)
                                : make_plan(std::move(bound.graph), machine, how));
    if (options.verbose) {
        log_plan(shared_.name, plan);
    }
    ++counts_.plans;
    return &plans_.add(key,
                       {std::move(plan), std::move(bound.buffers), nodes, std::move(bound.results),
                        std::move(bound.head), std::move(bound.untiled)});
}

Device& Stream::usual_engine() const {
    const Engines* engines = shared_.device->engines();
    return context_ ? *context_ : engines != nullptr ? *engines->host : *shared_.device;
}

Result<const BoundPlan*> Stream::plan_for(Hash key, const ImportGraph& import, Lock* lock) {
    const Machine machine = usual_engine().machine(threads_);
    const Engines* engines = shared_.device->engines();
    const Engines* choice = engines != nullptr && engines->has_npu() ? engines : nullptr;
    key.add(machine.workers);
    key.add(choice != nullptr ? 1 : 0);
    const BoundPlan* found = plans_.find(key);
    if (found == nullptr || found->untiled.count()) {
        const auto lap = counts_.planning.lap();
        BoundGraph bound = HEXLOOM_TRY(import());
        HEXLOOM_TRY(settle(bound, lock));
        found = HEXLOOM_TRY(add_plan(key, std::move(bound), machine, choice));
    }
    if (found->plan.arena_bytes > (arena_ ? arena_->size() : 0)) {
        if (shared_.queue) {
            shared_.queue->finish();
        }
        arena_.reset();
        arena_ = HEXLOOM_TRY(shared_.device->allocate(found->plan.arena_bytes));
    }
    return found;
}

std::optional<Result<Status>> Stream::run_on_npu(const BoundPlan& bound,
                                                 std::span<Submission> batches) {
    const auto start_of = [&](const BufferRange& range) {
        return bound.buffers[range.buffer]->memory().data() + range.offset;
    };
    saved_.clear();
    for (const BufferRange& range : bound.plan.overwritten) {
        saved_.insert(saved_.end(), start_of(range), start_of(range) + range.bytes);
    }
    Result<Status> status = run_in_turn(*shared_.device, shared_.turn, batches);
    if (status) {
        counts_.npu_graphs += *status == Status::Ok ? 1 : 0;
        return status;
    }
    Engines& engines = *shared_.device->engines();
    if (!shared_.device->has_stopped()) {
        engines.give_up_memory();
        return status;
    }
    const uint8_t* saved = saved_.data();
    for (const BufferRange& range : bound.plan.overwritten) {
        std::copy_n(saved, range.bytes, start_of(range));
        saved += range.bytes;
    }
    engines.give_up_npu(status.error());
    return std::nullopt;
}

std::optional<Result<Status>> Stream::run(Hash key, const ImportGraph& import) {
    // Contexts take turns while they are timed, so that one's ops do not count in another's.
    const bool timed = wants_times(shared_.options);
    if (!context_ && !timed) {
        context_ = shared_.device->open_context();
    }
    Lock lock = shared_.lock();
    const BoundPlan& bound = *HEXLOOM_TRY(plan_for(key, import, &lock));
    const std::shared_ptr<Memory> arena = arena_;
    PlanTimes times;
    std::vector<Submission> batches = submissions_of(
        bound, arena.get(), {.abort = abort_, .alternates_with_cpu = alternates_with_cpu_},
        timed ? &times : nullptr);
    const auto running = shared_.running.enter(bound.buffers, lock);
    const auto lap = counts_.running.lap();
    std::optional<Result<Status>> status;
    if (bound.plan.forecast && bound.plan.forecast->takes_npu) {
        status = run_on_npu(bound, batches);
    } else {
        status = context_ ? run_batches(*context_, batches)
                          : run_in_turn(usual_engine(), shared_.turn, batches);
    }
    if (status && succeeded(*status)) {
        ++counts_.graphs;
        counts_.nodes += bound.nodes;
        report_times(shared_.name, shared_.options, bound.plan, times);
    }
    return status;
}

void Stream::keep_failure(const Result<Status>& status) {
    const bool is_new = failure_->record(status);
    if (communicator != nullptr) {
        communicator->give_up();
    }
    if (is_new &&
        !attempt([&] { log(LogLevel::Error, "{}: {}", shared_.name, reason_of(status)); })) {
        log_sink.load()(LogLevel::Error, "hexloom: out of memory");
    }
}

void Stream::share_failures(const Stream& other) {
    if (failure_ != other.failure_) {
        shared_.queue->finish(); // its jobs use `failure_`
        other.failure_->record(failure_->take());
        failure_ = other.failure_;
    }
}

Result<Job> Stream::make_job(Hash key, const ImportGraph& import) {
    const BoundPlan& bound = *HEXLOOM_TRY(plan_for(key, import, nullptr));
    const auto times = std::make_shared<PlanTimes>();
    const auto done = [this, &bound, times](const Result<Status>& status) {
        // After an earlier failure, this graph has read what was not computed.
        if (!succeeded(status) || failure_->any()) {
            bound.results.invalidate();
            keep_failure(status);
        } else {
            report_times(shared_.name, shared_.options, bound.plan, *times);
        }
    };
    ++counts_.graphs;
    counts_.nodes += bound.nodes;
    return Job{.owner = this,
               .batches = submissions_of(bound, arena_.get(), {},
                                         wants_times(shared_.options) ? times.get() : nullptr),
               .done = done,
               .caller_will_wait = caller_will_wait};
}

Result<> Stream::queue_graph(Hash key, const ImportGraph& import) {
    shared_.queue->push(HEXLOOM_TRY(make_job(key, import)));
    return Done{};
}

CommandQueue::Ticket Stream::queue_step(std::function<void()> step) {
    shared_.team->flush();
    return shared_.queue->push(
        {.owner = this, .host_step = std::move(step), .caller_will_wait = caller_will_wait});
}

Error Stream::take_failure() {
    if (communicator != nullptr) {
        communicator->reset();
    }
    shared_.team->finish();
    return {reason_of(failure_->take())};
}

Result<Status> Stream::enqueue(Hash key, const ImportGraph& import) {
    // Asked only here: a queued graph that stopped halfway could not say so in time.
    if (abort_.aborted != nullptr && abort_.aborted(abort_.context)) {
        return Status::Aborted;
    }
    Lock lock = shared_.lock();
    if (failure_->any()) {
        return error("an earlier graph failed: {}", take_failure().message);
    }
    HEXLOOM_TRY(shared_.queue->health());
    shared_.team->flush(communicator);
    const bool has_sum = communicator != nullptr && communicator->is_due(*this);
    HEXLOOM_TRY(has_sum ? communicator->queue_with_sum(*this, key, import)
                        : queue_graph(key, import));
    // The ranks of a communicator are given their graphs in order, and the last waits for all.
    if (!shared_.device->is_npu() || !plans_.latest()->results.has_output ||
        (communicator != nullptr && !communicator->is_last(*this))) {
        return Status::Ok;
    }
    const std::vector<SharedDevice*> devices =
        communicator != nullptr ? shared_.team->devices : std::vector{&shared_};
    lock.unlock();
    for (SharedDevice* device : devices) {
        device->finish(device->mark());
    }
    lock.lock();
    return failure_->any() ? take_failure() : Result<Status>(Status::Ok);
}

Result<Status> Stream::compute(Hash key, const ImportGraph& import) {
    if (shared_.queue) {
        return enqueue(key, import);
    }
    const Engines* engines = shared_.device->engines();
    std::optional<Result<Status>> status;
    while (!status) { // twice at most, since the NPU gets no graph after it has failed
        const Result<> health = engines != nullptr ? engines->health() : Done{};
        status = health ? run(key, import) : health.error();
    }
    return std::move(*status);
}

} // namespace hexloom
