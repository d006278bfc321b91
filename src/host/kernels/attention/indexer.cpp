#include <algorithm>
#include <numeric>

#include "batch/plans/attention.h"
#include "host/kernels/hmx.h"

namespace hexloom {
namespace {

template <bool OnHmx>
Result<Solved<IndexerPlan>> solve_indexer(const Op& op, const IndexerOp& params,
                                          const Machine& machine) {
    const View& key = op.operands[params.key];
    const Shape& queries = op.operands[params.query].shape;
    const uint64_t width = queries[0];
    const auto lay_out = [&](uint32_t key_block) {
        Solved<IndexerPlan> solution;
        ScratchLayout& scratch = solution.scratch;
        const uint64_t line = indexer_keys * sizeof(float);
        solution.plan = {
            .key_block = key_block,
            .token_block = 32,
            .panels = scratch.take("keys", key_block * width * sizeof(float)),
            .expanded = scratch.take("expanded", is_float(key.type) ? 0 : width * line),
            .dots = scratch.take("dots", queries[1] * line),
            .matrix = OnHmx ? take_matrix_region(scratch, queries[1], width) : MatrixPlan{}};
        solution.phases = {ceil_div(key.shape[2], key_block) *
                           ceil_div(queries[2], solution.plan.token_block) * queries[3]};
        solution.multiply_adds = op.operands[params.query].elements() * key.shape[2];
        solution.split = {.columns = key_block};
        return solution;
    };
    if (OnHmx && (machine.indexer < Ceiling::Matrix || !keeps_digits(key) ||
                  queries[1] < matrix_side || width > max_matrix_depth ||
                  !lay_out(indexer_keys).scratch.fits(with_most_workers(machine)))) {
        return declined();
    }
    return shrink_to_fit(4 * indexer_keys, indexer_keys, 2, machine, lay_out);
}

template <uint64_t Heads> void try_indexer(Trial& trial) {
    constexpr uint64_t width = 64;
    auto& indexer = trial.begin<IndexerOp>("an indexer");
    const Known query = trial.random({width, Heads, 2, 1});
    const Known key = trial.random({width, 1, 40, 1}, Type::F16);
    const Known weights = trial.weights(Type::F32, {Heads, 2, 1, 1});
    const Known mask = trial.random({40, 2, 1, 1}, Type::F16);
    const auto score = [&](const Shape& at) {
        double sum = mask(at[0], at[1]);
        for (uint64_t head = 0; head < Heads; ++head) {
            const double* row = query.row(head, at[1]);
            sum += weights(head, at[1]) *
                   std::max(0.0, std::inner_product(row, row + width, key.row(0, at[0]), 0.0));
        }
        return sum;
    };
    indexer = {query, key, weights, mask, trial.result(mask.shape, score)};
}

} // namespace

Result<> check_op(const Op& op, const IndexerOp& params, const Machine& machine) {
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
    return Done{};
}

template <> Definition<IndexerKernel> define() {
    return {"indexer", "Scores keys for sparse attention.", solve_indexer<false>, on_vectors,
            try_indexer<4>};
}

template <> Definition<IndexerHmxKernel> define() {
    return {"indexer-hmx", "Those scores on HMX.", solve_indexer<true>, on_hmx,
            try_indexer<matrix_side>};
}

} // namespace hexloom
