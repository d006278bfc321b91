#include <algorithm>
#include <cmath>

#include "batch/plans/rows.h"
#include "host/kernels/define.h"

namespace hexloom {
namespace {

template <class Kind>
Result<Solved<PiecesPlan>> solve_pieces(const Op& op, const Kind& params,
                                        const Machine& /*machine*/) {
    const View& result = op.operands[params.output];
    constexpr uint64_t most_columns = 1024;
    constexpr uint32_t task_elements = 4096;
    for (const View& view : op.operands) {
        if (!is_float(view.type) && view.type != Type::I32) {
            return error("an operand is {}", info(view.type).name);
        }
    }
    const auto chunk = static_cast<uint32_t>(std::min(result.shape[0], most_columns));
    const uint64_t count = result.rows() * ceil_div(result.shape[0], chunk);
    if (count > max_extent) {
        return error("it has too many rows");
    }
    Solved<PiecesPlan> solution;
    solution.plan.pieces = {
        .chunk = chunk,
        .count = static_cast<uint32_t>(count),
        .per_task = ceil_div(task_elements, std::max(chunk, short_row_columns)),
        .scratch = {.value = solution.scratch.take("row", chunk * sizeof(float)),
                    .operand = solution.scratch.take("operands", 2 * chunk * sizeof(float))}};
    solution.phases = {solution.plan.pieces.tasks()};
    solution.split = {.columns = chunk < result.shape[0] ? chunk : 0};
    return solution;
}

void try_ramp(Trial& trial) {
    auto& ramp = trial.begin<RampOp>("a ramp");
    ramp = {1, 0.5F,
            trial.result({100, 1, 1, 1}, [](const Shape& at) { return 1 + real(at[0]) / 2; })};
}

void try_timestep(Trial& trial) {
    constexpr uint64_t half = 40;
    auto& timestep = trial.begin<TimestepOp>("a timestep's embedding");
    const Known times = trial.random({1, 3, 1, 1});
    timestep = {2, times, trial.result({2 * half, 3, 1, 1}, [&](const Shape& at) {
                    const double angle = times(0, at[1]) * std::exp(-2 * real(at[0] % half) / half);
                    return at[0] < half ? std::cos(angle) : std::sin(angle);
                })};
}

void try_weighted_sum(Trial& trial) {
    auto& sum = trial.begin<WeightedSumOp>("a weighted sum");
    const Known rows = trial.random({70, 2, 1, 1});
    const Known weights = trial.random({1, 2, 3, 1});
    sum = {rows, weights, trial.result({70, 3, 1, 1}, [&](const Shape& at) {
               return rows(at[0], 0) * weights(0, 0, at[1]) + rows(at[0], 1) * weights(0, 1, at[1]);
           })};
}

/// Each row of the logits is the one before, turned by one place. So the columns of its softmax
/// already sum to one, and the iteration must leave that as it is.
void try_sinkhorn(Trial& trial) {
    constexpr Shape shape{uint64_t{sinkhorn_side} * sinkhorn_side, 1, 1, 1};
    const auto logit = [](const Shape& at) {
        return real((at[0] + at[0] / sinkhorn_side) % sinkhorn_side);
    };
    auto& sinkhorn = trial.begin<SinkhornOp>("Sinkhorn's iteration");
    sinkhorn = {.logits = trial.input(Type::F32, shape, logit),
                .scale = trial.input(Type::F32, {1, 1, 1, 1}, [](const Shape&) { return -0.5; }),
                .bias = trial.input(Type::F32, shape, logit),
                .output = trial.result(shape,
                                       [&](const Shape& at) {
                                           return std::exp(logit(at) / 2) * std::expm1(0.5) /
                                                  std::expm1(sinkhorn_side / 2.0);
                                       }),
                .rounds = 3};
}

void try_overlap_add(Trial& trial) {
    constexpr uint64_t places = 40;
    auto& add = trial.begin<OverlapAddOp>("a transposed convolution");
    const Known columns = trial.random({places, 1, 1, 2});
    const auto sum = [&](const Shape& at) {
        return (at[0] < places ? columns(at[0], 0) : 0) + (at[0] > 0 ? columns(at[0] - 1, 1) : 0);
    };
    add = {.columns = columns, .output = trial.result({places + 1, 1, 1, 1}, sum), .taps = {2, 1}};
}

void try_top_k_mask(Trial& trial) {
    auto& top = trial.begin<TopKMaskOp>("a mask of chosen keys");
    const Known mask = trial.random({70, 2, 1, 1});
    top = {.mask = mask,
           .chosen = trial.input(Type::I32, {10, 2, 1, 1},
                                 [](const Shape& at) { return real(7 * at[0] + at[1]); }),
           .output = trial.result(
               mask.shape,
               [&](const Shape& at) { return at[0] % 7 == at[1] ? mask(at[0], at[1]) : -INFINITY; },
               0)};
}

} // namespace

template <> Definition<RampKernel> define() {
    return {"ramp", "Evenly spaced numbers.", solve_pieces, on_vectors, try_ramp};
}

template <> Definition<TimestepKernel> define() {
    return {"timestep", "A diffusion model's embedding of times.", solve_pieces, on_vectors,
            try_timestep};
}

template <> Definition<WeightedSumKernel> define() {
    return {"weighted-sum", "Mixes the streams of hyper-connections.", solve_pieces, on_vectors,
            try_weighted_sum};
}

template <> Definition<SinkhornKernel> define() {
    return {"sinkhorn", "The mixing matrix of hyper-connections.", solve_pieces, on_vectors,
            try_sinkhorn};
}

template <> Definition<OverlapAddKernel> define() {
    return {"overlap-add", "The second half of a transposed convolution.", solve_pieces, on_vectors,
            try_overlap_add};
}

template <> Definition<TopKMaskKernel> define() {
    return {"top-k-mask", "Masks all but the chosen keys.", solve_pieces, on_vectors,
            try_top_k_mask};
}

} // namespace hexloom
