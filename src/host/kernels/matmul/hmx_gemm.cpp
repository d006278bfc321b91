// The solver of a matmul on the matrix unit; batch/plans/hmx_gemm.h describes what it lays out.

#include <algorithm>
#include <span>

#include "batch/weight_tiles.h"
#include "host/kernels/hmx.h"
#include "host/kernels/rows.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

/// A command numbers its phases in a byte.
constexpr uint64_t most_gemm_rounds = 126;

// For comparing tilings, in cycles of one worker.
constexpr double unpack_tile_cycles = 70;
constexpr double product_run_cycles = 2000; ///< taking the unit, and starting DMA and an epilogue

/// The tokens from which the matrix unit is faster than a GEMV. Without costs, a whole tile of
/// them.
uint64_t least_gemm_tokens(const View& weight, const Machine& machine) {
    if (machine.costs == nullptr) {
        return matrix_side;
    }
    // Packets for a tile of F16 or of Q4_0, as counted by scripts/bench --npu.
    const double gemv_token_packets = is_float(weight.type) ? 71 : 10.6;
    const double gemm_packets = is_float(weight.type) ? 168 : 43; // for up to 32 tokens
    const Costs& costs = *machine.costs;
    const auto tiles = static_cast<double>(weight.elements()) / (matrix_side * matrix_side);
    // Its workers sleep twice, for the packing and for the unit, and then start their DMA.
    const double latency =
        (2000 * costs.wake_microseconds + costs.dma_start_nanoseconds) * costs.gigahertz;
    const double gemm = costs.cycles_to_issue(gemm_packets, costs.vector_units) +
                        costs.half_product_cycles + latency / tiles;
    const double token = costs.cycles_to_issue(gemv_token_packets, costs.vector_units);
    return static_cast<uint64_t>(std::min<double>(gemm / token + 1, matrix_side));
}

