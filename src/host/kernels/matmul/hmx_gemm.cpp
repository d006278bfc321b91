// The solver of a matmul on the matrix unit; batch/plans/hmx_gemm.h describes what it lays out.

#include "batch/plans/hmx_gemm.h"
#include "batch/plans/kernels.h"
#include "host/kernels/matmul/matmul.h"

namespace hexloom {
namespace {

/// A command numbers its phases in a byte.
constexpr uint64_t most_gemm_rounds = 126;

// For comparing tilings, in cycles of one worker.
constexpr double unpack_tile_cycles = 70;
constexpr double product_run_cycles = 2000; ///< taking the unit, and starting DMA and an epilogue

/// Activations are packed in whole spans, so that a chunk has whole blocks of any type.
constexpr uint64_t least_chunk = span_columns;
/// Tasks for each worker, so that they can even out their speeds.
constexpr uint64_t tasks_for_each_worker = 4;

bool accepts(TileFormat format, const MatMulShape& in, const Machine& machine) {
    const auto has_halves = [](const View& view) {
        return keeps_digits(view) && view.type != Type::F8_E4M3;
    };
    if (machine.matmul < Ceiling::Matrix || in.params.mixes || in.pairs < 2 * in.matrices) {
        return false;
    }
    if (format == TileFormat::SplitHalves) { // whose 22 bits serve any precision flag
        return in.every_weight([](const View& view) { return view.type == Type::F32; });
    }
    if (in.params.float_activations || !in.every_weight(has_halves)) {
        return false;
    }
    const bool has_integers = !in.expands() && in.every_weight([](const View& view) {
        return info(view.type).quantised();
    });
    switch (format) {
    // One scale for a whole chunk of a token loses too much wherever activations have outliers, and
    // nothing in a graph says where they have none.
    case TileFormat::Bytes: return has_integers && machine.matmul == Ceiling::Integers;
    case TileFormat::SplitIntegers:
        return has_integers && !in.params.exact_sums &&
               replaces(code_of<MatmulHmxInt16Kernel>, code_of<MatmulHmxKernel>, machine);
    default: return in.params.exact_sums == (format == TileFormat::ExactHalves);
    }
}

/// Whether experts' results are first multiplied by one float each.
bool starts_with_routing_weights(const Op& op, const MatMulOp& params) {
    const MatMulPart& part = params.parts[0];
    const Step& step = part.epilogue.at[0];
    if (params.experts == no_operand || params.part_count != 1 || part.epilogue.count == 0 ||
        step.op != StepOp::Mul) {
        return false;
    }
    const View& weights = op.operands[step.operand];
    const Shape& output = op.operands[part.output].shape;
    return weights.type == Type::F32 &&
           weights.shape == Shape{1, output[1], output[2], output[3]} && weights.contiguous();
}

class GemmSolver : MatMulShape {
public:
    GemmSolver(const MatMulShape& shape, const Machine& machine, TileFormat format,
               uint64_t most_columns)
        : MatMulShape(shape), machine_(machine), workers_(machine.workers / machine.cores) {
        const uint64_t columns = weight.shape[0];
        const uint64_t even =
            align_up(ceil_div(columns, ceil_div(columns, most_columns)), least_chunk);
        plan_ = {.format = format,
                 .chunk_columns = static_cast<uint32_t>(std::min(columns, even)),
                 .chunks = static_cast<uint32_t>(ceil_div(columns, even)),
                 .folded_steps = starts_with_routing_weights(op, params) ? 1U : 0U};
        // Each expert may leave a row of panels nearly empty, and so may the skipped slots.
        const uint64_t side = plan_.panel_tokens();
        rows_ = routed ? (pairs + (matrices + 1) * (side - 1)) / side
                       : matrices * ceil_div(pairs / matrices, side);
        // An expert's tokens vary about their mean.
        group_rows_ = ceil_div(std::min(pairs, pairs / matrices * (routed ? 2 : 1)), side);
    }

    /// The tiling that needs the least scratch.
    [[nodiscard]] bool smallest_fits() const { return static_cast<bool>(tiled(1, 1)); }

    [[nodiscard]] Result<Solved<GemmPlan>> best() const {
        Result<Solved<GemmPlan>> best = declined();
        const uint64_t most =
            std::min<uint64_t>(group_rows_, max_gemm_block_tokens / plan_.panel_tokens());
        for (uint32_t strips = 1; strips <= max_gemm_strips; strips *= 2) {
            for (uint64_t rows = most;; rows = ceil_div(rows, 2)) {
                Result<Solved<GemmPlan>> next = tiled(strips, rows);
                if (next && (!best || cycles(*next) < cycles(*best))) {
                    best = std::move(next);
                }
                if (rows == 1) {
                    break;
                }
            }
        }
        return best;
    }

private:
    /// How often each weight is unpacked, summed over the groups.
    [[nodiscard]] uint64_t blocks(const GemmPlan& plan) const {
        const uint64_t rounds = ceil_div(rows_, plan.round_rows);
        return matrices == 1 ? rounds * ceil_div(plan.round_rows, plan.block_rows)
                             : matrices * ceil_div(group_rows_, plan.block_rows) + rounds - 1;
    }

