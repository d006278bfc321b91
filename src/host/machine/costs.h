#pragma once

// What work costs on each Hexagon version: the one table behind the solver's choices, the modelled
// speed in `hexloom explain`, and the clock of `scripts/bench --npu`. Every figure was measured by
// others or is assumed; none comes from a run of Hexloom. docs/cost-model.md explains the model.

#include <stdint.h>

namespace hexloom {

enum class CostSource : uint8_t {
    Peak,
    Prefill,
    MatrixRates,
    DmaBypass,
    DmaQueues,
    Comment,
    // The rest are assumptions.
    Borrowed,
    Scaled,
    Unpublished,
};

inline constexpr const char* cost_sources[] = {
    "strongtz/cdsp_peak, results/",
    "xwhzz/tilelang-hexagon, examples/hexagon/lfm/OPTIMIZATION.md",
    "xwhzz/tilelang-hexagon, docs/hexagon_hmx_int.md",
    "Seunghui98/nntrainer, docs/measurements/158-dma-bypass.md",
    "dlwlzzero/nntrainer, docs/measurements/177-m1-dma-queues.md",
    "onnxsim/onnxsim, a comment in hmx_qconv.h",
    "assumed: borrowed from another version",
    "assumed: v79's, times the ratio of the two chips' copy rates in strongtz/cdsp_peak",
    "assumed: nobody has published it",
};

struct Cost {
    double value;
    CostSource source;

    constexpr operator double() const { return value; } // NOLINT(google-explicit-constructor)
    [[nodiscard]] constexpr bool assumed() const { return source >= CostSource::Borrowed; }
};

/// Cycles are the core's. Rates are in GB/s, which is bytes a nanosecond, for the whole core. A
/// product is 32x32x32 multiply-adds.
struct Costs {
    uint32_t version;
    uint32_t vector_units;
    uint32_t vtcm_bytes;
    bool matrix_unit;

    Cost gigahertz;
    Cost call_microseconds;   ///< from the host and back
    Cost thread_cycles;       ///< between two packets of one thread
    Cost core_cycles;         ///< between two packets of any threads, in real kernels
    Cost vtcm_scalar_cycles;  ///< for which a scalar load from VTCM stalls its thread
    Cost dma_rate;            ///< with the source bypassing the cache, on four queues or more
    Cost dma_queue_rate;      ///< the same on one queue
    Cost cached_dma_rate;     ///< through the cache, on four queues or more
    Cost load_rate;           ///< of loads that miss the cache, with every worker loading
    Cost store_rate;          ///< the same for stores
    Cost prefetch_rate;       ///< of loads behind a prefetch
    Cost half_product_cycles; ///< F16
    Cost byte_product_cycles; ///< int8, with weights 32 columns wide
    Cost wide_product_cycles; ///< int8, with weights 64 columns wide
    Cost drain_cycles;        ///< to store one tile of the accumulator
    Cost dma_start_nanoseconds{300, CostSource::Unpublished}; ///< of an idle queue
    Cost system_call_cycles{200, CostSource::Unpublished};    ///< the matrix unit's lock is one
    Cost wake_microseconds{2, CostSource::Unpublished};       ///< of a sleeping thread
    Cost cache_bytes{1 << 20, CostSource::Unpublished};

