#pragma once

// What the choice between the NPU and the host's cores rests on, beside the NPU's own Costs. Unlike
// those, it has no table: every figure is measured on the device. Rates are for a nanosecond.

#include <cstdint>

namespace hexloom {

/// Of Q4_0 matmuls, with all of an engine's workers.
struct MatmulRates {
    double gemv_rate = 0; ///< bytes of weights, which no cache holds, for one token
    double gemm_rate = 0; ///< multiply-adds, for 128 tokens
};

struct HostCosts : MatmulRates {
    uint32_t workers = 1;
    double core_gemv_rate = 0;     ///< with one worker
    double float_gemm_rate = 0;    ///< with F16 weights
    double stage_microseconds = 0; ///< of a stage with next to no work
};

/// The same matmuls on the NPU, and the time that each took over the time that was modelled.
struct NpuTrials : MatmulRates {
    double gemv_factor = 1;
    double gemm_factor = 1;
};

struct EngineCosts {
    HostCosts host;
    NpuTrials npu;
    /// The NPU gets a graph if it takes less than so many times the host's time.
    double npu_allowance = 1;
};

} // namespace hexloom
