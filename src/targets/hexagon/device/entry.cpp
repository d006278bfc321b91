// The device library's entry point. Each session is a process of its own, so its state is global.

#include "targets/hexagon/device/chip.h"
#include "targets/hexagon/device/mappings.h"
#include "targets/hexagon/device/matrix_queue.h"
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

/// Has the second-level cache fetch the start of a range in the background.
void prefetch_lines(const uint8_t* start, uint32_t bytes) {
    constexpr uint32_t most_bytes = 256 << 10; // more would push out what has not been read yet
    constexpr uint64_t line = cache_line_bytes;
    __builtin_HEXAGON_Y5_l2fetch(const_cast<uint8_t*>(start),
                                 line << 32 | line << 16 | smaller(bytes, most_bytes) / line);
}

void multiply_in_turn(Worker& worker, const TileProduct& product) {
    post_product(worker, product);
    await_product(worker);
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
                            .multiply_tiles = multiply_in_turn};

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
    traced.multiply_tiles = [](Worker& worker, const TileProduct& product) {
        const uint64_t posted = nanoseconds();
        post_product(worker, product);
        await_product_start(worker);
        note_event(worker, EventKind::MatrixWait, posted);
        const uint64_t started = nanoseconds();
        await_product(worker);
        note_event(worker, EventKind::MatrixProducts, started);
    };
    return traced;
}();

/// Worker 0 calls this after each command.
bool report_and_ask_to_abort(void* /*context*/) {
    take_sample();
    show_life();
    sync_cache(&control->abort, 4);
    return __atomic_load_n(&control->abort, __ATOMIC_RELAXED) != 0;
}

Reply answer(const DescribeRequest& request) {
    if (request.protocol != protocol_version) {
        return {Problem::OtherVersion};
    }
    setup.version = request.chip_version;
    if (!threads_available() || !Resources::available() || !can_map() ||
        !present(qurt_mem_cache_clean)) {
        return {Problem::MissingService};
    }
    return {.vector_units = static_cast<uint32_t>(qurt_hvx_get_units() >> 8 & 0xFF),
            .vtcm_bytes = Resources::total_vtcm()};
}

Reply answer(const MapRequest& request) {
    const uint32_t address = map_block(request.descriptor, request.bytes);
    return {.problem = address != 0 ? Problem::None : Problem::CannotMap, .address = address};
}

Reply answer(const UnmapRequest& request) {
    request.address != 0 ? unmap_block(request.address, request.bytes)
                         : unmap_buffer(request.descriptor);
    return {};
}

uint32_t scratch_for_each(uint32_t workers) {
    return scratch_bytes / workers / region_alignment * region_alignment;
}

Problem run_in_vtcm(WorkFunction* work, Run& run, uint32_t workers) {
    if (!resources.hold()) {
        return Problem::NoVtcm;
    }
    wake_workers(work, run, workers, {resources.vtcm(), scratch_bytes, scratch_for_each(workers)},
                 close_matrix_queue);
    const bool served = serve_matrix_queue(resources);
    resources.yield();
    return !workers_ran() ? Problem::NoVectorUnit : served ? Problem::None : Problem::NoMatrixUnit;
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

Reply answer(ProbeRequest request) {
    if (request.workers == 0) {
        return {.nanoseconds = nanoseconds()};
    }
    if (!map_buffers(&request.memory, 1)) {
        return {Problem::CannotMap};
    }
    if (!resources.hold()) {
        return {Problem::NoVtcm};
    }
    Run run{.platform = &platform};
    Reply reply{.nanoseconds = nanoseconds(), .cycles = cycles()};
    if (request.kind == Probe::Wakes) {
        for (uint32_t i = 0; i < request.repeats && reply.problem == Problem::None; ++i) {
            reply.problem = run_in_vtcm([](Run&, Worker&) {}, run, 1);
        }
    } else if (WorkFunction* probe = probe_for(request)) {
        reply.problem = run_in_vtcm(probe, run, smaller(request.workers, max_threads));
    } else {
        reply.problem = probe_system(request, resources);
    }
    reply.cycles = cycles() - reply.cycles;
    reply.nanoseconds = nanoseconds() - reply.nanoseconds;
    meet_host();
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
    open_window(request.address_window, request.spare_bytes);
    if (!resources.has_matrix_unit()) {
        setup.paths.matrix_unit = setup.paths.matrix_int8 = false;
        switch_off_matrix_unit();
    }
    reply.counts_events = request.count_events && choose_hardware_events(request.hardware_events);
    reply.problem = check_units(reply.vector_units);
    // v69 lays bytes out in a way of its own, so an early unit keeps to F16 if it has that.
    if (setup.has_early_unit() && setup.paths.matrix_unit) {
        setup.paths.matrix_int8 = false;
    }
    reply.paths = setup.paths;
    return reply;
}

Reply run_job(uint8_t* start) {
    constexpr Reply refused{.status = static_cast<uint32_t>(Status::BadBatch)};
    Job& job = *reinterpret_cast<Job*>(start);
    if (!map_buffers(reinterpret_cast<JobBuffer*>(&job + 1), job.buffers)) {
        return {Problem::CannotMap};
    }
    const uint8_t* batch = start + job.batch_at;
    prefetch_lines(batch, job.times_at - job.batch_at); // with its counters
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
    return {.problem = problem, .status = run.status};
}

Reply answer(const RunRequest& request) {
    Reply reply{};
    meet_host();
    for (uint32_t i = 0; i < smaller(request.count, max_jobs_in_call) &&
                         reply.problem == Problem::None && reply.status == 0;
         ++i) {
        reply = run_job(at_address(request.jobs[i]));
        meet_host(); // also since the next may bypass the cache, or unmap a buffer
    }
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