    [[nodiscard]] constexpr double seconds(double cycles) const { return cycles / gigahertz / 1e9; }
    [[nodiscard]] constexpr double cycles_to_move(double bytes, double rate) const {
        return bytes / rate * gigahertz;
    }
    /// For packets that are spread evenly over some workers.
    [[nodiscard]] constexpr double cycles_to_issue(double packets, double workers) const {
        const double each = thread_cycles / workers;
        return packets * (each > core_cycles ? each : core_cycles.value);
    }
    /// Of some queues together; the rates between one and four are interpolated.
    [[nodiscard]] constexpr double rate_of_queues(uint32_t queues, bool bypass = true) const {
        const double rate = queues >= 4
                                ? dma_rate
                                : dma_queue_rate + (dma_rate - dma_queue_rate) * (queues - 1) / 3;
        return bypass || rate < cached_dma_rate ? rate : cached_dma_rate.value;
    }
};

struct NamedCost {
    const char* name;
    Cost Costs::* member;
};

inline constexpr NamedCost named_costs[] = {
    {"gigahertz", &Costs::gigahertz},
    {"call_microseconds", &Costs::call_microseconds},
    {"thread_cycles", &Costs::thread_cycles},
    {"core_cycles", &Costs::core_cycles},
    {"vtcm_scalar_cycles", &Costs::vtcm_scalar_cycles},
    {"dma_rate", &Costs::dma_rate},
    {"dma_queue_rate", &Costs::dma_queue_rate},
    {"cached_dma_rate", &Costs::cached_dma_rate},
    {"load_rate", &Costs::load_rate},
    {"store_rate", &Costs::store_rate},
    {"prefetch_rate", &Costs::prefetch_rate},
    {"half_product_cycles", &Costs::half_product_cycles},
    {"byte_product_cycles", &Costs::byte_product_cycles},
    {"wide_product_cycles", &Costs::wide_product_cycles},
    {"drain_cycles", &Costs::drain_cycles},
    {"dma_start_nanoseconds", &Costs::dma_start_nanoseconds},
    {"system_call_cycles", &Costs::system_call_cycles},
    {"wake_microseconds", &Costs::wake_microseconds},
    {"cache_bytes", &Costs::cache_bytes},
};

namespace cost_table {

using enum CostSource;

// The chips: QCS6490; none for v69; QCS8550, with SA8650's matrix unit; 8 Gen 3; 8 Elite; 8 Elite
// Gen 5. The members are in the order above: core, DMA, cache, matrix unit.
// clang-format off
inline constexpr Costs rows[] = {
    {68, 2, 2 << 20, false,
     {1.43, Peak}, {42, Peak}, {2, Peak}, {1, Borrowed}, {40, Borrowed},
     {18.8, Scaled}, {18.8, Scaled}, {10.6, Scaled},
     {8.4, Peak}, {17.6, Peak}, {12.2, Scaled},
     {32.7, Peak}, {8.2, Peak}, {8.2, Borrowed}, {17, Borrowed}},
    {69, 4, 8 << 20, false,
     {1.47, Borrowed}, {44, Borrowed}, {2, Borrowed}, {1, Borrowed}, {40, Comment},
     {44.3, Borrowed}, {44.3, Borrowed}, {24.8, Borrowed},
     {12.7, Borrowed}, {38.4, Borrowed}, {28.7, Borrowed},
     {15.6, Borrowed}, {2.90, Borrowed}, {1.96, Borrowed}, {17, Borrowed}},
    {73, 4, 8 << 20, true,
     {1.47, Peak}, {44, Peak}, {2, Peak}, {1, Borrowed}, {40, Borrowed},
     {44.3, Scaled}, {44.3, Scaled}, {24.8, Scaled},
     {12.7, Peak}, {38.4, Peak}, {28.7, Scaled},
     {15.6, MatrixRates}, {2.90, MatrixRates}, {1.96, MatrixRates}, {17, MatrixRates}},
    {75, 4, 8 << 20, true,
     {1.93, Peak}, {29, Peak}, {2, Peak}, {1, Borrowed}, {40, Borrowed},
     {44.7, Scaled}, {44.7, Scaled}, {25.1, Scaled},
     {13.8, Peak}, {42.5, Peak}, {29.0, Scaled},
     {11.5, Peak}, {3.96, Peak}, {2.07, Borrowed}, {13, Borrowed}},
    {79, 6, 8 << 20, true,
     {2.10, Peak}, {22, Peak}, {2, Prefill}, {1, Prefill}, {40, Borrowed},
     {57, Prefill}, {57, DmaBypass}, {32, DmaBypass},
     {19.7, Peak}, {48.7, Peak}, {37, Prefill},
     {7.79, MatrixRates}, {3.34, MatrixRates}, {2.07, MatrixRates}, {13, MatrixRates}},
    {81, 8, 8 << 20, true,
     {1.70, Peak}, {21, Peak}, {2, Peak}, {1, Borrowed}, {40, Borrowed},
     {56, DmaQueues}, {33, DmaQueues}, {32.4, DmaQueues},
     {23.2, Peak}, {41.2, Peak}, {37, Borrowed},
     {6.3, Peak}, {2.86, Peak}, {2.07, Borrowed}, {13, Borrowed}},
};
// clang-format on

} // namespace cost_table

/// The row of the latest version that is not above this one; the first row for any earlier.
constexpr const Costs& costs_of(uint32_t version) {
    const Costs* found = cost_table::rows;
    for (const Costs& row : cost_table::rows) {
        found = row.version <= version ? &row : found;
    }
    return *found;
}

} // namespace hexloom
