#pragma once

// One process on an NPU, as the transport thread sees it.

#include <map>
#include <mutex>

#include "host/options/options.h"
#include "host/runtime/failure.h"
#include "targets/hexagon/host/transport.h"

namespace hexloom::npu {

/// A Job, written but for its buffers' descriptors.
struct PendingJob {
    SharedBlock job;
    std::vector<SharedBlock> buffers;
};

class Session {
public:
    Session(std::unique_ptr<Transport> transport, const Options& options);

    /// What the device could have of all that was asked for.
    struct Granted {
        Machine machine;
        Paths paths;
        bool counts_events;
    };

    Result<Granted> start(const Options& options, Paths paths);
    void stop();
    /// Runs all that has been queued, in one call if the protocol allows.
    void run_queued();
    /// The block is the memory that the probe uses.
    Result<Reply> probe(ProbeRequest request, const SharedBlock& block);
    void forget(const SharedBlock& block);

    // From any thread.
    [[nodiscard]] Transport& transport() const { return *transport_; }
    /// Once `start` has succeeded.
    [[nodiscard]] Control& control() const { return *reinterpret_cast<Control*>(control_->data); }
    void queue(PendingJob job);
    /// After an outcome that is not Ok, jobs are dropped until it is taken.
    void record(const Result<Status>& outcome) { outcome_.record(outcome); }
    Result<Status> take_outcome() { return is_down() ? down_.kept() : outcome_.take(); }
    /// For good.
    void give_up(Error reason) { down_.record(std::move(reason)); }
    [[nodiscard]] bool is_down() { return down_.any(); }
    [[nodiscard]] bool is_well() { return !is_down() && !outcome_.any(); }

private:
    Result<Reply> ask(auto request);
    /// A block is attached when it is first used, and stays so until it is freed; the device maps
    /// buffers as its batches need them.
    Result<> attach(const SharedBlock& block);
    /// For our own small blocks, which keep the address that this gives.
    Result<uint32_t> pin(const SharedBlock& block);
    void run(RunRequest& request);
    /// Gives the job's address.
    Result<uint32_t> prepare(const PendingJob& pending);

    std::unique_ptr<Transport> transport_;
    uint64_t address_window_;
    std::map<SharedBlock, uint32_t> attached_; ///< with its address, if a block is pinned
    SharedBlock control_;
    bool opened_ = false;

    Failure outcome_;
    Failure down_;
    std::mutex mutex_;
    std::vector<PendingJob> queued_;
};

} // namespace hexloom::npu