TileFormat gemm_format(const Op& op, const MatMulOp& params, const Machine& machine) {
    // One scale for a whole chunk of a token loses too much wherever activations have outliers, and
    // nothing in a graph says where they have none.
    const bool wanted = machine.matmul == Ceiling::Integers;
    const bool expanded =
        std::ranges::any_of(std::span(params.parts, params.part_count), [&](const auto& part) {
            return is_expanded(op.operands[part.weight].type);
        });
    if (wanted && !expanded && machine.matrix_unit_for(Type::I8) != nullptr &&
        info(op.operands[params.parts[0].weight].type).quantised()) {
        return TileFormat::Bytes;
    }
    return params.exact_sums ? TileFormat::ExactHalves : TileFormat::Halves;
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

class GemmSolver {
public:
    GemmSolver(const Op& op, const MatMulOp& params, const Machine& machine, uint64_t most_columns)
        : op_(op), params_(params), machine_(machine), parts_(params.parts, params.part_count),
          weight_(op.operands[parts_[0].weight]), workers_(machine.workers / machine.cores),
          tokens_(op.operands[parts_[0].output].rows()),
          groups_(weight_.shape[2] * weight_.shape[3]), routed_(params.experts != no_operand) {
        const uint64_t columns = weight_.shape[0];
        const uint64_t even = align_up(ceil_div(columns, ceil_div(columns, most_columns)), 256);
        plan_ = {.format = gemm_format(op, params, machine),
                 .chunk_columns = static_cast<uint32_t>(std::min(columns, even)),
                 .chunks = static_cast<uint32_t>(ceil_div(columns, even)),
                 .folded_steps = starts_with_routing_weights(op, params) ? 1U : 0U};
        // Each expert may leave a row of panels nearly empty, and so may the skipped slots.
        const uint64_t side = plan_.panel_tokens();
        rows_ = routed_ ? (tokens_ + (groups_ + 1) * (side - 1)) / side
                        : groups_ * ceil_div(tokens_ / groups_, side);
        // An expert's tokens vary about their mean.
        group_rows_ = ceil_div(std::min(tokens_, tokens_ / groups_ * (routed_ ? 2 : 1)), side);
    }

    /// The tiling that needs the least scratch.
    [[nodiscard]] bool smallest_fits() const { return tiled(1, 1).has_value(); }

    [[nodiscard]] std::optional<Solved<MatMulTiling>> best() const {
        std::optional<Solved<MatMulTiling>> best;
        const uint64_t most =
            std::min<uint64_t>(group_rows_, max_gemm_block_tokens / plan_.panel_tokens());
        for (uint32_t strips = 1; strips <= max_gemm_strips; strips *= 2) {
            for (uint64_t rows = most;; rows = ceil_div(rows, 2)) {
                std::optional<Solved<MatMulTiling>> next = tiled(strips, rows);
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
        return groups_ == 1 ? rounds * ceil_div(plan.round_rows, plan.block_rows)
                            : groups_ * ceil_div(group_rows_, plan.block_rows) + rounds - 1;
    }

    /// What depends on the tiling: unpacking, runs of products, and the unit's idle time while the
    /// first strips of a round are unpacked and the last are drained.
    [[nodiscard]] double cycles(const Solved<MatMulTiling>& solution) const {
        const GemmPlan& plan = solution.tiling.gemm;
        const double run =
            unpack_tile_cycles * plan.strips * plan.chunk_tiles() + product_run_cycles;
        const uint64_t turns = ceil_div(solution.phases.back(), machine_.workers);
        const uint64_t runs =
            turns * ceil_div(blocks(plan), plan.shares) * plan.chunks * (params_.paired ? 2 : 1);
        return run * static_cast<double>(runs + solution.split->rounds);
    }

    void take_weight_regions(Solved<MatMulTiling>& solution) const {
        uint64_t piece = uint64_t{plan_.chunk_columns} * sizeof(float) * gemm_pack_slots / 2;
        uint64_t retiled = 0;
        uint64_t steps = 0;
        for (const MatMulPart& part : parts_) {
            const View& weight = op_.operands[part.weight];
            const bool plain = !weight.tiled || weight.shape[1] % tile_rows != 0;
            const uint64_t row = row_bytes(weight.type, uint64_t{plan_.chunk_columns});
            piece = std::max(piece, plain ? tile_rows * align_up(row, region_alignment) : 0);
            if (info(weight.type).quantised()) {
                const uint64_t tiles = uint64_t{plan_.chunk_columns / info(weight.type).block} *
                                       align_up(tile_bytes(weight.type), region_alignment);
                piece = std::max(piece, tiles);
                retiled = std::max(retiled, plain ? tiles : 0);
                // A step and a minimum for each 32 columns, or each 16; and one of each to spare.
                const uint64_t each = weight.type == Type::Q2_K ? 4 : 2;
                steps = std::max(steps, (each * plan_.chunk_tiles() + 2) * region_alignment);
            }
        }
        piece = align_up(piece, gemm_pack_slots * region_alignment);
        solution.tiling.stream = solution.scratch.take("stream", 2 * piece);
        solution.tiling.retiled = solution.scratch.take("retiled", retiled);
        solution.tiling.gemm.steps = solution.scratch.take("steps", steps);
    }

    void take_sum_regions(Solved<MatMulTiling>& solution) const {
        MatMulTiling& tiling = solution.tiling;
        const uint64_t bytes = uint64_t{tiling.token_block} * tiling.task_columns * sizeof(float);
        const bool operands = std::ranges::any_of(parts_, [](const MatMulPart& part) {
            return std::ranges::any_of(
                part.epilogue, [](const Step& step) { return step.operand < partner_operand; });
        });
        tiling.tokens = solution.scratch.take("tokens", uint64_t{tiling.token_block} * 4);
        tiling.sums = solution.scratch.take("sums", bytes);
        tiling.gemm.partner = solution.scratch.take("partner", params_.paired ? bytes : 0);
        tiling.gemm.spare = solution.scratch.take("operands", operands ? bytes : 0);
    }

    [[nodiscard]] std::optional<Solved<MatMulTiling>> tiled(uint32_t strips,
                                                            uint64_t block_rows) const {
        Solved<MatMulTiling> solution;
        MatMulTiling& tiling = solution.tiling;
        GemmPlan& plan = tiling.gemm = plan_;
        plan.strips = strips;
        plan.block_rows = static_cast<uint32_t>(block_rows);
        tiling.groups = static_cast<uint32_t>(groups_);
        tiling.group_tokens = static_cast<uint32_t>(tokens_ / groups_);
        tiling.token_block = plan.block_rows * plan.panel_tokens();
        tiling.task_columns = strips * tile_rows;
        for (size_t i = 0; i < (params_.paired ? 1 : parts_.size()); ++i) {
            tiling.column_tasks += tiling.part_tasks[i] = static_cast<uint32_t>(
                ceil_div(op_.operands[parts_[i].weight].shape[1], tiling.task_columns));
        }
        tiling.pieces = plan_program(op_, machine_, align_up(plan.chunk_columns, 256),
                                     params_.activations, solution.scratch);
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
            return {};
        }
        const uint64_t rounds = ceil_div(rows_, room);
        plan.round_rows = static_cast<uint32_t>(ceil_div(rows_, rounds));
        plan.panel_slots = ceil_div(plan.round_rows * plan.chunks, workers_);
        plan.tiles = solution.scratch.take_tiles(own_tiles +
                                                 uint64_t{plan.panel_slots} * plan.panel_tiles());
        plan.shares = static_cast<uint32_t>(
            std::min(ceil_div(uint64_t{4} * machine_.workers, tiling.column_tasks),
                     ceil_div(blocks(plan), rounds)));
        count_work(solution, rounds);
        return solution;
    }

    void count_work(Solved<MatMulTiling>& solution, uint64_t rounds) const {
        const GemmPlan& plan = solution.tiling.gemm;
        constexpr const char* names[] = {"matrix", "exact-matrix", "int8-matrix"};
        solution.kernel = names[static_cast<size_t>(plan.format)];
        solution.shares_scratch = true;
        solution.split = {.columns = solution.tiling.task_columns, .rounds = rounds};
        if (routed_) {
            solution.workspace_bytes = routing_words(groups_ + 1, tokens_) * sizeof(uint32_t);
            solution.phases.push_back(1);
        }
        for (uint64_t round = 0; round < rounds; ++round) {
            solution.phases.push_back(plan.round_rows * plan.panel_tokens() / gemm_pack_tokens);
            solution.phases.push_back(uint64_t{plan.shares} * solution.tiling.column_tasks);
        }
        for (const MatMulPart& part : parts_) {
            const View& weight = op_.operands[part.weight];
            solution.bytes_moved += weight.bytes() / groups_ * (blocks(plan) - groups_);
            solution.multiply_adds += tokens_ * weight.shape[0] * weight.shape[1];
        }
    }

    const Op& op_;
    const MatMulOp& params_;
    const Machine& machine_;
    std::span<const MatMulPart> parts_;
    const View& weight_;
    uint32_t workers_; ///< of a core
    uint64_t tokens_;  ///< of all groups
    uint64_t groups_;
    bool routed_;
    GemmPlan plan_;
    uint64_t rows_ = 0;       ///< of panels, at most
    uint64_t group_rows_ = 0; ///< that a block should hold
};

} // namespace

std::optional<Solved<MatMulTiling>> solve_gemm(const Op& op, const MatMulOp& params,
                                               const Machine& machine) {
    const View& first = op.operands[params.parts[0].weight];
    const uint64_t tokens =
        op.operands[params.parts[0].output].rows() / (first.shape[2] * first.shape[3]);
    if (!offers_matrix_unit(machine, machine.matmul) || params.float_activations || params.mixes ||
        tokens < least_gemm_tokens(first, machine) ||
        !std::ranges::all_of(
            std::span(params.parts, params.part_count),
            [&](const auto& part) {
                const View& weight = op.operands[part.weight];
                return keeps_digits(weight) && weight.type != Type::F8_E4M3;
            })) {
        return {};
    }
    // Chunks are scaled and rounded one by one, so the workers have no say in their size.
    const Machine tightest = with_most_workers(machine);
    for (uint64_t columns = max_gemm_chunk; columns >= 256; columns /= 2) {
        if (GemmSolver(op, params, tightest, columns).smallest_fits()) {
            return GemmSolver(op, params, machine, columns).best();
        }
    }
    return {};
}

} // namespace hexloom
