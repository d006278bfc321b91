// The solver of the wide GEMM; batch/plans/hmx_wide.h describes what it lays out.

#include "batch/plans/hmx_wide.h"

#include <algorithm>
#include <cmath>

#include "batch/plans/kernels.h"
#include "host/kernels/matmul/matmul.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

/// With fewer tokens the unit waits for the unpacking, and with fewer columns for the results to
/// leave. Halves then take no longer, and round less.
constexpr uint64_t least_wide_tokens = 64;
constexpr uint64_t least_wide_columns = 512;
/// A command numbers its phases in a byte.
constexpr uint64_t most_wide_rounds = 126;
constexpr uint64_t most_wide_chunks = 16;
/// A block of outputs is once or twice as large.
constexpr uint64_t least_slot_bytes = 16 << 10;

// Assumed, and enough to compare tilings.
constexpr double wide_tile_packets = 36;
constexpr double wide_output_packets = 4; ///< for a vector
constexpr double wide_block_packets = 150;

/// As `has_even_rows` on the device.
bool is_evenly_spaced(const View& view) {
    return view.type == Type::F32 && view.dense_rows() &&
           (view.shape[2] == 1 || view.stride[2] == view.stride[1] * view.shape[1]) &&
           (view.shape[3] == 1 || view.stride[3] == view.stride[1] * view.shape[1] * view.shape[2]);
}

class WideSolver : MatMulShape {
public:
    WideSolver(const MatMulShape& shape, const Machine& machine)
        : MatMulShape(shape), machine_(machine), workers_(machine.workers / machine.cores) {}

    [[nodiscard]] bool accepts() const {
        const uint64_t rows = params.paired ? tile_rows : 2 * tile_rows;
        const auto takes = [&](const View& view) {
            return view.tiled && view.shape[1] % rows == 0 && fills_digits(view.type);
        };
        const auto writes_floats = [&](const MatMulPart& part) {
            return part.output == no_operand || is_evenly_spaced(op.operands[part.output]);
        };
        return machine_.hmx_halves && machine_.matmul >= Ceiling::Matrix && !routed &&
               matrices == 1 && !params.float_activations && !params.exact_sums &&
               pairs >= least_wide_tokens && weight.shape[0] >= least_wide_columns &&
               weight.shape[0] % (2 * matrix_side) == 0 && every_weight(takes) &&
               std::ranges::all_of(parts, writes_floats) && takes_its_halves();
    }

    /// The number of chunks that is fastest, or 0 if none fits.
    [[nodiscard]] uint64_t best_chunks() const {
        uint64_t best = 0;
        double least = 0;
        for (uint64_t chunks = 1; chunks <= (may_split_columns() ? most_wide_chunks : 1);
             ++chunks) {
            const Result<Solved<WideGemmPlan>> next = in_chunks(chunks);
            if (next && (best == 0 || cycles(*next) < least)) {
                best = chunks;
                least = cycles(*next);
            } else if (best != 0) {
                break;
            }
        }
        return best;
    }

    [[nodiscard]] Result<Solved<WideGemmPlan>> in_chunks(uint64_t chunks) const {
        Result<Solved<WideGemmPlan>> best = declined();
        const uint64_t rows = ceil_div(pairs, wide_panel_tokens);
        for (uint64_t most = std::min<uint64_t>(rows, max_wide_rows); most > 0; most /= 2) {
            bool gains = false;
            for (const uint64_t slot : {least_slot_bytes, 2 * least_slot_bytes}) {
                Result<Solved<WideGemmPlan>> next =
                    tiled(chunks, ceil_div(rows, ceil_div(rows, most)), slot);
                if (next && (!best || cycles(*next) < cycles(*best))) {
                    best = std::move(next);
                    gains = true;
                }
            }
            if (best && !gains) {
                break;
            }
        }
        return best;
    }

private:
    [[nodiscard]] const View& source() const {
        return op.operands[params.activations.source.tensor];
    }
    [[nodiscard]] HalvesFactors factors_of(const MatMulPart& part) const {
        return part.output != no_operand ? op.operands[part.output].factors : HalvesFactors{};
    }

