// The NPU's kernels for a prompt's queries, keys and values; see batch/plans/rows.h.

#include <bit>
#include <cmath>
#include <numeric>

#include "host/kernels/hmx.h"
#include "host/kernels/row_programs.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

constexpr uint64_t head_vector = region_alignment / sizeof(float);
constexpr uint64_t head_task_bytes = 64 << 10;
/// A norm of halves reads its partial sums 16 vectors at a time.
constexpr uint64_t folded_bytes = uint64_t{16} * region_alignment;

/// The axis along which a program's tokens lie, if the kernel is for it. One row of each token pays
/// only if it is in halves.
std::optional<uint32_t> token_axis_of(const RowProgram& program, const Op& op) {
    const auto count = [&](StepOp step) {
        return std::ranges::count(program.steps, step, &Step::op);
    };
    const HalvesFactors factors = op.operands[program.source.tensor].factors;
    const RopeParams& rope = program.rope;
    const uint64_t turned = uint64_t{rope.pairs} * (rope.mode == RopeMode::Normal ? 2 : 1);
    if (count(StepOp::Softmax) > 0 || rope.pairs > max_head_pairs || program.shape[3] != 1 ||
        (program.shape[0] | rope.first | turned) % head_vector != 0) {
        return std::nullopt;
    }
    const uint64_t columns = factors ? op.operands[factors.columns].shape[0] : 0;
    if (program.shape[2] == 1 && columns == program.shape[0] &&
        count(StepOp::Hadamard) == program.steps.count) {
        return 1;
    }
    const bool has_heads = factors ? columns == uint64_t{program.shape[0]} * program.shape[1]
                                   : count(StepOp::Rope) > 0;
    return has_heads && program.shape[1] > 1 ? std::optional(2U) : std::nullopt;
}

Result<Solved<HeadsPlan>> solve_heads(const Op& op, const RowsOp& params, const Machine& machine) {
    const RowProgram& program = params.program;
    const View& source = op.operands[program.source.tensor];
    const std::optional<uint32_t> axis = token_axis_of(program, op);
    // It sums and rounds in an order of its own, so the workers have no say in whether it is taken.
    if (!axis || machine.keeps_to_one_kernel()) {
        return declined();
    }
    const auto has_dense_heads = [&](const View& view) {
        return view.shape[0] == program.shape[0] && view.dense_rows() && !view.tiled &&
               (*axis == 1 || (view.shape[1] == program.shape[1] &&
                               view.stride[1] == row_bytes(view.type, view.shape[0])));
    };
    const bool by_token = params.sink.index == no_operand ||
                          (params.sink.dimension == *axis &&
                           (*axis == 1 || op.operands[params.sink.index].shape[1] == 1));
    const uint32_t tokens = program.shape[*axis];
    const uint32_t floats = program.shape[0] * (*axis == 1 ? 1 : program.shape[1]);
    const uint64_t token_bytes = uint64_t{floats} * sizeof(float);
    const uint64_t least = source.factors ? 2 : 1;
    const uint64_t room =
        std::min(head_task_bytes, with_most_workers(machine).worker_scratch() / 3);
    if (tokens < machine.most_workers || source.shape[*axis] != tokens ||
        source.type != Type::F32 || program.source.index != no_operand || !by_token ||
        !has_dense_heads(source) || !has_dense_heads(op.operands[params.sink.tensor]) ||
        !has_halves_only_in(op, {program.source.tensor}) || least * token_bytes > room) {
        return declined();
    }
    // A power of two, so that a task's tokens are of one panel.
    const uint64_t per_task = std::bit_floor(std::clamp<uint64_t>(
        std::min<uint64_t>(room / token_bytes, ceil_div(tokens, 4 * machine.workers)), least,
        halves_panel_tokens));
    Solved<HeadsPlan> solution;
    ScratchLayout& scratch = solution.scratch;
    solution.plan = {
        .pieces = {.chunk = floats,
                   .count = tokens,
                   .per_task = static_cast<uint32_t>(per_task),
                   .scratch = {.value = scratch.take("tokens", 2 * per_task * token_bytes),
                               .operand =
                                   scratch.take("operand", align_up(token_bytes, folded_bytes))}},
        .token_axis = *axis,
        .flushes = machine.costs->gains_by_flushing(real(source.stored_bytes())) ? 1U : 0U,
        .factors = source.factors,
        .relative = scratch.take("factors", source.factors ? token_bytes : 0)};
    solution.phases = {solution.plan.pieces.tasks()};
    solution.counters = solution.plan.flushes != 0 ? uint32_t{HeadsCounters} : 0;
    solution.bytes_skipped = bytes_not_named(op, program, params.sink);
    solution.split = CoreSplit{};
    return solution;
}

