#include "host/kernels/hmx.h"

namespace hexloom {

Machine with_most_workers(Machine machine) {
    machine.workers = machine.most_workers * machine.cores;
    return machine;
}

bool replaces(KernelCode on_integers, KernelCode on_halves, const Machine& machine) {
    return !machine.hmx_halves || machine.switched_off[static_cast<size_t>(on_halves)] ||
           machine.preferred[static_cast<size_t>(on_integers)];
}

MatrixPlan take_matrix_region(ScratchLayout& scratch, uint64_t rows, uint64_t depth,
                              uint32_t terms) {
    MatrixPlan plan{.row_tiles = static_cast<uint32_t>(ceil_div(rows, matrix_side)),
                    .depth_tiles = static_cast<uint32_t>(ceil_div(depth, matrix_side)) * terms,
                    .terms = terms};
    plan.region = scratch.take_tiles(plan.tiles());
    return plan;
}

} // namespace hexloom
