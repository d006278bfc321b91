#include "host/kernels/hmx.h"

namespace hexloom {
namespace {

constexpr uint32_t most_npu_workers = 8;

} // namespace

Machine with_most_workers(Machine machine) {
    machine.workers = most_npu_workers * machine.cores;
    return machine;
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