    /// Scaled halves are the products' own operands, with no step between but SwiGLU.
    [[nodiscard]] bool takes_its_halves() const {
        const RowProgram& program = params.activations;
        const auto may_write = [&](const MatMulPart& part) {
            return !factors_of(part) ||
                   (params.paired ? only_gates(params) : part.epilogue.count == 0);
        };
        const bool may_read =
            !source().factors ||
            (program.steps.count == 0 && program.source.index == no_operand &&
             is_evenly_spaced(source()) && std::ranges::equal(program.shape, source().shape) &&
             op.operands[source().factors.columns].shape[0] == source().shape[0]);
        const MatMulPart* all = params.parts;
        return may_read && std::ranges::all_of(parts, may_write) &&
               has_halves_only_in(op, {program.source.tensor, all[0].output, all[1].output,
                                       all[2].output, all[3].output});
    }

    [[nodiscard]] bool starts_by_adding() const {
        const Step& step = parts[0].epilogue.at[0];
        return parts.size() == 1 && parts[0].epilogue.count > 0 && step.op == StepOp::Add &&
               op.operands[step.operand].shape == op.operands[parts[0].output].shape &&
               is_evenly_spaced(op.operands[step.operand]);
    }

    /// The output then holds partial sums, so the last steps must not read what lay there before.
    [[nodiscard]] bool may_split_columns() const {
        const auto may_be_output = [&](const Step& step) {
            return step.operand != no_operand && op.operands[step.operand].rows() > 1;
        };
        return parts.size() == 1 && !factors_of(parts[0]) &&
               std::ranges::none_of(params.activations.steps, needs_whole_row, &Step::op) &&
               std::ranges::none_of(
                   std::span(parts[0].epilogue).subspan(starts_by_adding() ? 1 : 0), may_be_output);
    }

    [[nodiscard]] double cycles(const Solved<WideGemmPlan>& solution) const {
        const WideGemmPlan& plan = solution.plan;
        const Costs& costs = *machine_.costs;
        const double tasks = real(plan.column_tasks * solution.split->rounds);
        const double tiles = real(weight.shape[0]) / matrix_side / plan.chunks;
        const double unpacking = 2 * tiles * wide_tile_packets;
        const double outputs = 2 * plan.round_rows * wide_panel_tokens;
        const double blocks = ceil_div(plan.round_rows * wide_panel_tokens, plan.token_block);
        const double vector =
            unpacking + outputs * wide_output_packets + blocks * wide_block_packets;
        const double matrix = 8.0 * plan.round_rows * tiles * costs.wide_product_cycles;
        const double memory =
            costs.cycles_to_move(plan.stream.bytes * tiles / plan.chunk_tiles() +
                                     outputs * region_alignment * (2 - 1.0 / plan.chunks),
                                 costs.dma_rate);
        const double in_turn = vector * costs.thread_cycles + matrix + memory;
        const double issue = vector * costs.core_cycles;
        // The nearer the three come to each other, the more often one waits for another.
        return tasks * std::max(std::hypot(issue, matrix, memory), in_turn / plan.crew) +
               in_turn * real(solution.split->rounds);
    }

    void take_regions(Solved<WideGemmPlan>& solution, uint64_t slot_bytes) const {
        WideGemmPlan& plan = solution.plan;
        uint64_t strip = 0;
        uint64_t steps = 0;
        for (const MatMulPart& part : parts) {
            const Type type = weight_of(part).type;
            strip = std::max<uint64_t>(strip, plan.chunk_columns / info(type).block *
                                                  align_up(tile_bytes(type), region_alignment));
            steps = std::max(steps, plan.steps_bytes(type));
        }
        const uint64_t panel_sums = uint64_t{wide_panel_tokens} * plan.task_columns * sizeof(float);
        plan.token_block = static_cast<uint32_t>(slot_bytes / panel_sums * wide_panel_tokens);
        // The program runs while no weights do, and so both regions start the scratch.
        ScratchLayout program;
        plan.pieces = plan_program(op, machine_, plan.chunk_columns, params.activations, program);
        plan.stream = solution.scratch.take(
            "stream", std::max(2 * strip, align_up(program.bytes(), 2 * region_alignment)));
        plan.steps = solution.scratch.take("steps", steps);
        plan.sums = solution.scratch.take("sums", wide_output_slots * slot_bytes);
        plan.partner = solution.scratch.take("partner", params.paired ? panel_sums : 0);
        plan.spare = solution.scratch.take("operands", panel_sums);
    }

