#include "targets/hexagon/host/npu_device.h"

#include <algorithm>
#include <bit>
#include <system_error>
#include <utility>

#include "host/machine/hexagon.h"
#include "host/runtime/failure.h"
#include "os/failure.h"
#include "os/limits.h"
#include "targets/hexagon/host/job.h"
#include "targets/hexagon/host/paths.h"
#include "targets/hexagon/host/transport_thread.h"

namespace hexloom::npu {
namespace {

/// ggml never frees a backend's devices, so a chip's sessions are stopped when the program ends.
class StopAtExit {
public:
    ~StopAtExit() {
        const std::scoped_lock lock(mutex_);
        for (const std::weak_ptr<TransportThread>& open : threads_) {
            if (const std::shared_ptr<TransportThread> thread = open.lock();
                thread && !thread->owner.is_inherited()) {
                const auto stop = [](Session& its) {
                    its.stop();
                    its.give_up({"the program is ending"});
                };
                attempt([&] { thread->await(thread->post(stop), {std::chrono::seconds(2)}); });
            }
        }
    }

    void add(const std::shared_ptr<TransportThread>& thread) {
        const std::scoped_lock lock(mutex_);
        std::erase_if(threads_,
                      [](const std::weak_ptr<TransportThread>& open) { return open.expired(); });
        threads_.push_back(thread);
    }

private:
    std::mutex mutex_;
    std::vector<std::weak_ptr<TransportThread>> threads_;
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
        for (const std::weak_ptr<TransportThread>& user : users_) {
            if (const std::shared_ptr<TransportThread> thread = user.lock()) {
                thread->forget(block_);
            }
        }
    }

    const SharedBlock& used_by(const std::shared_ptr<TransportThread>& thread) {
        const std::scoped_lock lock(mutex_);
        if (std::ranges::count(users_, thread, &std::weak_ptr<TransportThread>::lock) == 0) {
            users_.push_back(thread);
        }
        return block_;
    }

private:
    SharedBlock block_;
    std::mutex mutex_;
    std::vector<std::weak_ptr<TransportThread>> users_;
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
        : thread_(std::make_shared<TransportThread>(std::move(transport), options)), paths_(paths),
          total_bytes_(options.total_buffer_bytes), slots_(options.queue_depth) {
        wait_policy_.silence = std::chrono::milliseconds(
            options.device_timeout_ms(session().transport().traits.target));
        wait_policy_.poll = options.poll;
    }

    ~NpuDevice() override {
        if (thread_->owner.is_inherited()) {
            os::abandon(thread_, slots_);
            return;
        }
        // A transport is closed even after its process was killed, so that it can be opened anew.
        TransportThread::Ticket stopped = 0;
        if (!attempt([&] { stopped = thread_->post(&Session::stop); }) ||
            !thread_->await(stopped, {wait_policy_.silence})) {
            session().transport().kill();
        }
    }

    Result<> start(const Options& options) {
        const auto begin = [options, paths = paths_](Session& its) {
            return its.start(options, paths);
        };
        const Session::Granted started = HEXLOOM_TRY(ask<Session::Granted>(begin));
        if (session().transport().traits.target == "hexagon") {
            static StopAtExit sessions; // made after FastRPC was loaded, and so destroyed before it
            sessions.add(thread_);
        }
        machine_ = started.machine;
        paths_ = started.paths;
        recording_ = {started.counts_events, options.trace.empty() ? 0 : options.traced_events};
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
        const SharedBlock& block = dynamic_cast<SharedMemory&>(memory).used_by(thread_);
        return ask<Reply>([request, block](Session& its) { return its.probe(request, block); });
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
        if (thread_->owner.is_inherited()) {
            return left_to_parent();
        }
        if (bytes > hexagon_buffer_bytes) {
            return error("a buffer of {} MiB is above the NPU's limit of 2 GiB; lower "
                         "HEXLOOM_MBUF, or use a smaller context or batch",
                         bytes >> 20);
        }
        Transport& transport = session().transport();
        SharedBlock block = HEXLOOM_TRY(
            transport.allocate(bytes + transport.traits.spare_bytes)
                .reworded("cannot allocate {} MiB of shared memory: {}", ceil_div(bytes, 1 << 20)));
        return {std::make_unique<SharedMemory>(std::move(block), bytes)};
    }

