#pragma once

#include <bitset>

#include "batch/format.h"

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

/// A bit for each row of the table of kernels.
using KernelSet = std::bitset<128>;

/// All that the planner knows of a device. It is a plain value, so a laptop can plan for a phone.
struct Machine {
    uint32_t vector_bytes = 128;
    uint32_t workers = 1;
    uint32_t most_workers = 8;                  ///< that a core of this NPU can have
    uint64_t scratch_bytes = uint64_t{8} << 20; ///< of all workers together
    uint32_t cores = 1; ///< of a group; `workers` and `scratch_bytes` are those of all together
    uint64_t address_window = UINT64_MAX;   ///< bytes that can be mapped at once
    uint64_t max_buffer_bytes = UINT64_MAX; ///< which bounds a tensor too
    const Costs* costs = nullptr;           ///< null on the host

    uint32_t read_streams = 1; ///< from how many places at once a worker should read weights

    bool dma = false;            ///< kernels stream bulk data through the scratchpad
    bool coherent_caches = true; ///< with those of other cores, and with DMA
    bool same_sums = true;       ///< all kernels of an op add in one order, and give the same bits

    // The units that are there, and switched on.
    bool hvx = false;
    bool hmx_halves = false;
    bool hmx_store_factor = true; ///< it scales the halves that it stores
    bool hmx_bytes = false;
    bool amx = false;

    // What the user, or the self-test, asks for.
    Ceiling matmul = Ceiling::Matrix;
    Ceiling attention = Ceiling::Matrix;
    Ceiling delta_net = Ceiling::Matrix;
    Ceiling scan = Ceiling::Matrix;
    Ceiling indexer = Ceiling::Matrix;
    KernelSet switched_off;
    KernelSet preferred; ///< these take every op that they accept, whatever the cost
    bool batch_invariant = false;
    bool split_attention = true;   ///< among the cores
    uint32_t fence_timeout_ms = 0; ///< for which a core of a group waits for the others

    [[nodiscard]] bool is_npu() const { return costs != nullptr; }
    [[nodiscard]] bool has(Unit unit) const {
        const bool units[] = {true, hvx, hmx_halves, hmx_bytes, amx};
        return units[static_cast<size_t>(unit)];
    }
    [[nodiscard]] bool is_switched_off(KernelCode code) const {
        return switched_off[static_cast<size_t>(code)];
    }
    [[nodiscard]] bool has_matrix_unit() const { return hmx_halves || hmx_bytes || amx; }

    [[nodiscard]] bool is_batch_invariant() const { return batch_invariant || same_sums; }
    /// Whether an op must take the same kernel at any batch size.
    [[nodiscard]] bool keeps_to_one_kernel() const { return batch_invariant && !same_sums; }

    [[nodiscard]] uint64_t worker_scratch() const {
        return scratch_bytes / workers / region_alignment * region_alignment;
    }
};

} // namespace hexloom
