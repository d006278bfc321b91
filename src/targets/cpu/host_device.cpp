#include "targets/cpu/host_device.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "os/thread.h"

namespace hexloom {
namespace {

uint64_t nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

} // namespace

HostDevice::HostDevice(const Options& options, WorkFunction* work)
    : options_(options), platform_{.relax = Pool::relax, .nanoseconds = nanoseconds}, work_(work),
      cores_(options.cores, options.places_workers) {}

std::unique_ptr<Device> HostDevice::open(std::function<std::unique_ptr<Device>()> make) {
    std::unique_ptr<Device> device = make();
    dynamic_cast<HostDevice&>(*device).make_ = std::move(make);
    return device;
}

std::unique_ptr<Device> HostDevice::open_context() const {
    std::unique_ptr<Device> context = make_ ? make_() : nullptr;
    if (context) {
        dynamic_cast<HostDevice&>(*context).cores_.follow_caller();
    }
    return context;
}

uint32_t HostDevice::workers_for(uint32_t threads) const {
    if (options_.workers != 0) {
        return options_.workers;
    }
    return std::clamp(cores_.count(), 1U,
                      threads == 0 ? max_workers : std::min(threads, max_workers));
}

void HostDevice::submit(const Submission& submission) {
    if (status_ != Status::Ok) {
        return;
    }
    std::vector<MappedBuffer> buffers;
    buffers.reserve(submission.buffers.size());
    for (const Memory* memory : submission.buffers) {
        buffers.push_back({memory->data(), memory->size()});
    }
    // The scratch that a worker has depends on how many there are, which the batch itself says.
    const std::span<const uint8_t> batch = submission.batch;
    const uint32_t workers =
        batch.size() < sizeof(BatchHeader) ? 1 : read_as<BatchHeader>(batch.data()).workers;
    Machine machine = this->machine(std::max(workers, 1U));
    Run run{.platform = &platform_,
            .times = submission.times.empty()
                         ? nullptr
                         : reinterpret_cast<BusyTime*>(submission.times.data()),
            .aborted = submission.abort.aborted,
            .abort_context = submission.abort.context};
    status_ = decode(batch.data(), batch.size(), buffers.data(),
                     static_cast<uint32_t>(buffers.size()), machine.worker_scratch(), run.batch);
    if (status_ != Status::Ok) {
        return;
    }
    machine.workers = std::min(machine.workers, workers);
    workers_.resize(machine.workers);
    for (uint32_t i = 0; i < machine.workers; ++i) {
        workers_[i].index = i;
    }
    equip(workers_, machine);
    begin(run.batch);
    counters_.assign(run_counters(*run.batch.header), 0);
    run.counters = counters_.data();
    // Waking a thread takes longer than a few tasks do.
    const bool alone =
        std::all_of(run.batch.commands, run.batch.commands + run.batch.header->commands,
                    [](const Command& command) { return command.tasks == 1; });
    const uint32_t threads = alone ? 1 : machine.workers;
    const std::function<void(uint32_t)> job = [&](uint32_t index) { work_(run, workers_[index]); };
    // OpenMP's threads spin for milliseconds after the CPU backend's work, on the cores that ours
    // need. So where the two alternate, those threads are our workers.
    const bool borrows = submission.alternates_with_cpu && threads > 1 && options_.cores.empty();
    if (!borrows || !os::run_on_openmp_team(threads, job)) {
        const Seating& seating = cores_.for_workers(machine.workers);
        if (!seating.nodes.empty()) {
            weights_.place(run.batch, seating.nodes);
        }
        const ScopedAffinity affinity(alone ? seating.all : seating.of(0));
        pool_.run(threads, seating, job);
    }
    status_ = static_cast<Status>(run.status);
}

Result<Status> HostDevice::wait() { return std::exchange(status_, Status::Ok); }

} // namespace hexloom