    /// What depends on the tiling: unpacking, runs of products, and the unit's idle time while the
    /// first strips of a round are unpacked and the last are drained.
    [[nodiscard]] double cycles(const Solved<GemmPlan>& solution) const {
        const GemmPlan& plan = solution.plan;
        const double run =
            unpack_tile_cycles * plan.strips * plan.chunk_tiles() + product_run_cycles;
        const uint64_t turns = ceil_div(solution.phases.back(), machine_.workers);
        const uint64_t runs =
            turns * ceil_div(blocks(plan), plan.shares) * plan.chunks * (params.paired ? 2 : 1);
        return run * static_cast<double>(runs + solution.split->rounds);
    }

    void take_weight_regions(Solved<GemmPlan>& solution) const {
        uint64_t piece = uint64_t{plan_.chunk_columns} * sizeof(float) * gemm_pack_slots / 2;
        uint64_t retiled = 0;
        uint64_t steps = 0;
        for (const MatMulPart& part : parts) {
            const View& own = weight_of(part);
            const bool plain = !own.tiled || own.shape[1] % tile_rows != 0;
            const uint64_t row = row_bytes(own.type, uint64_t{plan_.chunk_columns});
            piece = std::max(piece, plain ? tile_rows * align_up(row, region_alignment) : 0);
            if (own.type == Type::F32) {
                retiled = uint64_t{plan_.strip_tiles()} * matrix_tile_bytes;
            } else if (info(own.type).quantised()) {
                const uint64_t tiles = uint64_t{plan_.chunk_columns / info(own.type).block} *
                                       align_up(tile_bytes(own.type), region_alignment);
                piece = std::max(piece, tiles);
                retiled = std::max(retiled, plain ? tiles : 0);
                steps = std::max(steps, plan_.steps_bytes(own.type));
            }
        }
        piece = align_up(piece, gemm_pack_slots * region_alignment);
        solution.plan.stream = solution.scratch.take("stream", 2 * piece);
        solution.plan.retiled = solution.scratch.take("retiled", retiled);
        solution.plan.steps = solution.scratch.take("steps", steps);
    }

    void take_sum_regions(Solved<GemmPlan>& solution) const {
        GemmPlan& plan = solution.plan;
        const uint64_t bytes = uint64_t{plan.token_block} * plan.task_columns * sizeof(float);
        const bool operands = std::ranges::any_of(parts, [](const MatMulPart& part) {
            return std::ranges::any_of(
                part.epilogue, [](const Step& step) { return step.operand < partner_operand; });
        });
        plan.tokens = solution.scratch.take("tokens", uint64_t{plan.token_block} * 4);
        plan.sums = solution.scratch.take("sums", bytes);
        plan.partner = solution.scratch.take("partner", params.paired ? bytes : 0);
        plan.spare = solution.scratch.take("operands", operands ? bytes : 0);
    }

    [[nodiscard]] Result<Solved<GemmPlan>> tiled(uint32_t strips, uint64_t block_rows) const {
        Solved<GemmPlan> solution;
        GemmPlan& plan = solution.plan = plan_;
        plan.strips = strips;
        plan.block_rows = static_cast<uint32_t>(block_rows);
        plan.groups = static_cast<uint32_t>(matrices);
        plan.group_tokens = static_cast<uint32_t>(pairs / matrices);
        plan.token_block = plan.block_rows * plan.panel_tokens();
        cut_columns(strips, plan);
        plan.pieces = plan_program(op, machine_, align_up(plan.chunk_columns, span_columns),
                                   params.activations, solution.scratch);
        take_weight_regions(solution);
        take_sum_regions(solution);

        // The panels get what is left. One tile is lost to the alignment.
        const uint64_t own_tiles = plan.panels_at();
        const uint64_t used = solution.scratch.bytes() + (own_tiles + 1) * matrix_tile_bytes;
        const uint64_t slots =
            (machine_.worker_scratch() - std::min(used, machine_.worker_scratch())) /
            matrix_tile_bytes / plan.panel_tiles();
        const uint64_t room = std::min<uint64_t>(slots * workers_, max_gemm_panels) / plan.chunks;
        if (room < block_rows || ceil_div(rows_, room) > most_gemm_rounds) {
            return declined();
        }
        const uint64_t rounds = ceil_div(rows_, room);
        plan.round_rows = static_cast<uint32_t>(ceil_div(rows_, rounds));
        plan.panel_slots = ceil_div(plan.round_rows * plan.chunks, workers_);
        plan.tiles = solution.scratch.take_tiles(own_tiles +
                                                 uint64_t{plan.panel_slots} * plan.panel_tiles());
        plan.shares = static_cast<uint32_t>(
            std::min(ceil_div(tasks_for_each_worker * machine_.workers, plan.column_tasks),
                     ceil_div(blocks(plan), rounds)));
        count_work(solution, rounds);
        return solution;
    }

