// The device library's entry point. Each session is a process of its own, so its state is global.

#include "targets/hexagon/device/chip.h"
#include "targets/hexagon/device/power.h"
#include "targets/hexagon/device/probes.h"
#include "targets/hexagon/device/recorder.h"
#include "targets/hexagon/device/resources.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/unit_checks.h"
#include "targets/hexagon/device/workers.h"
#include "targets/hexagon/protocol/remote.h"

namespace hexloom::hvx {
WorkFunction work;
}

namespace hexloom::npu {
namespace {

static_assert(sizeof(MappedBuffer) == sizeof(JobBuffer) &&
              offsetof(MappedBuffer, bytes) == offsetof(JobBuffer, bytes));

bool opened;
Control* control; ///< null until the session has started
uint32_t scratch_bytes;
Resources resources;
bool missed_matrix_unit; ///< in the work that has just run

/// Writes back what we wrote, and forgets what we read, so that we and the host see the same.
void meet_host() { qurt_mem_cache_clean(0, 0, flush_and_invalidate_all, data_cache); }

void sync_cache(const void* at, size_t bytes) {
    if (at == nullptr) {
        meet_host();
    }
    __asm__ volatile("syncht" : : : "memory"); // stores may still be on their way
    if (at != nullptr) {
        clean_lines(address_of(at), bytes);
    }
    __asm__ volatile("syncht" : : : "memory");
}

template <bool Traced> void multiply_in_turn(Worker& worker, const TileProduct& product) {
    const auto step = [&]([[maybe_unused]] EventKind kind, const auto& action) {
        const uint64_t start = Traced ? nanoseconds() : 0;
        action();
        if constexpr (Traced) {
            note_event(worker, kind, start);
        }
    };
    bool locked = false;
    step(EventKind::MatrixWait, [&] { locked = resources.lock_matrix_unit(); });
    if (locked) {
        step(EventKind::MatrixProducts, [&] { multiply_tiles(product); });
        resources.unlock_matrix_unit();
    } else {
        __atomic_store_n(&missed_matrix_unit, true, __ATOMIC_RELAXED);
    }
}

/// For a fence's time-out. The device runs on while the host program is suspended, and this clock
/// does not.
uint64_t host_nanoseconds() {
    sync_cache(&control->waited_ms, 4);
    return uint64_t{__atomic_load_n(&control->waited_ms, __ATOMIC_RELAXED)} * 1'000'000;
}

constexpr Platform platform{.relax = relax,
                            .nanoseconds = host_nanoseconds,
                            .start_copy = start_copy,
                            .finish_copy = finish_copy,
                            .sync_cache = sync_cache,
                            .multiply_tiles = multiply_in_turn<false>};

constexpr Platform timed_platform = [] {
    Platform timed = platform;
    timed.nanoseconds = nanoseconds;
    return timed;
}();

/// For a job that asks for events, so that no other pays for them.
constexpr Platform traced_platform = [] {
    Platform traced = timed_platform;
    traced.finish_copy = [](Worker& worker, CopyTicket ticket) {
        const uint64_t start = nanoseconds();
        finish_copy(worker, ticket);
        note_event(worker, EventKind::DmaWait, start);
    };
    traced.multiply_tiles = multiply_in_turn<true>;
    return traced;
}();

/// Worker 0 calls this after each command.
bool report_and_ask_to_abort(void* /*context*/) {
    take_sample();
    show_life();
    sync_cache(&control->abort, 4);
    return __atomic_load_n(&control->abort, __ATOMIC_RELAXED) != 0;
}

/// From v75, the ordinary mapping calls are those whose size is unsigned.
bool uses_later_calls() { return setup.version >= 75 && present(HAP_mmap2, HAP_munmap2); }

Reply answer(const DescribeRequest& request) {
    if (request.protocol != protocol_version) {
        return {Problem::OtherVersion};
    }
    setup.version = request.chip_version;
    const bool can_map = uses_later_calls() || present(HAP_mmap, HAP_munmap);
    if (!threads_available() || !Resources::available() || !can_map ||
        !present(qurt_mem_cache_clean)) {
        return {Problem::MissingService};
    }
    return {.vector_units = static_cast<uint32_t>(qurt_hvx_get_units() >> 8 & 0xFF),
            .vtcm_bytes = Resources::total_vtcm()};
}

/// The host has attached the descriptor.
Reply answer(const MapRequest& request) {
    const auto [descriptor, bytes] = request;
    // ggml's own backend has seen a first attempt fail and a second succeed.
    for (int attempt = 0; attempt < 2; ++attempt) {
        const uint32_t address = address_of(
            uses_later_calls()
                ? HAP_mmap2(nullptr, bytes, read_and_write, 0, descriptor, 0)
                : HAP_mmap(nullptr, static_cast<int>(bytes), read_and_write, 0, descriptor, 0));
        if (address != 0 && address != UINT32_MAX) {
            return {.address = address};
        }
    }
    return {Problem::CannotMap};
}

Reply answer(const UnmapRequest& request) {
    if (uses_later_calls()) {
        HAP_munmap2(at_address(request.address), request.bytes);
    } else {
        HAP_munmap(at_address(request.address), static_cast<int>(request.bytes));
    }
    return {};
}

uint32_t scratch_for_each(uint32_t workers) {
    return scratch_bytes / workers / region_alignment * region_alignment;
}

Problem run_in_vtcm(WorkFunction* work, Run& run, uint32_t workers) {
    if (!resources.hold()) {
        return Problem::NoVtcm;
    }
    missed_matrix_unit = false;
    const bool ran = run_on_workers(work, run, workers,
                                    {resources.vtcm(), scratch_bytes, scratch_for_each(workers)});
    resources.yield();
    if (!ran) {
        return Problem::NoVectorUnit;
    }
    return missed_matrix_unit ? Problem::NoMatrixUnit : Problem::None;
}

Problem check_units(uint32_t workers) {
    const struct {
        bool applies;
        WorkFunction* check;
        uint32_t workers;
    } checks[] = {{setup.paths.dma, check_own_queue, workers},
                  {setup.paths.dma, check_queue_at_boundary, 1},
                  {setup.paths.matrix_unit, check_matrix_unit_at_boundary, 1}};
    Problem problem = Problem::None;
    for (const auto& [applies, check, its_workers] : checks) {
        if (applies && problem == Problem::None) {
            Run run{.platform = &platform};
            problem = run_in_vtcm(check, run, its_workers);
            problem = problem == Problem::None ? static_cast<Problem>(run.status) : problem;
        }
    }
    resources.let_go();
    return problem;
}

Reply answer(const ProbeRequest& request) {
    if (request.workers == 0) {
        return {};
    }
    WorkFunction* probe = probe_for(request);
    if (probe == nullptr || !resources.hold()) {
        return {probe == nullptr ? Problem::OtherVersion : Problem::NoVtcm};
    }
    Run run{.platform = &platform};
    Reply reply{.nanoseconds = nanoseconds(), .cycles = cycles()};
    reply.problem = run_in_vtcm(probe, run, smaller(request.workers, max_threads));
    reply.cycles = cycles() - reply.cycles;
    reply.nanoseconds = nanoseconds() - reply.nanoseconds;
    resources.let_go();
    return reply;
}

Reply answer(const StopRequest& /*request*/) {
    stop_workers();
    resources.cancel();
    withdraw_votes();
    control = nullptr;
    return {};
}

Reply answer(const StartRequest& request) {
    Reply reply{};
    vote_for_clocks(request, reply.refused);
    if (!resources.reserve(request.vtcm_bytes,
                           request.paths.matrix_unit &&
                               power_matrix_unit(request.highest_clocks, reply.refused))) {
        return {Problem::NoVtcm};
    }
    reply.vector_units = start_workers(request.threads);
    if (reply.vector_units == 0) {
        return {Problem::NoThreads};
    }
    control = at_address<Control>(request.control);
    reply.vtcm_bytes = resources.vtcm_bytes();
    scratch_bytes = reply.vtcm_bytes - request.spare_bytes;
    setup.paths = request.paths;
    if (resources.has_matrix_unit()) {
        reply.matrix_unit = 1;
    } else {
        setup.paths.matrix_unit = setup.paths.matrix_int8 = false;
        switch_off_matrix_unit();
    }
    reply.counts_events = request.count_events && choose_hardware_events(request.hardware_events);
    reply.problem = check_units(reply.vector_units);
    return reply;
}

Reply run_job(uint8_t* start) {
    constexpr Reply refused{.status = static_cast<uint32_t>(Status::BadBatch)};
    Job& job = *reinterpret_cast<Job*>(start);
    const uint8_t* batch = start + job.batch_at;
    const uint32_t workers =
        job.batch_bytes < sizeof(BatchHeader) ? 1 : larger(read_as<BatchHeader>(batch).workers, 1U);
    Run run{.platform = job.events > 0  ? &traced_platform
                        : job.times > 0 ? &timed_platform
                                        : &platform,
            .counters = reinterpret_cast<uint32_t*>(start + job.counters_at),
            .times = job.times > 0 ? reinterpret_cast<BusyTime*>(start + job.times_at) : nullptr,
            .aborted = report_and_ask_to_abort};
    if (decode(batch, job.batch_bytes, reinterpret_cast<const MappedBuffer*>(&job + 1), job.buffers,
               scratch_for_each(workers), run.batch) != Status::Ok ||
        run_counters(*run.batch.header) > job.counters ||
        (job.times > 0 && job.times < uint64_t{run.batch.header->commands} * workers)) {
        return refused;
    }
    start_recording(job);
    const Problem problem = run_in_vtcm(hvx::work, run, workers);
    finish_recording();
    return {.problem = problem, .status = run.status};
}

Reply answer(const RunRequest& request) {
    Reply reply{};
    meet_host();
    for (uint32_t i = 0; i < smaller(request.count, max_jobs_in_call) &&
                         reply.problem == Problem::None && reply.status == 0;
         ++i) {
        if (i > 0 && setup.paths.bypass) { // a batch must start with no dirty line
            meet_host();
        }
        reply = run_job(at_address(request.jobs[i]));
    }
    meet_host();
    resources.let_go();
    return reply;
}

template <class Request> int serve(Scalars scalars, const RemoteArgument* arguments) {
    if (scalars.word != Scalars::of(scalars.method(), 1, 1).word ||
        arguments[0].buffer.bytes != sizeof(Request) ||
        arguments[1].buffer.bytes != sizeof(Reply)) {
        return from_device(RemoteBadParameter);
    }
    write_as(arguments[1].buffer.data, answer(read_as<Request>(arguments[0].buffer.data)));
    return 0;
}

int invoke(Scalars scalars, RemoteArgument* arguments) {
    if (scalars.word == open_scalars.word) {
        arguments[2].handle = 1;
        return __atomic_exchange_n(&opened, true, __ATOMIC_RELAXED) ? from_device(RemoteAlready)
                                                                    : 0;
    }
    if (scalars.word == close_scalars.word) {
        answer(StopRequest{});
        opened = false;
        return 0;
    }
    constexpr int bad_state = from_device(RemoteBadState);
    switch (static_cast<Method>(scalars.method())) {
    case Method::Describe: return serve<DescribeRequest>(scalars, arguments);
    case Method::Map: return serve<MapRequest>(scalars, arguments);
    case Method::Unmap: return serve<UnmapRequest>(scalars, arguments);
    case Method::Stop: return serve<StopRequest>(scalars, arguments);
    case Method::Probe:
        return control != nullptr ? serve<ProbeRequest>(scalars, arguments) : bad_state;
    case Method::Start:
        return control == nullptr ? serve<StartRequest>(scalars, arguments) : bad_state;
    case Method::Run: return control != nullptr ? serve<RunRequest>(scalars, arguments) : bad_state;
    }
    return from_device(RemoteUnsupported);
}

} // namespace

void show_life() {
    __atomic_add_fetch(&control->progress, 1, __ATOMIC_RELAXED);
    sync_cache(&control->progress, 4);
}

} // namespace hexloom::npu

extern "C" __attribute__((visibility("default"))) int
hexloom_skel_handle_invoke(uint64_t /*handle*/, uint32_t scalars,
                           hexloom::npu::RemoteArgument* arguments) {
    return hexloom::npu::invoke({scalars}, arguments);
}