    /// Finds the largest crew that leaves room for the pieces.
    [[nodiscard]] bool place_pieces(Solved<WideGemmPlan>& solution) const {
        WideGemmPlan& plan = solution.plan;
        constexpr uint64_t piece = uint64_t{wide_piece_tiles} * matrix_tile_bytes;
        const uint32_t pieces = plan.round_pieces();
        // One tile is lost to the alignment.
        const uint64_t room =
            std::max<uint64_t>(machine_.worker_scratch(), matrix_tile_bytes) - matrix_tile_bytes;
        const uint64_t own =
            solution.scratch.bytes() + uint64_t{plan.pieces_at()} * matrix_tile_bytes;
        for (plan.crew = workers_; own <= room && plan.crew > 0; --plan.crew) {
            const uint32_t others = workers_ - plan.crew;
            plan.other_slots =
                others == 0 ? 0 : static_cast<uint32_t>(std::min<uint64_t>(room / piece, pieces));
            plan.panel_slots =
                ceil_div(pieces - std::min(pieces, others * plan.other_slots), plan.crew);
            if (own + plan.panel_slots * piece <= room) {
                plan.tiles = solution.scratch.take_tiles(plan.pieces_at() +
                                                         plan.panel_slots * wide_piece_tiles);
                const uint64_t most = plan.other_slots * piece + matrix_tile_bytes;
                solution.scratch.take("panels of the others",
                                      most - std::min(most, solution.scratch.bytes()));
                return true;
            }
        }
        return false;
    }

    [[nodiscard]] Result<Solved<WideGemmPlan>> tiled(uint64_t chunks, uint64_t round_rows,
                                                     uint64_t slot_bytes) const {
        const uint64_t columns = weight.shape[0];
        const uint64_t chunk =
            std::min(columns, align_up(ceil_div(columns, chunks), wide_piece_columns));
        const uint64_t passes = ceil_div(pairs, round_rows * wide_panel_tokens);
        if (chunk > max_wide_chunk || ceil_div(columns, chunk) != chunks ||
            chunks * passes > most_wide_rounds) {
            return declined();
        }
        Solved<WideGemmPlan> solution;
        WideGemmPlan& plan = solution.plan;
        plan.format = TileFormat::Halves;
        plan.chunk_columns = static_cast<uint32_t>(chunk);
        plan.chunks = static_cast<uint32_t>(chunks);
        plan.strips = 1;
        plan.round_rows = static_cast<uint32_t>(round_rows);
        plan.groups = 1;
        plan.group_tokens = static_cast<uint32_t>(pairs);
        plan.folded_steps = starts_by_adding() ? 1 : 0;
        cut_columns(params.paired ? 1 : 2, plan);
        take_regions(solution, slot_bytes);
        if (!place_pieces(solution)) {
            return declined();
        }
        plan.source_factors = source().factors;
        std::ranges::transform(parts, plan.output_factors,
                               [&](const MatMulPart& part) { return factors_of(part); });
        const uint64_t added = plan.folded_steps != 0 || chunks > 1 ? weight.shape[1] : 0;
        const uint64_t floats = (source().factors ? chunk / 2 : chunk) + added;
        plan.flushes = machine_.costs->gains_by_flushing(
                           real(round_rows * wide_panel_tokens * floats * sizeof(float)))
                           ? 1
                           : 0;

        solution.shares_scratch = true;
        finish(plan, solution);
        solution.task.tokens = plan.round_rows * wide_panel_tokens;
        solution.split->rounds = chunks * passes;
        solution.counters = solution.split->rounds * WideCounters;
        for (uint64_t round = 0; round < solution.split->rounds; ++round) {
            solution.phases.insert(
                solution.phases.end(),
                {round_rows * (wide_panel_tokens / wide_pack_tokens), plan.column_tasks});
        }
        for (const MatMulPart& part : parts) {
            solution.bytes_moved += weight_of(part).bytes() * (passes - 1);
        }
        solution.bytes_moved += 2 * (chunks - 1) * op.operands[parts[0].output].bytes();
        return solution;
    }

    const Machine& machine_;
    uint32_t workers_; ///< of a core
};