    void submit(const Submission& submission) override {
        if (thread_->owner.is_inherited()) {
            return;
        }
        abort_ = submission.abort;
        Slot& slot = slots_[submitted_++ % slots_.size()];
        retire(slot);
        if (!session().is_well()) {
            return;
        }
        if (const Result<Status> queued = queue(submission, slot); !succeeded(queued)) {
            // The batches before this one still run, and none after it.
            for (Slot& earlier : slots_) {
                retire(earlier);
            }
            session().record(queued);
        } else if (!submission.more_follow) {
            send_held();
        }
    }

    Result<Status> wait() override {
        if (thread_->owner.is_inherited()) {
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

    /// A call returns when its work is done, or when its process has ended.
    [[nodiscard]] bool has_stopped() override {
        constexpr std::chrono::seconds time_to_die{5};
        bool is_idle = false;
        attempt([&] { is_idle = thread_->await(thread_->post([](Session&) {}), {time_to_die}); });
        return is_idle;
    }

private:
    /// The place of one batch in flight.
    struct Slot {
        SharedBlock block;
        bool is_held = false; ///< back, so that one call takes all the batches of a graph
        TransportThread::Ticket ticket = 0;
        Job job{};
        std::span<uint64_t> times;
        BatchDetails* details = nullptr;
    };

    static Error left_to_parent() {
        return {"the NPU stays with the process that opened it, and this is the child of a fork"};
    }

    [[nodiscard]] Session& session() const { return thread_->session(); }

    bool await(TransportThread::Ticket ticket) {
        if (thread_->await(ticket, wait_policy_)) {
            return true;
        }
        session().give_up(error("the device has been silent for {:g} seconds, and was stopped; if "
                                "it is only slow, raise HEXLOOM_TIMEOUT",
                                wait_policy_.silence.count() / 1e3));
        session().transport().kill();
        return false;
    }

    template <class T> Result<T> ask(const auto& question) {
        const auto answer = std::make_shared<Result<T>>(Error{});
        const auto task = [answer, question](Session& its) { *answer = question(its); };
        return await(thread_->post(task)) ? *answer : session().take_outcome().error();
    }

    void send_held() {
        TransportThread::Ticket ticket = 0;
        const bool sent = attempt([&] { ticket = thread_->post(&Session::run_queued); });
        for (Slot& slot : slots_) {
            slot.ticket = std::exchange(slot.is_held, false) && sent ? ticket : slot.ticket;
        }
        if (!sent) {
            for (const Slot& earlier : slots_) { // they still use the caller's memory
                await(earlier.ticket);
            }
            session().give_up(out_of_memory()); // or the jobs would run with the next graph
        }
    }

    void retire(Slot& slot) {
        if (slot.is_held) {
            send_held();
        }
        if (!session().is_down() && await(slot.ticket) && !slot.times.empty()) {
            read_profile(slot.job, slot.block->data, slot.times, slot.details);
        }
        slot.times = {};
    }

    Result<Status> queue(const Submission& submission, Slot& slot) {
        const std::optional<Job> job = job_for(submission, recording_);
        if (const bool aborted = abort_.aborted != nullptr && abort_.aborted(abort_.context);
            !job || aborted) {
            return aborted ? Status::Aborted : Status::BadBatch;
        }
        if (slot.block && slot.block->bytes < job->bytes) {
            thread_->forget(std::exchange(slot.block, nullptr));
        }
        if (const size_t bytes = std::bit_ceil(larger<size_t>(job->bytes, 65536)); !slot.block) {
            slot.block = HEXLOOM_TRY(session().transport().allocate(bytes).reworded(
                "cannot allocate shared memory for a batch: {}"));
        }
        PendingJob pending{slot.block};
        for (Memory* memory : submission.buffers) {
            auto* shared = dynamic_cast<SharedMemory*>(memory);
            if (shared == nullptr) {
                return error("a buffer of another target cannot be mapped");
            }
            pending.buffers.push_back(shared->used_by(thread_));
        }
        write_job(*job, submission, slot.block->data);
        slot.job = *job;
        slot.times = submission.times;
        slot.details = submission.details;
        session().queue(std::move(pending));
        slot.is_held = true;
        return Status::Ok;
    }

    std::shared_ptr<TransportThread> thread_;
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
    HEXLOOM_TRY(device->start(options));
    return {std::move(device)};
}

} // namespace hexloom::npu
