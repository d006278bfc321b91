#include "targets/hexagon/host/session.h"

#include <algorithm>
#include <utility>

#include "diagnostics/log.h"
#include "host/machine/costs.h"
#include "host/machine/hexagon.h"

namespace hexloom::npu {
namespace {

/// A wish of 0 is none. One beyond what there is gets a line.
uint64_t granted(const char* option, uint64_t wish, uint64_t usual, uint64_t most) {
    if (wish > most) {
        log(LogLevel::Warning, "HEXLOOM_{} asks for {}, and gets the {} that the device has",
            option, wish, most);
    }
    return std::min(wish != 0 ? wish : usual, most);
}

void report_shortfall(const StartRequest& asked, const Reply& got, bool wants_int8) {
    const RefusedVotes& refused = got.refused;
    const std::pair<bool, const char*> votes[] = {
        {refused.corners, "the highest core and bus clocks"},
        {refused.mips, "a number of MIPS"},
        {refused.client_class, "being treated as a compute client"},
        {refused.vector_power, "HVX power"},
        {refused.matrix_power, "HMX power"},
        {refused.matrix_clock, "the highest HMX clock"}};
    for (const auto& [was_refused, what] : votes) {
        if (was_refused) {
            log(LogLevel::Warning, "the NPU refuses the vote for {}, which may cost speed", what);
        }
    }
    if (got.vtcm_bytes < asked.vtcm_bytes) {
        log(LogLevel::Warning,
            "another program holds part of VTCM, so Hexloom plans for {} KiB in place of {}",
            got.vtcm_bytes >> 10, asked.vtcm_bytes >> 10);
    }
    if (wants_int8 && got.paths.matrix_unit && !got.paths.matrix_int8) {
        log(LogLevel::Warning,
            "HEXLOOM_HMX_INT8 cannot apply: this chip's matrix unit keeps to F16");
    }
    if (asked.paths.matrix_unit && !got.paths.matrix_unit && !got.paths.matrix_int8) {
        log(LogLevel::Warning, "HMX {}, so prompts use the vector kernels",
            refused.matrix_power      ? "has no power"
            : asked.paths.matrix_int8 ? "is held by another program, or is absent"
                                      : "is held by another program, or has no F16");
    }
}

} // namespace

Session::Session(std::unique_ptr<Transport> transport, const Options& options)
    : transport_(std::move(transport)),
      address_window_(
          granted("VMEM", options.address_window, transport_->traits.address_window, UINT32_MAX)) {}

Result<Reply> Session::ask(auto request) {
    Result<Reply> reply = transport_->call(request);
    if (!reply) {
        give_up(reply.error());
    } else if (reply->problem != Problem::None) {
        return Error{explain(reply->problem).message +
                     (reply->problem == Problem::NoThreads ? transport_->limits() : "")};
    }
    return reply;
}

Result<Session::Granted> Session::start(const Options& options, Paths paths) {
    const Traits& traits = transport_->traits;
    HEXLOOM_TRY(transport_->open());
    opened_ = true;
    const Reply has = HEXLOOM_TRY(ask(DescribeRequest{protocol_version, traits.version}));
    if (has.vector_units == 0 || has.vtcm_bytes <= traits.spare_bytes) {
        return explain(has.vector_units == 0 ? Problem::NoVectorUnit : Problem::NoVtcm);
    }
    control_ = HEXLOOM_TRY(
        transport_->allocate(sizeof(Control)).reworded("cannot allocate shared memory: {}"));
    control() = {};
    const uint32_t pinned = HEXLOOM_TRY(pin(control_));
    StartRequest request{
        .control = pinned,
        .threads = static_cast<uint32_t>(granted("NHVX", options.workers, traits.default_workers,
                                                 std::min(has.vector_units, max_threads))),
        .vtcm_bytes = static_cast<uint32_t>(
            granted("VTCM_SIZE", options.scratch_bytes, has.vtcm_bytes, has.vtcm_bytes)),
        .spare_bytes = traits.spare_bytes,
        .address_window = static_cast<uint32_t>(address_window_),
        .mips = options.clock_vote,
        .highest_clocks = options.highest_clocks,
        .paths = paths,
        .count_events = !options.hardware_events.empty()};
    std::ranges::copy(options.hardware_events, request.hardware_events);
    // The matrix unit goes with a session's VTCM. Sessions that cannot hold theirs together take
    // turns with both. Those that can may wait for each other at a fence, so only one may have it.
    if (paths.matrix_unit && traits.shares_core && request.vtcm_bytes <= has.vtcm_bytes / 2) {
        log(LogLevel::Info,
            "the core's first session has HMX, so this one uses the vector kernels");
        request.paths.matrix_unit = request.paths.matrix_int8 = false;
    }
    const Reply started = HEXLOOM_TRY(ask(request));
    report_shortfall(request, started, paths.matrix_int8 && options.matrix_int8.value_or(false));
    if (started.vector_units < request.threads) {
        log(LogLevel::Warning, "only {} of {} workers start{}", started.vector_units,
            request.threads, transport_->limits());
    }
    paths = started.paths;

    Machine machine = hexagon_machine(costs_of(traits.version, has.vtcm_bytes));
    machine.hmx_halves = paths.matrix_unit;
    machine.hmx_bytes = paths.matrix_int8;
    machine = options.applied_to(machine);
    machine.address_window = address_window_;
    machine.workers = started.vector_units;
    machine.most_workers = std::min(has.vector_units, max_threads);
    machine.scratch_bytes = started.vtcm_bytes - traits.spare_bytes;
    return Granted{machine, paths, started.counts_events};
}

void Session::stop() {
    if (std::exchange(opened_, false) && !is_down()) {
        static_cast<void>(transport_->call(StopRequest{})); // closing ends the process in any case
    }
    while (!attached_.empty()) {
        forget(SharedBlock(attached_.begin()->first));
    }
    transport_->close();
}

Result<> Session::attach(const SharedBlock& block) {
    const auto [entry, is_new] = attached_.try_emplace(block);
    Result<> attached = is_new ? transport_->attach(*block) : Done{};
    if (!attached) {
        attached_.erase(entry);
    }
    return std::move(attached).reworded("cannot map {} KiB: {}", block->bytes >> 10);
}

Result<uint32_t> Session::pin(const SharedBlock& block) {
    HEXLOOM_TRY(attach(block));
    uint32_t& address = attached_[block];
    if (address == 0) {
        Result<Reply> reply =
            transport_->call(MapRequest{block->descriptor, static_cast<uint32_t>(block->bytes)});
        reply = reply && reply->problem != Problem::None ? explain(reply->problem) : reply;
        address =
            HEXLOOM_TRY(std::move(reply).reworded("cannot map {} KiB: {}", block->bytes >> 10))
                .address;
    }
    return address;
}

void Session::forget(const SharedBlock& block) {
    if (const auto entry = attached_.extract(block)) {
        // If the process is gone, so is the mapping, and the next batch will tell.
        static_cast<void>(transport_->call(
            UnmapRequest{block->descriptor, entry.mapped(), static_cast<uint32_t>(block->bytes)}));
        transport_->detach(*block);
    }
}

Result<Reply> Session::probe(ProbeRequest request, const SharedBlock& block) {
    HEXLOOM_TRY(attach(block));
    request.memory = {.descriptor = block->descriptor,
                      .bytes = block->bytes - transport_->traits.spare_bytes};
    return ask(request);
}

void Session::run(RunRequest& request) {
    if (request.count > 0 && is_well()) {
        const Result<Reply> reply = ask(request);
        record(reply ? Result<Status>(static_cast<Status>(reply->status)) : reply.error());
    }
    request.count = 0;
}

void Session::run_queued() {
    std::unique_lock lock(mutex_);
    const std::vector<PendingJob> jobs = std::exchange(queued_, {});
    lock.unlock();
    RunRequest request{};
    for (const PendingJob& job : jobs) {
        if (request.count == max_jobs_in_call) {
            run(request);
        }
        if (!is_well()) {
            return;
        }
        const Result<uint32_t> address = prepare(job);
        if (!address) {
            run(request);
            record(address.error());
            return;
        }
        request.jobs[request.count++] = *address;
    }
    run(request);
}

Result<uint32_t> Session::prepare(const PendingJob& pending) {
    auto* entry = reinterpret_cast<JobBuffer*>(pending.job->data + sizeof(Job));
    for (const SharedBlock& buffer : pending.buffers) {
        HEXLOOM_TRY(attach(buffer));
        entry++->descriptor = buffer->descriptor;
    }
    return pin(pending.job);
}

void Session::queue(PendingJob job) {
    const std::scoped_lock lock(mutex_);
    queued_.push_back(std::move(job));
}

} // namespace hexloom::npu
