#include "host/solve/gemv.h"

#include <algorithm>
#include <span>

#include "batch/weight_tiles.h"
#include "host/kernels/hmx.h"
#include "host/kernels/rows.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

/// Each token multiplies the tiles anew. That costs less than the panel kernel's pass, for as long
/// as the activations stay in the cache.
constexpr uint64_t most_gemv_tokens = 32;
constexpr uint64_t most_task_strips = 64;
/// Claiming a task and starting its epilogue take about as long as multiplying this many tiles.
constexpr uint64_t task_overhead_tiles = 32;
/// Counted: queueing a chunk, waiting for it, and entering its micro-kernel.
constexpr double chunk_overhead_packets = 200;
/// Counted: the longest stretch between two GEMVs that one worker does alone, which is an epilogue,
/// rope, and attention over a short context.
constexpr double serial_packets = 20000;

class GemvSolver {
public:
    GemvSolver(const Op& op, const MatMulOp& params, const Machine& machine)
        : op_(op), params_(params), machine_(machine), parts_(params.parts, params.part_count),
          columns_(op.operands[parts_[0].weight].shape[0]),
          slots_(routed() ? op.operands[params.experts].shape[0] : 1),
          tokens_(routed() ? 1 : params.activations.rows()), passes_(params.mixes    ? slots_
                                                                     : params.paired ? 2
                                                                                     : 1) {}

    [[nodiscard]] bool suits() const {
        const auto tiled = [&](const MatMulPart& part) {
            const View& weight = op_.operands[part.weight];
            // A GEMV would expand a tile anew for each token.
            return weight.tiled && has_gemv(weight.type) &&
                   (tokens_ == 1 || !is_expanded(weight.type)) &&
                   weight.stride[1] == row_bytes(weight.type, columns_) && weight.shape[3] == 1 &&
                   (routed() || weight.shape[2] == 1);
        };
        const uint64_t inputs = params_.activations.rows();
        const bool few = routed() ? op_.operands[params_.experts].rows() == 1 &&
                                        (inputs == 1 || inputs == slots_)
                                  : tokens_ <= most_gemv_tokens;
        return machine_.dma && !machine_.batch_invariant && !params_.float_activations && few &&
               !(params_.mixes && params_.paired) && std::ranges::all_of(parts_, tiled);
    }

    [[nodiscard]] std::optional<Solved<MatMulTiling>> solve() const {
        // Two chunks of two strips must fit the ring of the smallest share that a worker can have.
        const Machine tightest = with_most_workers(machine_);
        const uint64_t spans = ring_bytes(tightest) / (4 * strip_bytes(span_columns));
        if (spans == 0) {
            return std::nullopt;
        }
        const uint64_t all_spans = ceil_div(columns_, span_columns);
        const uint64_t chunk_columns =
            ceil_div(all_spans, ceil_div(all_spans, spans)) * span_columns;
        if (!lay_out(tightest, chunk_columns, 2)) {
            return std::nullopt;
        }
        for (uint64_t most = most_task_strips; most >= 2; most /= 2) {
            if (auto solution = lay_out(machine_, chunk_columns, task_strips(most))) {
                return solution;
            }
        }
        return std::nullopt;
    }

private:
    [[nodiscard]] bool routed() const { return params_.experts != no_operand; }
    [[nodiscard]] std::span<const MatMulPart> outputs() const {
        return parts_.first(params_.paired ? 1 : parts_.size());
    }

    static uint64_t ring_bytes(const Machine& machine) {
        return machine.worker_scratch() / 2 / region_alignment * region_alignment;
    }

    [[nodiscard]] const Costs& costs() const {
        return machine_.costs != nullptr ? *machine_.costs : costs_of(73);
    }

    /// What arrives while the core issues some packets.
    [[nodiscard]] uint64_t bytes_during(double cycles) const {
        return static_cast<uint64_t>(cycles / costs().cycles_to_move(1, costs().dma_rate));
    }

    /// Large enough that a chunk's bookkeeping takes a fortieth of the time in which it arrives.
    [[nodiscard]] uint64_t chunk_bytes() const {
        return bytes_during(40 * chunk_overhead_packets * costs().core_cycles);
    }

    /// A worker's share of what keeps the bus busy from the end of one GEMV to the start of the
    /// next.
    [[nodiscard]] uint64_t lead_bytes() const {
        return bytes_during(serial_packets * costs().thread_cycles) * machine_.cores /
               machine_.workers;
    }

    /// In the scratchpad, for the widest of the weights' types.
    [[nodiscard]] uint64_t strip_bytes(uint64_t columns) const {
        uint64_t bytes = 0;
        for (const MatMulPart& part : parts_) {
            const Type type = op_.operands[part.weight].type;
            bytes = std::max(bytes, ceil_div(columns, info(type).block) *
                                        align_up(tile_bytes(type), region_alignment));
        }
        return bytes;
    }

