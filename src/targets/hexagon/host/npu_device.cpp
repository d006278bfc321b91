#include "targets/hexagon/host/npu_device.h"

#include <algorithm>
#include <bit>
#include <system_error>
#include <utility>

#include "host/runtime/attempt.h"
#include "host/runtime/failure.h"
#include "os/failure.h"
#include "os/fork.h"
#include "os/limits.h"
#include "targets/hexagon/host/job.h"
#include "targets/hexagon/host/paths.h"
#include "targets/hexagon/host/session.h"
#include "targets/hexagon/host/transport_thread.h"

namespace hexloom::npu {
namespace {

/// What HAP_mmap takes.
constexpr size_t max_block_bytes = (size_t{2} << 30) - 4096;

/// A session and the thread that works for it.
struct Link {
    explicit Link(bool poll) : thread(poll) {}

    std::shared_ptr<Session> session;
    TransportThread thread;
    /// The child of a fork has no such thread, and must leave its parent's session alone.
    os::ProcessMark owner;

    TransportThread::Ticket post(std::function<void(Session&)> task) {
        return thread.post([owned = session, task = std::move(task)] {
            try {
                task(*owned);
            } catch (const std::bad_alloc&) {
                owned->give_up(out_of_memory());
            }
        });
    }

    /// If it cannot be said, the block stays mapped until the window needs its place.
    void forget(const SharedBlock& block) {
        attempt([&] { post([block](Session& its) { its.forget(block); }); });
    }
};

/// ggml never frees a backend's devices, so a chip's sessions are stopped when the program ends.
class StopAtExit {
public:
    ~StopAtExit() {
        const std::scoped_lock lock(mutex_);
        for (const std::weak_ptr<Link>& open : links_) {
            if (const std::shared_ptr<Link> link = open.lock();
                link && !link->owner.is_inherited()) {
                const auto stop = [](Session& its) {
                    its.stop();
                    its.give_up({"the program is ending"});
                };
                attempt([&] { link->thread.await(link->post(stop), {std::chrono::seconds(2)}); });
            }
        }
    }

    void add(const std::shared_ptr<Link>& link) {
        const std::scoped_lock lock(mutex_);
        std::erase_if(links_, [](const std::weak_ptr<Link>& open) { return open.expired(); });
        links_.push_back(link);
    }

private:
    std::mutex mutex_;
    std::vector<std::weak_ptr<Link>> links_;
};

class SharedMemory final : public Memory {
public:
    SharedMemory(SharedBlock block, size_t bytes)
        : Memory({block->data, bytes}), block_(std::move(block)) {}

    ~SharedMemory() override {
        if (owner_.is_inherited()) {
            os::abandon(block_);
            return;
        }
        for (const std::weak_ptr<Link>& user : users_) {
            if (const std::shared_ptr<Link> link = user.lock()) {
                link->forget(block_);
            }
        }
    }

    const SharedBlock& used_by(const std::shared_ptr<Link>& link) {
        const std::scoped_lock lock(mutex_);
        if (std::ranges::count(users_, link, &std::weak_ptr<Link>::lock) == 0) {
            users_.push_back(link);
        }
        return block_;
    }

private:
    SharedBlock block_;
    std::mutex mutex_;
    std::vector<std::weak_ptr<Link>> users_;
    os::ProcessMark owner_;
    /// What a child writes must not reach its parent's tensors.
    os::ForkHandler on_fork_{{}, [this, is_shared = true]() mutable {
                                 if (std::exchange(is_shared, false)) {
                                     os::stop_sharing(*block_);
                                 }
                             }};
};

class NpuDevice final : public Npu {
public:
    NpuDevice(std::unique_ptr<Transport> transport, const Options& options, Paths paths)
        : link_(std::make_shared<Link>(options.poll)), paths_(paths),
          total_bytes_(options.total_buffer_bytes), slots_(options.queue_depth) {
        link_->session = std::make_shared<Session>(std::move(transport), options);
        wait_policy_.silence = std::chrono::milliseconds(
            options.device_timeout_ms(session().transport().traits.target));
        wait_policy_.poll = options.poll;
    }

