#pragma once

// A stream is one context's use of a device: it plans graphs and runs them, in order.

#include <map>

#include "host/runtime/bound_graph.h"
#include "host/runtime/failure.h"
#include "host/runtime/plan_cache.h"
#include "host/runtime/shared_device.h"
#include "host/runtime/stopwatch.h"

namespace hexloom {

/// What a stream has done so far.
struct StreamCounts {
    uint64_t plans = 0;
    uint64_t graphs = 0;
    uint64_t nodes = 0;
    uint64_t npu_graphs = 0; ///< of a device with two engines
    Stopwatch planning;
    Stopwatch running; ///< waiting for a device that has no queue
};

class Stream {
public:
    explicit Stream(SharedDevice& shared);
    ~Stream();

    [[nodiscard]] SharedDevice& device() const { return shared_; }
    [[nodiscard]] uint32_t threads() const { return threads_; }
    [[nodiscard]] const StreamCounts& counts() const { return counts_; }
    /// Of the last graph that ran, or null.
    [[nodiscard]] const Plan* last_plan() const {
        return plans_.latest() != nullptr ? &plans_.latest()->plan : nullptr;
    }

    void set_threads(uint32_t threads) { threads_ = threads; }
    void set_abort(AbortCheck abort) { abort_ = abort; }
    /// See Submission.
    void set_alternates_with_cpu() { alternates_with_cpu_ = true; }

    /// `key` covers everything that `import` reads; that is called only if no plan is cached.
    /// With a queue this returns at once, and a graph that then fails invalidates its results and
    /// makes the next call fail. An NPU can die, so there a graph with an output is waited for.
    Result<Status> compute(Hash key, const ImportGraph& import);

    /// For a buffer that is about to be freed, with the device's lock held and its queue empty.
    /// The arena stands in for compute buffers, and goes with any that this stream has used; if
    /// there is none, with any other.
    void forget(const Buffer& buffer);

    // The rest needs a queue, and the device's lock.

    /// Runs something on the host in its turn.
    CommandQueue::Ticket queue_step(std::function<void()> step);
    /// Plans a graph as a job for the caller to queue. Any plan may be evicted by the next call.
    Result<Job> make_job(Hash key, const ImportGraph& import);
    /// The same, and queues it.
    Result<> queue_graph(Hash key, const ImportGraph& import);
    /// Logs a failure, and leaves it for the next call of `compute` to return. From any thread.
    void keep_failure(const Result<Status>& status);
    [[nodiscard]] bool has_failed() const { return failure_->any(); }
    /// Of the last graph that was made a job.
    [[nodiscard]] std::shared_ptr<const BoundGraph> last_head() const {
        return plans_.latest()->head;
    }
    /// From now on, a failure of either stream is one of both.
    void share_failures(const Stream& other);

    // Set by the communicator that it takes part in.
    Communicator* communicator = nullptr;
    bool caller_will_wait = false; ///< for Job

private:
    using Lock = std::unique_lock<std::mutex>;

    /// Also makes the arena large enough for the plan. `lock` is null with a queue.
    Result<const BoundPlan*> plan_for(Hash key, const ImportGraph& import, Lock* lock);
    Result<> settle(BoundGraph& bound, Lock* lock);
    Result<const BoundPlan*> add_plan(const Hash& key, BoundGraph bound, const Machine& machine,
                                      const Engines* choice);
    /// What runs its graphs, or those of them that the NPU does not get.
    [[nodiscard]] Device& usual_engine() const;
    /// Nothing if the NPU has failed, and the graph is to be run again on the host.
    std::optional<Result<Status>> run(Hash key, const ImportGraph& import);
    std::optional<Result<Status>> run_on_npu(const BoundPlan& bound, std::span<Submission> batches);
    Result<Status> enqueue(Hash key, const ImportGraph& import);
    /// Ends the work that a kept failure has spoilt, and forgets the failure.
    Error take_failure();

    SharedDevice& shared_;
    std::unique_ptr<Device> context_; ///< from the first graph on, if the device has contexts
    uint32_t threads_ = 0;
    bool alternates_with_cpu_ = false;
    AbortCheck abort_;
    PlanCache plans_;
    std::shared_ptr<Memory> arena_; ///< a running graph has a share
    /// Those that its plans have used, and whether each is a compute buffer. A communicator's
    /// mailbox is freed without `forget`, so no key may be followed.
    std::map<const Buffer*, bool> buffers_;
    std::vector<uint8_t> saved_; ///< the bytes of Plan::overwritten
    StreamCounts counts_;
    std::shared_ptr<Failure> failure_ = std::make_shared<Failure>();
};

} // namespace hexloom
