#pragma once

// What work costs on each Hexagon chip: the one table behind the solver's choices, the modelled
// speed in `hexloom explain`, and the clock of `scripts/bench --npu`. Every figure was measured by
// others or is assumed; none comes from a run of Hexloom. docs/cost-model.md explains the model.

#include <cstdint>
#include <string_view>

namespace hexloom {

enum class CostSource : uint8_t {
    Peak,
    Prefill,
    MatrixRates,
    DmaBypass,
    DmaQueues,
    Comment,
    EarlyGemm,
    Measured,
    // The rest are assumptions.
    Borrowed,
    Scaled,
    ScaledIssue,
    Unpublished,
};

inline constexpr const char* cost_sources[] = {
    "strongtz/cdsp_peak, results/",
    "xwhzz/tilelang-hexagon, examples/hexagon/lfm/OPTIMIZATION.md",
    "xwhzz/tilelang-hexagon, docs/hexagon_hmx_int.md",
    "Seunghui98/nntrainer, docs/measurements/158-dma-bypass.md",
    "dlwlzzero/nntrainer, docs/measurements/177-m1-dma-queues.md",
    "onnxsim/onnxsim, a comment in hmx_qconv.h",
    "onnxsim/onnxsim, scripts/android/hmx_gemm/README.md",
    "measured on the device, for its profile",
    "assumed: borrowed from another version",
    "assumed: v79's, times the ratio of the two chips' copy rates in strongtz/cdsp_peak",
    "assumed: v73's or v79's, scaled by the peak of vrmpy in strongtz/cdsp_peak",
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
    const char* name; ///< of the version, or of a smaller chip or a larger one that has it
    uint32_t version;
    uint32_t vector_units;
    uint32_t vtcm_bytes;
    // What Hexloom multiplies on its matrix unit.
    bool has_halves;
    bool has_bytes;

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
    Cost system_call_cycles{200, CostSource::Unpublished};
    Cost matrix_lock_cycles{400, CostSource::Unpublished}; ///< to take it and release it
    Cost flush_microseconds{20, CostSource::Unpublished};  ///< of the whole cache
    Cost swap_microseconds{500, CostSource::Unpublished};  ///< to unmap a buffer and map another
    Cost host_microseconds{200, CostSource::Unpublished};  ///< the host program's, for each graph
    Cost wake_microseconds{2, CostSource::Unpublished};    ///< of a sleeping thread
    Cost cache_bytes{1 << 20, CostSource::Unpublished};

    [[nodiscard]] constexpr double seconds(double cycles) const { return cycles / gigahertz / 1e9; }
    [[nodiscard]] constexpr double cycles_to_move(double bytes, double rate) const {
        return bytes / rate * gigahertz;
    }
    /// Whether it pays to write the cache back, and then to read so many bytes around it.
    [[nodiscard]] constexpr bool gains_by_flushing(double bytes) const {
        return (bytes / cached_dma_rate - bytes / dma_rate) / 1e3 > flush_microseconds;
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
    {"matrix_lock_cycles", &Costs::matrix_lock_cycles},
    {"flush_microseconds", &Costs::flush_microseconds},
    {"swap_microseconds", &Costs::swap_microseconds},
    {"host_microseconds", &Costs::host_microseconds},
    {"wake_microseconds", &Costs::wake_microseconds},
    {"cache_bytes", &Costs::cache_bytes},
};

namespace cost_table {

using enum CostSource;

// The chips: QCS6490; 8cx Gen 3; 8+ Gen 1; QCS8550, with SA8650's matrix unit; 8s Gen 3; 8 Gen 3;
// 8 Elite; 8 Elite Gen 5. The members are in the order above: core, DMA, cache, matrix unit.
// clang-format off
inline constexpr Costs rows[] = {
    {"v68", 68, 2, 2 << 20, false, true,
     {1.43, Peak}, {84, Peak}, {2, Peak}, {2.0, ScaledIssue}, {40, Borrowed},
     {18.8, Scaled}, {18.8, Scaled}, {10.6, Scaled},
     {8.4, Peak}, {17.6, Peak}, {12.2, Scaled},
     {32.7, Peak}, {8.2, Peak}, {8.2, Borrowed}, {17, Borrowed}},
    {"v68-large", 68, 4, 8 << 20, true, false,
     {1.39, Peak}, {111, Peak}, {2, Borrowed}, {1.5, ScaledIssue}, {40, Borrowed},
     {38.9, Scaled}, {38.9, Scaled}, {21.9, Scaled},
     {10.1, Peak}, {43.5, Peak}, {25.3, Scaled},
     {16.9, Peak}, {5.48, Peak}, {5.48, Borrowed}, {17, Borrowed}},
    {"v69", 69, 4, 8 << 20, true, false,
     {1.40, EarlyGemm}, {176, Borrowed}, {2, Borrowed}, {1, Borrowed}, {40, Comment},
     {44.3, Borrowed}, {44.3, Borrowed}, {24.8, Borrowed},
     {12.7, Borrowed}, {38.4, Borrowed}, {28.7, Borrowed},
     {14.9, EarlyGemm}, {2.90, Borrowed}, {1.96, Borrowed}, {17, Borrowed}},
    {"v73", 73, 4, 8 << 20, true, true,
     {1.47, Peak}, {176, Peak}, {2, Peak}, {1, Borrowed}, {40, Borrowed},
     {44.3, Scaled}, {44.3, Scaled}, {24.8, Scaled},
     {12.7, Peak}, {38.4, Peak}, {28.7, Scaled},
     {15.6, MatrixRates}, {2.90, MatrixRates}, {1.96, MatrixRates}, {17, MatrixRates}},
    {"v73-small", 73, 4, 4 << 20, false, true,
     {1.39, Peak}, {212, Peak}, {2, Borrowed}, {1.45, ScaledIssue}, {40, Borrowed},
     {45.0, Scaled}, {45.0, Scaled}, {25.3, Scaled},
     {11.9, Peak}, {53.2, Peak}, {29.2, Scaled},
     {15.6, Borrowed}, {4.09, Peak}, {4.09, Borrowed}, {17, Borrowed}},
    {"v75", 75, 4, 8 << 20, true, true,
     {1.93, Peak}, {116, Peak}, {2, Peak}, {1, Borrowed}, {40, Borrowed},
     {44.7, Scaled}, {44.7, Scaled}, {25.1, Scaled},
     {13.8, Peak}, {42.5, Peak}, {29.0, Scaled},
     {11.5, Peak}, {3.96, Peak}, {2.07, Borrowed}, {13, Borrowed}},
    {"v79", 79, 6, 8 << 20, true, true,
     {2.10, Peak}, {130, Peak}, {2, Prefill}, {1, Prefill}, {40, Borrowed},
     {57, Prefill}, {57, DmaBypass}, {32, DmaBypass},
     {19.7, Peak}, {48.7, Peak}, {37, Prefill},
     {7.79, MatrixRates}, {3.34, MatrixRates}, {2.07, MatrixRates}, {13, MatrixRates}},
    {"v81", 81, 8, 8 << 20, true, true,
     {1.70, Peak}, {165, Peak}, {2, Peak}, {0.75, ScaledIssue}, {40, Borrowed},
     {56, DmaQueues}, {33, DmaQueues}, {32.4, DmaQueues},
     {23.2, Peak}, {41.2, Peak}, {37, Borrowed},
     {6.3, Peak}, {2.86, Peak}, {2.07, Borrowed}, {13, Borrowed}},
};
// clang-format on

} // namespace cost_table

/// A row of the latest version that is not above this one, or of the first for any earlier: the one
/// with that much VTCM, or else the version's own.
constexpr const Costs& costs_of(uint32_t version, uint32_t vtcm_bytes = 0) {
    const Costs* found = cost_table::rows;
    for (const Costs& row : cost_table::rows) {
        const bool is_closer = row.version > found->version || row.vtcm_bytes == vtcm_bytes;
        found = row.version <= version && is_closer ? &row : found;
    }
    return *found;
}

/// Null if no row has that name.
constexpr const Costs* costs_named(std::string_view name) {
    for (const Costs& row : cost_table::rows) {
        if (name == row.name) {
            return &row;
        }
    }
    return nullptr;
}

} // namespace hexloom