    ~NpuDevice() override {
        if (link_->owner.is_inherited()) {
            os::abandon(link_, slots_);
            return;
        }
        // A transport is closed even after its process was killed, so that it can be opened anew.
        TransportThread::Ticket stopped = 0;
        if (!attempt([&] { stopped = link_->post(&Session::stop); }) ||
            !link_->thread.await(stopped, {wait_policy_.silence})) {
            session().transport().kill();
        }
    }

    Result<> start(const Options& options) {
        const auto started = std::make_shared<Result<Session::Granted>>(Error{});
        if (!await(link_->post([started, options, paths = paths_](Session& its) {
                *started = its.start(options, paths);
            }))) {
            return session().take_outcome().error();
        }
        if (!*started) {
            return started->error();
        }
        if (session().transport().traits.target == "hexagon") {
            static StopAtExit sessions; // made after FastRPC was loaded, and so destroyed before it
            sessions.add(link_);
        }
        machine_ = (*started)->machine;
        paths_ = (*started)->paths;
        recording_ = {(*started)->counts_events, options.trace.empty() ? 0 : options.traced_events};
        wait_policy_.progress = [this](std::chrono::milliseconds waited) {
            __atomic_add_fetch(&session().control().waited_ms, waited.count(), __ATOMIC_RELAXED);
            if (abort_.aborted != nullptr && abort_.aborted(abort_.context)) {
                __atomic_store_n(&session().control().abort, 1, __ATOMIC_RELAXED);
            }
            return __atomic_load_n(&session().control().progress, __ATOMIC_RELAXED);
        };
        return Done{};
    }

    Result<Reply> probe(const ProbeRequest& request, Memory& memory) override {
        const auto reply = std::make_shared<Result<Reply>>(Error{});
        const SharedBlock& block = dynamic_cast<SharedMemory&>(memory).used_by(link_);
        if (!await(link_->post(
                [reply, request, block](Session& its) { *reply = its.probe(request, block); }))) {
            return session().take_outcome().error();
        }
        return *reply;
    }

    [[nodiscard]] uint32_t version() const override { return session().transport().traits.version; }
    [[nodiscard]] Paths paths() const override { return paths_; }
    [[nodiscard]] bool is_npu() const override { return true; }
    [[nodiscard]] Machine machine(uint32_t /*threads*/) const override { return machine_; }

    [[nodiscard]] std::string description() const override {
        return text("{} ({} workers, {} KiB of VTCM{})", session().transport().traits.name,
                    machine_.workers, ceil_div(machine_.scratch_bytes, 1024), list_of(paths_));
    }

    [[nodiscard]] MemoryReport memory() const override {
        return total_bytes_ != 0 ? MemoryReport{total_bytes_, total_bytes_} : os::system_memory();
    }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        if (link_->owner.is_inherited()) {
            return left_to_parent();
        }
        if (bytes > max_block_bytes) {
            return error("a buffer of {} MiB is above the NPU's limit of 2 GiB; lower "
                         "HEXLOOM_MBUF, or use a smaller context or batch",
                         bytes >> 20);
        }
        Transport& transport = session().transport();
        Result<SharedBlock> block = transport.allocate(bytes + transport.traits.spare_bytes);
        if (!block) {
            return error("cannot allocate {} MiB of shared memory: {}", ceil_div(bytes, 1 << 20),
                         block.error().message);
        }
        return {std::make_unique<SharedMemory>(std::move(*block), bytes)};
    }