Result<Solved<WideGemmPlan>> solve_wide(const Op& op, const MatMulOp& params,
                                        const Machine& machine) {
    const MatMulShape in(op, params);
    if (!WideSolver(in, machine).accepts()) {
        return declined();
    }
    // Chunks are scaled and rounded one by one, so the workers have no say in their size.
    const Machine tightest = with_most_workers(machine);
    const uint64_t chunks = WideSolver(in, tightest).best_chunks();
    return chunks == 0 ? declined() : WideSolver(in, machine).in_chunks(chunks);
}

void price_wide(const WideGemmParams& params, Terms& terms) {
    const MatMulShape in(terms.op, params);
    const double tokens = real(in.pairs);
    const double rows = std::ceil(tokens / wide_panel_tokens);
    const double passes = std::ceil(rows / params.round_rows);
    const double depth = params.activations.shape[0] / vector_floats;
    const char* source = params.flushes != 0 ? "flushed" : "cached";
    terms.serial = true;
    if (params.source_factors) {
        terms.add(source, "halves", tokens * depth,
                  {.packets = 2.5, .direct_bytes = region_alignment / 2.0});
    } else {
        terms.add(source, "activation", tokens * depth,
                  {.packets = 4, .direct_bytes = region_alignment});
    }
    terms.add_steps("prologue", params.activations.steps, tokens * depth);
    terms.add("flush", params.flushes * passes * params.chunks, {100});
    terms.serial = false;
    terms.add("task", passes * params.chunks * params.column_tasks, {1000});
    for (const MatMulPart& part : in.parts) {
        const View& weight = in.weight_of(part);
        const double strips = real(weight.shape[1]) / vector_floats;
        const double outputs = part.output != no_operand ? strips * tokens : 0;
        terms.add(info(weight.type).name, "tile", strips * depth * passes,
                  {.packets = wide_tile_packets,
                   .direct_bytes =
                       real(tile_bytes(weight.type)) / info(weight.type).block * vector_floats});
        terms.add("product", strips * depth * rows, {.wide_products = 4});
        if (part.output != no_operand && terms.op.operands[part.output].factors) {
            terms.add("output-halves", outputs,
                      {.packets = 1, .direct_bytes = region_alignment / 2.0});
        } else {
            terms.add("output", outputs * params.chunks,
                      {.packets = wide_output_packets, .direct_bytes = region_alignment});
        }
        terms.add(source, "addend", outputs * (params.chunks - 1 + params.folded_steps),
                  {.packets = 1, .direct_bytes = region_alignment});
        if (only_gates(params)) {
            terms.add("gate", outputs, {5});
        } else {
            terms.add_steps("epilogue", std::span(part.epilogue).subspan(params.folded_steps),
                            strips * tokens);
        }
    }
    terms.workers = params.crew;
    terms.serial_in_hand = 1.0 / params.round_rows / 4;
    terms.drains_in_turn = true;
}

void try_wide(Trial& trial) {
    constexpr uint64_t tokens = least_wide_tokens + 1;
    for (const Type type : {Type::Q4_K, Type::Q6_K}) {
        try_matmul(trial, type, uint64_t{2} * tile_rows, tokens, int8_tolerance);
    }
    try_matmul(trial, Type::Q4_0, tile_rows, tokens, int8_tolerance, Form::Gated);
    for (const Form form : {Form::Plain, Form::Gated}) {
        const MatMulOp& matmul =
            try_matmul(trial, Type::Q4_0, uint64_t{2} * tile_rows, tokens, int8_tolerance, form);
        trial.keep_in_halves(matmul.parts[0].output, tokens);
        if (form == Form::Plain) {
            trial.keep_in_halves(matmul.activations.source.tensor, tokens);
        }
    }
}

WrittenBack flushed_operands(const WideGemmParams& params, uint32_t /*phase*/) {
    const MatMulPart& part = params.parts[0];
    const Operand addend = params.folded_steps != 0 ? part.epilogue.at[0].operand : part.output;
    const std::vector operands{params.activations.source.tensor, part.output, addend};
    return params.flushes != 0 ? WrittenBack{.operands = operands} : WrittenBack{};
}

} // namespace

template <> Definition<MatmulHmxWideKernel> define() {
    return {"matmul-hmx-wide",
            "A long prompt in integers, each number as two bytes.",
            solve_wide,
            price_wide,
            try_wide,
            flushed_operands,
            /*needs_no_option=*/true,
            /*takes_halves=*/true};
}

} // namespace hexloom