    [[nodiscard]] uint64_t tasks_of(const MatMulPart& part, uint64_t strips) const {
        return ceil_div(op_.operands[part.weight].shape[1], strips * tile_rows);
    }

    [[nodiscard]] uint64_t tasks(uint64_t strips) const {
        uint64_t count = 0;
        for (const MatMulPart& part : outputs()) {
            count += tasks_of(part, strips);
        }
        return count * (params_.mixes ? 1 : slots_);
    }

    /// Workers keep to their own tasks, so this is the size with which the busiest finishes first.
    [[nodiscard]] uint64_t task_strips(uint64_t most) const {
        const auto tiles = [&](uint64_t strips) {
            return ceil_div(tasks(strips), machine_.workers) *
                   (strips * (columns_ / 32) + task_overhead_tiles);
        };
        uint64_t best = 2;
        for (uint64_t strips = 4; strips <= most; strips += 2) {
            best = tiles(strips) < tiles(best) ? strips : best;
        }
        return best;
    }

    [[nodiscard]] std::optional<Solved<MatMulTiling>>
    lay_out(const Machine& machine, uint64_t chunk_columns, uint64_t strips) const {
        Solved<MatMulTiling> solution;
        MatMulTiling& tiling = solution.tiling;
        GemvPlan& plan = tiling.gemv;
        ScratchLayout& scratch = solution.scratch;
        const uint64_t ring = ring_bytes(machine);
        const uint64_t strip = strip_bytes(std::min(chunk_columns, columns_));
        const uint64_t chunk = std::min(chunk_bytes(), ring / 3);
        const uint64_t chunk_strips = std::clamp<uint64_t>(chunk / strip / 2 * 2, 2, strips);
        plan.padded_columns = static_cast<uint32_t>(align_up(columns_, gemv_quantiser_columns));
        plan.chunk_columns = static_cast<uint32_t>(chunk_columns);
        plan.chunk_strips = static_cast<uint32_t>(chunk_strips);
        plan.queue_bytes =
            static_cast<uint32_t>(std::min(ring, chunk_strips * strip + lead_bytes()));

        const bool super = info(op_.operands[parts_[0].weight].type).block == span_columns;
        tiling.format = super ? ActivationFormat::SuperBlocks : ActivationFormat::Blocks;
        tiling.home = ActivationHome::Workspace;
        tiling.token_stride = plan.row_bytes();
        tiling.token_block = static_cast<uint32_t>(tokens_);
        tiling.task_columns = static_cast<uint32_t>(strips * tile_rows);
        for (size_t i = 0; i < outputs().size(); ++i) {
            tiling.part_tasks[i] = static_cast<uint32_t>(tasks_of(parts_[i], strips));
            tiling.column_tasks += tiling.part_tasks[i];
        }
        // The source is read where it lies: a copy of it would wait behind the queued weights.
        Machine cached = machine;
        cached.dma = false;
        tiling.pieces =
            plan_program(op_, cached, 2 * gemv_quantiser_columns, params_.activations, scratch);
        tiling.sums = scratch.take("sums", (1 + passes_ * tokens_) * tiling.task_columns * 4);
        const bool expands = std::ranges::any_of(parts_, [&](const MatMulPart& part) {
            return is_expanded(op_.operands[part.weight].type);
        });
        tiling.panel = scratch.take("panel", expands ? quantised_panel_bytes : 0);
        plan.spare = scratch.take("spare chunk", chunk_strips * strip);
        if (scratch.bytes() + ring > machine.worker_scratch() || plan.spare.bytes > ring) {
            return std::nullopt;
        }
        scratch.take("unused", machine.worker_scratch() - ring - scratch.bytes());
        plan.ring = scratch.take("weight ring", ring);

        solution.kernel = "tiled-vector";
        solution.phases = {tasks(strips)};
        solution.counters = GemvCounters;
        solution.workspace_bytes = uint64_t{params_.activations.rows()} * tiling.token_stride;
        solution.split = CoreSplit{.columns = tiling.task_columns};
        for (const MatMulPart& part : parts_) {
            const View& weight = op_.operands[part.weight];
            const uint64_t idle = weight.shape[2] - std::min(weight.shape[2], slots_);
            solution.bytes_skipped += weight.bytes() / weight.shape[2] * idle;
            solution.multiply_adds += slots_ * tokens_ * weight.shape[0] * weight.shape[1];
        }
        return solution;
    }

    const Op& op_;
    const MatMulOp& params_;
    const Machine& machine_;
    std::span<const MatMulPart> parts_;
    uint64_t columns_;
    uint64_t slots_;
    uint64_t tokens_;
    uint64_t passes_;
};

} // namespace

std::optional<Solved<MatMulTiling>> solve_gemv(const Op& op, const MatMulOp& params,
                                               const Machine& machine) {
    const GemvSolver solver(op, params, machine);
    return solver.suits() ? solver.solve() : std::nullopt;
}

} // namespace hexloom
