#include "host/kernels/hmx.h"

#include <algorithm>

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

std::vector<uint32_t> matrix_key_blocks(const Op& op, const AttentionOp& params,
                                        const Machine& machine) {
    const View& query = op.operands[params.query];
    const View& key = op.operands[params.key];
    const View& value = op.operands[params.value];
    const uint64_t queries = query.shape[1] * (query.shape[2] / key.shape[2]);
    if (!offers_matrix_unit(machine, machine.attention) || queries < matrix_side ||
        std::max(key.shape[0], value.shape[0]) > max_matrix_depth || !keeps_digits(key) ||
        !keeps_digits(value)) {
        return {};
    }
    return {128, 64, 32};
}

} // namespace hexloom
