#pragma once

// Times real matmuls, from the planner down. Every byte of their operands is the same, so no data
// need be made or tiled, and each result is known: a run counts only if it gives that.

#include "host/runtime/buffer.h"

namespace hexloom {

struct TimedMatmul {
    Type type; ///< of the weights: Q4_0 or F16
    uint64_t columns;
    uint64_t rows;
    uint64_t tokens;
    uint32_t stages = 1; ///< it is repeated so often in one graph

    // Medians of several runs.
    double seconds = 0;          ///< of the call, on the host's clock
    double busy_seconds = 0;     ///< of the workers, on the device's own clock
    double modelled_seconds = 0; ///< of the workers too; only for an NPU

    [[nodiscard]] uint64_t weight_bytes() const { return row_bytes(type, columns) * rows; }
    [[nodiscard]] uint64_t multiply_adds() const { return columns * rows * tokens; }
};

class MatmulTimer {
public:
    /// The operands lie in this device's memory, which those that are timed must be able to use.
    static Result<MatmulTimer> in_memory_of(Device& owner);

    /// `machine` is the device's. A brief timing has two runs.
    Result<TimedMatmul> time(Device& device, Machine machine, TimedMatmul matmul,
                             bool briefly = false);

    // The weights of these grow for as long as a run is short, those of the first beyond any cache.
    Result<TimedMatmul> time_gemv(Device& device, const Machine& machine);
    Result<TimedMatmul> time_gemm(Device& device, const Machine& machine, Type type);

private:
    MatmulTimer(Device& owner, std::unique_ptr<Memory> operands)
        : owner_(&owner), operands_(std::move(operands)) {}

    Result<TimedMatmul> time_largest(Device& device, const Machine& machine, TimedMatmul matmul,
                                     uint64_t most_rows);

    Device* owner_;
    Buffer operands_;
    uint64_t filled_ = 0;
};

} // namespace hexloom
