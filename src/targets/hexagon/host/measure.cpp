#include "targets/hexagon/host/measure.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "targets/hexagon/host/npu_device.h"

namespace hexloom::npu {
namespace {

/// Several times the NPU's cache, and the system's.
constexpr uint64_t most_probed_bytes = 32 << 20;
/// Against this, waking the workers is lost in the noise.
constexpr uint64_t least_nanoseconds = 1'000'000;

/// How a run's time and its amount of work make a figure.
enum class Figure { Latency, Clock, Cycles, Rate, Microseconds, Nanoseconds, Capacity };
constexpr const char* figure_units[] = {"us", "GHz", "cycles", "GB/s", "us", "ns", "bytes"};

/// A probe that is run at two depths gives a line: the time for each step of depth, and the rest.
enum class Part { Whole, Slope, Intercept };

struct ProbeRow {
    const char* meaning;
    Cost Costs::* member;
    Figure figure;
    Probe probe;
    bool all_workers;
    bool Paths::* needs;
    /// For a time: the packets, loads, products of 32x32x32 or the like in one repeat of one
    /// worker.
    uint32_t work = 1;
    Part part = Part::Whole;
    uint32_t least_depth = 0;
};

constexpr ProbeRow probe_rows[] = {
    {"a call and its return", &Costs::call_microseconds, Figure::Latency},
    {"the core's clock", &Costs::gigahertz, Figure::Clock, Probe::Packets},
    {"a packet of one thread", &Costs::thread_cycles, Figure::Cycles, Probe::Packets, false,
     nullptr, ProbeRequest::steps},
    {"a packet, with all workers busy", &Costs::core_cycles, Figure::Cycles, Probe::Packets, true,
     nullptr, ProbeRequest::steps},
    {"a scalar load from VTCM", &Costs::vtcm_scalar_cycles, Figure::Cycles, Probe::VtcmLoads, false,
     nullptr, ProbeRequest::steps},
    {"vector loads through the cache", &Costs::load_rate, Figure::Rate, Probe::VectorLoads, true},
    {"DMA through the cache", &Costs::cached_dma_rate, Figure::Rate, Probe::CachedDma, true,
     &Paths::dma},
    {"DMA around the cache", &Costs::dma_rate, Figure::Rate, Probe::BypassDma, true,
     &Paths::bypass},
    {"the same on one queue", &Costs::dma_queue_rate, Figure::Rate, Probe::BypassDma, false,
     &Paths::bypass},
    {"an HMX product in F16", &Costs::half_product_cycles, Figure::Cycles, Probe::HalfProducts,
     false, &Paths::matrix_unit, ProbeRequest::half_results, Part::Slope, 16},
    // A tile of bytes has 64 rows.
    {"an HMX product in int8", &Costs::byte_product_cycles, Figure::Cycles, Probe::ByteProducts,
     false, &Paths::matrix_int8, 2 * ProbeRequest::byte_results, Part::Slope, 16},
    {"storing an HMX result", &Costs::drain_cycles, Figure::Cycles, Probe::HalfProducts, false,
     &Paths::matrix_unit, ProbeRequest::half_results, Part::Intercept, 16},
    {"vector stores through the cache", &Costs::store_rate, Figure::Rate, Probe::VectorStores,
     true},
    {"vector loads behind a prefetch", &Costs::prefetch_rate, Figure::Rate, Probe::PrefetchedLoads},
    {"what the cache holds", &Costs::cache_bytes, Figure::Capacity, Probe::VectorLoads},
    {"starting an idle DMA queue", &Costs::dma_start_nanoseconds, Figure::Nanoseconds,
     Probe::DmaStarts, false, &Paths::dma, 1, Part::Intercept, 1},
    {"a system call", &Costs::system_call_cycles, Figure::Cycles, Probe::SystemCalls},
    // The worker wakes, and then the caller.
    {"waking a thread", &Costs::wake_microseconds, Figure::Microseconds, Probe::Wakes, false,
     nullptr, 2},
    {"flushing a clean cache", &Costs::flush_microseconds, Figure::Microseconds, Probe::Flushes},
    {"unmapping and mapping 32 MiB", &Costs::swap_microseconds, Figure::Microseconds, Probe::Swaps},
    {"taking and releasing HMX's lock", &Costs::matrix_lock_cycles, Figure::Cycles,
     Probe::MatrixLocks},
};

Result<double> run_probe(Npu& device, Memory& memory, const ProbeRow& row, uint32_t bytes,
                         uint32_t depth = 1) {
    const uint32_t workers = row.all_workers ? device.machine(0).workers : 1;
    constexpr uint32_t piece = ProbeRequest::piece_bytes;
    ProbeRequest request{.kind = row.probe,
                         .workers = workers,
                         .worker_bytes = bytes / workers / piece * piece,
                         .repeats = 1,
                         .depth = depth};
    for (;;) {
        const Reply reply = HEXLOOM_TRY(device.probe(request, memory));
        if (reply.nanoseconds < least_nanoseconds && request.repeats < 1U << 24) {
            // To a little beyond the least time, if the last run is any guide.
            request.repeats *= std::clamp<uint64_t>(
                least_nanoseconds * 5 / 4 / (reply.nanoseconds + 1) + 1, 2, 64);
            continue;
        }
        const double repeats = static_cast<double>(request.repeats) * workers;
        const auto cycles = static_cast<double>(reply.cycles);
        const auto nanoseconds = static_cast<double>(std::max<uint64_t>(reply.nanoseconds, 1));
        switch (row.figure) {
        case Figure::Clock: return cycles / nanoseconds;
        case Figure::Cycles: return cycles / (row.work * repeats);
        case Figure::Microseconds: return nanoseconds / 1e3 / (row.work * repeats);
        case Figure::Nanoseconds: return nanoseconds / (row.work * repeats);
        default: return request.worker_bytes * repeats / nanoseconds;
        }
    }
}

Result<double> fit_line(Npu& device, Memory& memory, const ProbeRow& row) {
    const auto bytes = static_cast<uint32_t>(memory.size());
    const double shallow = HEXLOOM_TRY(run_probe(device, memory, row, bytes, row.least_depth));
    const double deep =
        HEXLOOM_TRY(run_probe(device, memory, row, bytes, ProbeRequest::most_depth));
    const double slope = (deep - shallow) / (ProbeRequest::most_depth - row.least_depth);
    // Noise may leave nothing of either, and a cost must be positive.
    return std::max(row.part == Part::Slope ? slope : shallow - slope * row.least_depth,
                    shallow / 1000);
}

/// The model counts a probe's own packets and system calls apart, so they are taken out of its
/// time.
double without_own_work(const ProbeRow& row, double value, const Costs& known, uint32_t workers) {
    const auto less = [](double time, double own) { return std::max(time - own, time / 2); };
    switch (row.probe) {
    case Probe::VtcmLoads: return less(value, known.thread_cycles);
    case Probe::Wakes: return less(value, 2e6 * known.seconds(known.system_call_cycles));
    case Probe::VectorLoads:
    case Probe::VectorStores:
        return row.figure == Figure::Rate
                   ? 1 / less(1 / value, 1e9 * known.seconds(known.thread_cycles) /
                                             (region_alignment * workers))
                   : value;
    default: return value;
    }
}

/// The largest power of two that is read at over half the rate of the smallest.
Result<double> find_capacity(Npu& device, Memory& memory, const ProbeRow& row) {
    double first = 0;
    for (uint32_t bytes = 4 * ProbeRequest::piece_bytes; bytes <= memory.size(); bytes *= 2) {
        const double rate = HEXLOOM_TRY(run_probe(device, memory, row, bytes));
        first = first == 0 ? rate : first;
        if (rate < first / 2) {
            return bytes / 2.0;
        }
    }
    return static_cast<double>(memory.size());
}

bool can_run(const ProbeRow& row, const Npu& device) {
    const Machine machine = device.machine(0);
    const bool multiplies = row.needs == &Paths::matrix_unit || row.needs == &Paths::matrix_int8;
    return (row.needs == nullptr || device.paths().*row.needs) &&
           (!multiplies || machine.scratch_bytes >= ProbeRequest::product_scratch) &&
           (row.probe != Probe::MatrixLocks || machine.has_matrix_unit());
}

/// The median time from one call that does nothing to the next. Like every figure, it is taken on
/// the NPU's clock.
Result<double> time_calls(Npu& device, Memory& memory) {
    std::vector<uint64_t> times(102);
    for (uint64_t& time : times) {
        time = HEXLOOM_TRY(device.probe({.workers = 0}, memory)).nanoseconds;
    }
    std::adjacent_difference(times.begin(), times.end(), times.begin());
    std::sort(times.begin() + 1, times.end());
    return static_cast<double>(times[times.size() / 2]) / 1e3;
}

} // namespace

Result<Measurements> measure(Device& device, const std::function<void(const char*)>& progress) {
    auto* npu = dynamic_cast<Npu*>(&device);
    if (npu == nullptr) {
        return error("only a single session of an NPU can be measured");
    }
    const auto probed_bytes =
        static_cast<uint32_t>(std::min(most_probed_bytes, device.machine(0).address_window / 2));
    const std::unique_ptr<Memory> memory = HEXLOOM_TRY(device.allocate(probed_bytes));
    std::memset(memory->data(), 1, probed_bytes); // so that each page exists

    Measurements all{npu->version()};
    const Machine machine = device.machine(0);
    Costs known = *machine.costs;
    for (const ProbeRow& row : probe_rows) {
        if (!can_run(row, *npu)) {
            continue;
        }
        if (progress) {
            progress(row.meaning);
        }
        Result<double> found = row.figure == Figure::Latency ? time_calls(*npu, *memory)
                               : row.part != Part::Whole     ? fit_line(*npu, *memory, row)
                               : row.figure == Figure::Capacity
                                   ? find_capacity(*npu, *memory, row)
                                   : run_probe(*npu, *memory, row, probed_bytes);
        const double value =
            HEXLOOM_TRY(std::move(found).reworded("cannot measure {}: {}", row.meaning));
        Cost& cost = known.*row.member;
        cost.value = without_own_work(row, value, known, machine.workers);
        const char* name = std::ranges::find(named_costs, row.member, &NamedCost::member)->name;
        all.rows.push_back(
            {name, row.meaning, figure_units[static_cast<size_t>(row.figure)], row.member, cost});
    }
    return all;
}

} // namespace hexloom::npu
