#include "targets/auto/auto.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "host/kernels/terms.h"
#include "host/profile/matmul_timer.h"
#include "targets/hexagon/host/measure.h"

namespace hexloom {
namespace {

/// Spins, and gives the share of that time for which the thread was kept from its core.
double share_of_time_lost() {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::milliseconds settling{15}; // the system spreads new threads meanwhile
    constexpr std::chrono::milliseconds watched{35};
    constexpr std::chrono::microseconds longest_interrupt{500};
    const Clock::time_point start = Clock::now() + settling;
    std::chrono::duration<double> lost{};
    for (Clock::time_point last = Clock::now(); last < start + watched;) {
        const Clock::time_point now = Clock::now();
        if (now - std::max(last, start) > longest_interrupt) {
            lost += now - std::max(last, start);
        }
        last = now;
    }
    return lost / watched;
}

/// Android tells an app nothing of other programs, so this finds out what its own threads get.
bool is_under_load(uint32_t workers) {
    constexpr double harmless_share = 0.1;
    std::vector<std::future<double>> threads(workers);
    std::ranges::generate(threads,
                          [] { return std::async(std::launch::async, share_of_time_lost); });
    double lost = 0;
    for (std::future<double>& thread : threads) {
        lost += thread.get();
    }
    return lost > harmless_share * workers;
}

double rate_of(uint64_t amount, double seconds) { return real(amount) / seconds / 1e9; }

Result<HostCosts> measure_host(Device& host, MatmulTimer& timer) {
    const Machine machine = host.machine(0);
    constexpr uint32_t stages = 64;
    const TimedMatmul tiny{Type::Q4_0, 32, uint64_t{32} * machine.workers, 1, stages};
    const TimedMatmul gemv = HEXLOOM_TRY(timer.time_gemv(host, machine));
    const TimedMatmul core_gemv = HEXLOOM_TRY(timer.time_gemv(host, host.machine(1)));
    const TimedMatmul gemm = HEXLOOM_TRY(timer.time_gemm(host, machine, Type::Q4_0));
    const TimedMatmul float_gemm = HEXLOOM_TRY(timer.time_gemm(host, machine, Type::F16));
    const TimedMatmul staged = HEXLOOM_TRY(timer.time(host, machine, tiny));
    return HostCosts{
        {rate_of(gemv.weight_bytes(), gemv.seconds), rate_of(gemm.multiply_adds(), gemm.seconds)},
        machine.workers,
        rate_of(core_gemv.weight_bytes(), core_gemv.seconds),
        rate_of(float_gemm.multiply_adds(), float_gemm.seconds),
        staged.seconds * 1e6 / stages};
}

Result<NpuProfile> measure_npu(Device& npu, MatmulTimer& timer) {
    const npu::Measurements constants = HEXLOOM_TRY(npu::measure(npu));
    Machine machine = npu.machine(0);
    NpuProfile profile{.costs = *machine.costs,
                       .workers = machine.workers,
                       .scratch_bytes = static_cast<uint32_t>(machine.scratch_bytes),
                       .hmx_halves = machine.hmx_halves,
                       .hmx_bytes = machine.hmx_bytes};
    for (const npu::Measurement& row : constants.rows) {
        if (!(row.value > 0)) {
            return error("the NPU's clock gives no time for {}", row.meaning);
        }
        profile.costs.*row.member = {row.value, CostSource::Measured};
    }
    machine.costs = &profile.costs;
    const TimedMatmul gemv = HEXLOOM_TRY(timer.time_gemv(npu, machine));
    const TimedMatmul gemm = HEXLOOM_TRY(timer.time_gemm(npu, machine, Type::Q4_0));
    profile.trials = {{rate_of(gemv.weight_bytes(), gemv.busy_seconds),
                       rate_of(gemm.multiply_adds(), gemm.busy_seconds)},
                      gemv.busy_seconds / gemv.modelled_seconds,
                      gemm.busy_seconds / gemm.modelled_seconds};
    return profile;
}

} // namespace

Result<DeviceProfile> measure_profile(Device* npu, Device& host) {
    MatmulTimer timer = HEXLOOM_TRY(MatmulTimer::in_memory_of(npu != nullptr ? *npu : host));
    const Machine machine = host.machine(0);
    DeviceProfile profile{.under_load = is_under_load(machine.workers),
                          .host_vector_bytes = machine.vector_bytes,
                          .host_has_amx = machine.amx};
    profile.host = HEXLOOM_TRY(measure_host(host, timer));
    profile.under_load = profile.under_load || is_under_load(machine.workers);
    if (npu != nullptr) {
        profile.npu = HEXLOOM_TRY(measure_npu(*npu, timer));
    }
    // By way of its text, so that the first program makes the same choices as those that read it.
    return parse_profile(profile_as_json(profile));
}

} // namespace hexloom