void price_heads(const HeadsParams& params, Terms& terms) {
    const RowProgram& program = params.program;
    const double tokens = params.pieces.count;
    const double vectors = tokens * params.pieces.chunk / vector_floats;
    const char* layout = params.factors ? "halves" : "floats";
    terms.add(layout, "token", tokens, {150});
    terms.add(params.flushes != 0 ? "flushed" : "cached", layout, vectors,
              {.packets = 1, .direct_bytes = region_alignment / (params.factors ? 2.0 : 1.0)});
    const Type type = terms.op.operands[params.sink.tensor].type;
    const bool rotates = rotates_as_it_writes(program, type);
    terms.add("flush", params.flushes, {100});
    terms.add_steps(layout, {program.steps.begin(), program.steps.end() - (rotates ? 1 : 0)},
                    vectors);
    terms.add(layout, "step", tokens * program.steps.count, {50});
    if (program.rope.has_table == 0) {
        terms.add("angles", tokens * std::ceil(program.rope.pairs / vector_floats), {350});
    }
    if (rotates) {
        terms.add("rotated", vectors, {13});
    } else if (type == Type::F32) {
        terms.add("output", vectors, {.packets = 1, .direct_bytes = region_alignment});
    } else if (info(type).quantised()) {
        terms.add("quantise", vectors, {150});
    } else {
        terms.add("convert", vectors, {4});
    }
}

void try_heads(Trial& trial) {
    try_rope(trial, {64, 2, 8, 1});
    // Each of a token's values, of its angles and of their products is rounded to a half.
    constexpr double in_halves = 4 * 0x1p-10;
    const RowsOp& normed = try_rope(trial, {128, 3, 9, 1}, /*normed=*/true, in_halves);
    trial.keep_in_halves(normed.program.source.tensor, 9);
    auto& copy = trial.begin<RowsOp>("a copy of halves");
    const Known x = trial.random({96, 9, 1, 1});
    copy = {rows_of(x), {trial.result(x.shape, x.values, 1e-6)}};
    trial.keep_in_halves(x, 9);
}

WrittenBack flushed_source(const HeadsParams& params, uint32_t /*phase*/) {
    return params.flushes != 0 ? WrittenBack{.operands = {params.program.source.tensor}}
                               : WrittenBack{};
}

Result<Solved<NoPlan>> solve_angles(const Op& op, const AnglesOp& params,
                                    const Machine& /*machine*/) {
    return Solved<NoPlan>{
        {.phases = {ceil_div(op.operands[params.output].shape[1], angle_task_tokens)}}};
}

void price_angles(const Params<AnglesOp, NoPlan>& params, Terms& terms) {
    const double tokens = real(terms.op.operands[params.output].shape[1]);
    terms.add("angles", tokens * std::ceil(params.rope.pairs / vector_floats), {180});
}

void try_angles(Trial& trial) {
    constexpr uint64_t pairs = 40;
    constexpr uint64_t tokens = angle_task_tokens + 1;
    auto& angles = trial.begin<AnglesOp>("a table of angles");
    angles.rope = known_rope(pairs);
    angles.positions =
        trial.input(Type::I32, {tokens, 1, 1, 1}, [](const Shape& at) { return real(at[0]); });
    angles.output = trial.result({angles_of_a_pair * pairs, tokens, 1, 1}, [&](const Shape& at) {
        const double angle = real(at[1]) * std::pow(angles.rope.angle_ratio, at[0] / 2 % pairs);
        return at[0] < 2 * pairs ? std::cos(angle) : std::sin(at[0] % 2 == 0 ? -angle : angle);
    });
}

} // namespace

template <> Definition<RowsHeadsKernel> define() {
    return {.name = "rows-heads",
            .purpose = "A prompt's rope and cache writes, all heads of a token at a time.",
            .solve = solve_heads,
            .price = price_heads,
            .known_answer = try_heads,
            .written_back = flushed_source,
            .takes_halves = true};
}

template <> Definition<AnglesKernel> define() {
    return {"rope-angles", "The angles of a prompt's tokens, once for all layers.", solve_angles,
            price_angles, try_angles};
}

} // namespace hexloom
