#include <algorithm>

#include "host/kernels/hmx.h"
#include "host/solve/solvers.h"

namespace hexloom {

Result<Solved<IndexerTiling>> solve_op(const Op& op, const IndexerOp& params,
                                       const Machine& machine) {
    if (machine.indexer == Ceiling::Refuse) {
        return error("LI_SELECT is 0");
    }
    for (const Operand operand : {params.query, params.weights, params.output}) {
        if (op.operands[operand].type != Type::F32 || !op.operands[operand].dense_rows()) {
            return error("its queries, weights or results are not rows of f32");
        }
    }
    const View& key = op.operands[params.key];
    if ((!is_float(key.type) && !info(key.type).quantised()) || !key.dense_rows() ||
        !is_float(op.operands[params.mask].type)) {
        return error("its keys are transposed, or they or its mask are integers");
    }
    const Shape& queries = op.operands[params.query].shape;
    const uint64_t width = queries[0];
    const auto lay_out = [&](uint32_t key_block, bool on_matrix_unit) {
        Solved<IndexerTiling> solution{{.kernel = on_matrix_unit ? "indexer-matrix" : "indexer"}};
        ScratchLayout& scratch = solution.scratch;
        const uint64_t line = indexer_keys * sizeof(float);
        solution.tiling = {.key_block = key_block,
                           .token_block = 32,
                           .panels = scratch.take("keys", key_block * width * sizeof(float)),
                           .expanded =
                               scratch.take("expanded", is_float(key.type) ? 0 : width * line),
                           .dots = scratch.take("dots", queries[1] * line),
                           .matrix = on_matrix_unit ? take_matrix_region(scratch, queries[1], width)
                                                    : MatrixPlan{}};
        solution.phases = {ceil_div(key.shape[2], key_block) *
                           ceil_div(queries[2], solution.tiling.token_block) * queries[3]};
        solution.multiply_adds = op.operands[params.query].elements() * key.shape[2];
        solution.split = {.columns = key_block};
        return solution;
    };
    const bool on_matrix_unit =
        offers_matrix_unit(machine, machine.indexer) && keeps_digits(key) &&
        queries[1] >= matrix_side && width <= max_matrix_depth &&
        lay_out(indexer_keys, true).scratch.fits(with_most_workers(machine));
    for (uint32_t key_block = 4 * indexer_keys;; key_block /= 2) {
        Solved<IndexerTiling> solution = lay_out(key_block, on_matrix_unit);
        if (key_block == indexer_keys || (solution.scratch.fits(machine) &&
                                          solution.phases[0] >= uint64_t{2} * machine.workers)) {
            return solution;
        }
    }
}

} // namespace hexloom