    void submit(const Submission& submission) override {
        if (link_->owner.is_inherited()) {
            return;
        }
        abort_ = submission.abort;
        Slot& slot = slots_[submitted_++ % slots_.size()];
        retire(slot);
        if (!session().is_well()) {
            return;
        }
        const std::optional<Job> job = job_for(submission, recording_);
        const bool aborted = abort_.aborted != nullptr && abort_.aborted(abort_.context);
        if (!job || aborted) {
            fail_in_turn(aborted ? Status::Aborted : Status::BadBatch);
            return;
        }
        if (const Result<> made = make_room(slot, job->bytes); !made) {
            fail_in_turn(
                error("cannot allocate shared memory for a batch: {}", made.error().message));
            return;
        }
        PendingJob pending{slot.block};
        for (Memory* memory : submission.buffers) {
            auto* shared = dynamic_cast<SharedMemory*>(memory);
            if (shared == nullptr) {
                fail_in_turn(error("a buffer of another target cannot be mapped"));
                return;
            }
            pending.buffers.push_back(shared->used_by(link_));
        }
        write_job(*job, submission, slot.block->data);
        slot.job = *job;
        slot.times = submission.times;
        slot.details = submission.details;
        session().queue(std::move(pending));
        if (!attempt([&] { slot.ticket = link_->post(&Session::run_queued); })) {
            fail_in_turn(out_of_memory());
            session().give_up(out_of_memory()); // or the job would run with the next graph
        }
    }

    Result<Status> wait() override {
        if (link_->owner.is_inherited()) {
            return left_to_parent();
        }
        for (Slot& slot : slots_) {
            retire(slot);
        }
        submitted_ = 0; // so that a graph of one batch needs one slot
        abort_ = {};
        __atomic_store_n(&session().control().abort, 0, __ATOMIC_RELAXED);
        return session().take_outcome();
    }

private:
    /// The place of one batch in flight.
    struct Slot {
        SharedBlock block;
        TransportThread::Ticket ticket = 0;
        Job job{};
        std::span<uint64_t> times;
        BatchDetails* details = nullptr;
    };

    static Error left_to_parent() {
        return {"the NPU stays with the process that opened it, and this is the child of a fork"};
    }

    [[nodiscard]] Session& session() const { return *link_->session; }

    bool await(TransportThread::Ticket ticket) {
        if (link_->thread.await(ticket, wait_policy_)) {
            return true;
        }
        session().give_up(error("the device has been silent for {:g} seconds, and was stopped; if "
                                "it is only slow, raise HEXLOOM_TIMEOUT",
                                wait_policy_.silence.count() / 1e3));
        session().transport().kill();
        return false;
    }

    void retire(Slot& slot) {
        if (!session().is_down() && await(slot.ticket) && !slot.times.empty()) {
            read_profile(slot.job, slot.block->data, slot.times, slot.details);
        }
        slot.times = {};
    }

    /// The batches before this one still run, and none after it.
    void fail_in_turn(Result<Status> outcome) {
        for (Slot& earlier : slots_) {
            retire(earlier);
        }
        session().record(std::move(outcome));
    }

    Result<> make_room(Slot& slot, size_t bytes) {
        if (slot.block && slot.block->bytes < bytes) {
            link_->forget(std::exchange(slot.block, nullptr));
        }
        if (!slot.block) {
            Result<SharedBlock> block =
                session().transport().allocate(std::bit_ceil(larger<size_t>(bytes, 65536)));
            if (!block) {
                return block.error();
            }
            slot.block = std::move(*block);
        }
        return Done{};
    }

    std::shared_ptr<Link> link_;
    Paths paths_;
    Recording recording_;
    uint64_t total_bytes_;
    Machine machine_;
    TransportThread::WaitPolicy wait_policy_;
    AbortCheck abort_;
    std::vector<Slot> slots_;
    size_t submitted_ = 0;
};

} // namespace

Result<std::unique_ptr<Device>> open_npu(std::unique_ptr<Transport> transport,
                                         const Options& options, Paths paths) {
    std::unique_ptr<NpuDevice> device;
    try {
        device = std::make_unique<NpuDevice>(std::move(transport), options, paths);
    } catch (const std::system_error& failure) {
        return error("cannot start a thread: {}", os::failure_of(failure.code().value()).message);
    }
    if (const Result<> started = device->start(options); !started) {
        return started.error();
    }
    return {std::move(device)};
}

} // namespace hexloom::npu