    void count_work(Solved<GemmPlan>& solution, uint64_t rounds) const {
        const GemmPlan& plan = solution.plan;
        solution.shares_scratch = true;
        finish(plan, solution);
        solution.split->rounds = rounds;
        if (routed) {
            solution.workspace_bytes = routing_words(matrices + 1, pairs) * sizeof(uint32_t);
            solution.phases.push_back(1);
        }
        for (uint64_t round = 0; round < rounds; ++round) {
            solution.phases.push_back(plan.round_rows * plan.panel_tokens() / gemm_pack_tokens);
            solution.phases.push_back(uint64_t{plan.shares} * solution.plan.column_tasks);
        }
        for (const MatMulPart& part : parts) {
            solution.bytes_moved += weight_of(part).bytes() / matrices * (blocks(plan) - matrices);
        }
    }

    const Machine& machine_;
    uint32_t workers_; ///< of a core
    GemmPlan plan_;
    uint64_t rows_ = 0;       ///< of panels, at most
    uint64_t group_rows_ = 0; ///< that a block should hold
};

template <TileFormat Format>
Result<Solved<GemmPlan>> solve_gemm(const Op& op, const MatMulOp& params, const Machine& machine) {
    const MatMulShape in(op, params);
    // Chunks are scaled and rounded one by one, so the workers have no say in their size.
    const Machine tightest = with_most_workers(machine);
    for (uint64_t columns = max_gemm_chunk; accepts(Format, in, machine) && columns >= least_chunk;
         columns /= 2) {
        if (GemmSolver(in, tightest, Format, columns).smallest_fits()) {
            return GemmSolver(in, machine, Format, columns).best();
        }
    }
    return declined();
}

void price_gemm(const GemmParams& params, Terms& terms) {
    price_matmul(params, params,
                 {.prepared_rows = real(MatMulShape(terms.op, params).pairs),
                  .tile_packets = 50,
                  .side = params.panel_tokens(),
                  .chunks = params.chunks,
                  .folded_steps = params.folded_steps},
                 terms);
    terms.runs = params.chunks * (params.paired ? 2 : 1);
    terms.serial_in_hand =
        std::min(1.0, terms.workers * gemm_pack_slots /
                          real(params.round_rows * params.panel_tokens() * params.chunks));
    terms.drains_in_turn = true;
}

template <TileFormat Format> void try_gemm(Trial& trial) {
    constexpr double tolerance = Format == TileFormat::Bytes ? int8_tolerance : hmx_tolerance;
    constexpr uint64_t tokens = left_rows(Format) + 4;
    if (Format == TileFormat::ExactHalves) {
        try_matmul(trial, Type::Q4_0, tile_rows, tokens, tolerance / 2).exact_sums = true;
        return;
    }
    if (Format == TileFormat::SplitHalves) {
        try_matmul(trial, Type::F32, tile_rows, 4, 1e-5);
        return;
    }
    try_quantised(trial, tokens, tolerance);
    try_matmul(trial, Type::Q4_0, 72, 8, tolerance, Form::Routed);
    if (Format == TileFormat::Halves) {
        try_matmul(trial, Type::F16, tile_rows, 4, tolerance);
    }
}

} // namespace

template <> Definition<MatmulHmxKernel> define() {
    return {"matmul-hmx", "Many tokens on HMX, in F16.", solve_gemm<TileFormat::Halves>, price_gemm,
            try_gemm<TileFormat::Halves>};
}

template <> Definition<MatmulHmxExactKernel> define() {
    return {"matmul-hmx-exact", "The same with sums of 22 bits, if the op asks.",
            solve_gemm<TileFormat::ExactHalves>, price_gemm, try_gemm<TileFormat::ExactHalves>};
}

template <> Definition<MatmulHmxF32Kernel> define() {
    return {"matmul-hmx-f32", "F32 weights on HMX, each value as two halves.",
            solve_gemm<TileFormat::SplitHalves>, price_gemm, try_gemm<TileFormat::SplitHalves>};
}

template <> Definition<MatmulHmxInt8Kernel> define() {
    return {"matmul-hmx-int8", "Many tokens on HMX, in int8.", solve_gemm<TileFormat::Bytes>,
            price_gemm, try_gemm<TileFormat::Bytes>};
}

template <> Definition<MatmulHmxInt16Kernel> define() {
    return {"matmul-hmx-int16", "Many tokens in pairs of bytes, for an HMX that has no F16.",
            solve_gemm<TileFormat::SplitIntegers>, price_gemm, try_gemm<TileFormat::SplitIntegers>};
}

} // namespace hexloom
