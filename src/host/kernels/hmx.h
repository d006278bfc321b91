#pragma once

// When an op goes to the matrix unit, and in what chunks. The unit rounds its inputs, so the choice
// shows in the results; it depends on the op and on the whole scratchpad, never on the workers.

#include "batch/plans/hmx.h"
#include "host/kernels/define.h"

namespace hexloom {

/// The machine with as many workers as each core can have. An op takes the matrix unit only if it
/// fits there.
inline Machine with_most_workers(Machine machine) {
    machine.workers = machine.most_workers * machine.cores;
    return machine;
}

/// Whether a kernel on integers is to take the ops of one on halves, which the machine lacks or
/// the user has passed over.
inline bool replaces(KernelCode on_integers, KernelCode on_halves, const Machine& machine) {
    return !machine.hmx_halves || machine.is_switched_off(on_halves) ||
           machine.preferred[static_cast<size_t>(on_integers)];
}

inline MatrixPlan take_matrix_region(ScratchLayout& scratch, uint64_t rows, uint64_t depth,
                                     uint32_t terms = 1) {
    MatrixPlan plan{.row_tiles = static_cast<uint32_t>(ceil_div(rows, matrix_side)),
                    .depth_tiles = static_cast<uint32_t>(ceil_div(depth, matrix_side)) * terms,
                    .terms = terms};
    plan.region = scratch.take_tiles(plan.tiles());
    return plan;
}

/// Halves hold the digits of every type but this one.
inline bool keeps_digits(const View& view) { return view.type != Type::F32; }

/// Whether device/kernels/attention/hmx/cache_rows.h takes a cache.
inline bool packs_into_tiles(const View& cache) {
    return cache.type == Type::F16 || is_cache_block(cache.type);
}

/// For results of about 1 in size. The unit rounds what goes in, and what comes out, to F16.
inline constexpr double hmx_tolerance = 1e-2;
/// The same where what goes in is rounded to 8 bits.
inline constexpr double int8_tolerance = 5e-2;

} // namespace hexloom
