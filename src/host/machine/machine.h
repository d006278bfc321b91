#pragma once

#include <span>

#include "host/machine/matrix_unit.h"

namespace hexloom {

struct Costs;

/// How far an op family may go: the options MM_SELECT, FA_SELECT and their like.
enum class Ceiling : uint8_t {
    Refuse,
    Vector,
    Matrix,
    SomeIntegers, ///< int8 on the matrix unit where that is as accurate as a default must be
    Integers,     ///< wherever it can be had
};

/// All that the planner knows of a device. It is a plain value, so a laptop can plan for a phone.
struct Machine {
    uint32_t vector_bytes = 128;
    uint32_t workers = 1;
    uint64_t scratch_bytes = uint64_t{8} << 20; ///< of all workers together
    bool dma = false;                           ///< kernels stream through the scratchpad
    bool matrix_unit = false;                   ///< it is there, and switched on
    std::span<const MatrixUnit> matrix_units = hmx_units;
    uint64_t address_window = UINT64_MAX;   ///< bytes that can be mapped at once
    uint64_t max_buffer_bytes = UINT64_MAX; ///< which bounds a tensor too
    Ceiling matmul = Ceiling::Matrix;
    Ceiling attention = Ceiling::Matrix;
    uint32_t cores = 1; ///< of a group; `workers` and `scratch_bytes` are those of all together
    uint32_t fence_timeout_ms = 0; ///< for which a core of a group waits for the others
    bool split_attention = true;   ///< among the cores
    Ceiling delta_net = Ceiling::Matrix;
    Ceiling scan = Ceiling::Matrix;
    Ceiling indexer = Ceiling::Matrix;
    const Costs* costs = nullptr; ///< null on the host

    bool batch_invariant = false; ///< asked for; without DMA it holds anyway

    [[nodiscard]] bool is_batch_invariant() const { return batch_invariant || !dma; }
    /// Whether an op must take the same kernel at any batch size. A host's kernels need not, since
    /// they share their orders of summation.
    [[nodiscard]] bool keeps_to_one_kernel() const { return batch_invariant && dma; }

    /// The row of the matrix unit that takes this input, or null.
    [[nodiscard]] const MatrixUnit* matrix_unit_for(Type input) const {
        for (const MatrixUnit& unit : matrix_units) {
            if (matrix_unit && unit.input == input) {
                return &unit;
            }
        }
        return nullptr;
    }

    [[nodiscard]] uint64_t worker_scratch() const {
        return scratch_bytes / workers / region_alignment * region_alignment;
    }
};

} // namespace hexloom
