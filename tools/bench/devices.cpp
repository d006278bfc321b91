// What `hexloom bench` measures on a device with no model.

#include "bench/bench.h"
#include "host/profile/matmul_timer.h"
#include "targets/hexagon/host/measure.h"

namespace hexloom::tools {

Result<BenchJson> measure_kernels(Device& device) {
    show_progress(device.target + ": a call, a GEMV and a GEMM");
    MatmulTimer timer = HEXLOOM_TRY(MatmulTimer::in_memory_of(device));
    const Machine machine = device.machine(0);
    const TimedMatmul call = HEXLOOM_TRY(timer.time(device, machine, {Type::Q4_0, 32, 32, 1}));
    const TimedMatmul gemv = HEXLOOM_TRY(timer.time_gemv(device, machine));
    const TimedMatmul gemm = HEXLOOM_TRY(timer.time_gemm(device, machine, Type::Q4_0));
    return BenchJson{{"call_microseconds", call.seconds * 1e6},
                     {"gemv_gigabytes_per_second",
                      static_cast<double>(gemv.weight_bytes()) / gemv.seconds / 1e9},
                     {"gemv_weight_bytes", gemv.weight_bytes()},
                     {"gemm_giga_ops_per_second",
                      2 * static_cast<double>(gemm.multiply_adds()) / gemm.seconds / 1e9},
                     {"gemm_weight_bytes", gemm.weight_bytes()}};
}

Result<BenchJson> measure_constants(Device& device) {
    const auto show = [&](const char* meaning) { show_progress(device.target + ": " + meaning); };
    const npu::Measurements all = HEXLOOM_TRY(npu::measure(device, show));
    BenchJson rows = BenchJson::array();
    for (const npu::Measurement& row : all.rows) {
        const Cost& cost = device.machine(0).costs->*row.member;
        rows.push_back({{"name", row.name},
                        {"meaning", row.meaning},
                        {"unit", row.unit},
                        {"measured", row.value},
                        {"table", cost.value},
                        {"table_is_assumed", cost.assumed()}});
    }
    return BenchJson{{"version", all.version}, {"rows", rows}};
}

} // namespace hexloom::tools
