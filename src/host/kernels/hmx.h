#pragma once

// When an op goes to the matrix unit, and in what chunks. The unit rounds its inputs, so the choice
// shows in the results; it depends on the op and on the whole scratchpad, never on the workers.

#include "host/solve/solve.h"

namespace hexloom {

/// The machine with as many workers on each core as any NPU has. An op takes the matrix unit only
/// if it fits there.
Machine with_most_workers(Machine machine);

MatrixPlan take_matrix_region(ScratchLayout& scratch, uint64_t rows, uint64_t depth,
                              uint32_t terms = 1);

/// Whether the machine has the unit, and an op family's ceiling allows it.
inline bool offers_matrix_unit(const Machine& machine, Ceiling ceiling) {
    return machine.matrix_unit_for(Type::F16) != nullptr && ceiling >= Ceiling::Matrix;
}

/// Halves hold the digits of every type but this one.
inline bool keeps_digits(const View& view) { return view.type != Type::F32; }

/// Whether device/kernels/attention/hmx/cache_rows.h takes a cache.
inline bool packs_into_tiles(const View& cache) {
    return cache.type == Type::F16 || is_cache_block(cache.type);
}

/// Nothing if the matmul belongs on the vector units.
std::optional<Solved<MatMulTiling>> solve_gemm(const Op& op, const MatMulOp& params,
                                               const Machine& machine);

/// The key blocks with which attention may use the matrix unit, the best first.
std::vector<uint32_t> matrix_key_blocks(const Op& op, const AttentionOp& params,
                                        const Machine& machine);

} // namespace hexloom
