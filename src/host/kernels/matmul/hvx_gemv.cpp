#include "batch/plans/hvx_gemv.h"
#include "host/kernels/matmul/matmul.h"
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

class GemvSolver : MatMulShape {
public:
    GemvSolver(const MatMulShape& shape, const Machine& machine)
        : MatMulShape(shape), machine_(machine) {}

    [[nodiscard]] bool accepts() const {
        const auto tiled = [&](const View& view) {
            // A GEMV would expand a tile anew for each token.
            return view.tiled && has_gemv(view.type) && (tokens_ == 1 || !is_expanded(view.type)) &&
                   view.stride[1] == row_bytes(view.type, columns_) && view.shape[3] == 1 &&
                   (routed || view.shape[2] == 1);
        };
        const uint64_t inputs = params.activations.rows();
        const bool few =
            routed ? op.operands[params.experts].rows() == 1 && (inputs == 1 || inputs == slots_)
                   : tokens_ <= most_gemv_tokens;
        return !machine_.batch_invariant && !params.float_activations && few &&
               !(params.mixes && params.paired) && every_weight(tiled);
    }

    [[nodiscard]] Result<Solved<GemvPlan>> solve() const {
        // Two chunks of two strips must fit the ring of the smallest share that a worker can have.
        const Machine tightest = with_most_workers(machine_);
        const uint64_t spans = ring_bytes(tightest) / (4 * strip_bytes(span_columns));
        if (spans == 0) {
            return declined();
        }
        const uint64_t all_spans = ceil_div(columns_, span_columns);
        const uint64_t chunk_columns =
            ceil_div(all_spans, ceil_div(all_spans, spans)) * span_columns;
        if (!lay_out(tightest, chunk_columns, 2)) {
            return declined();
        }
        for (uint64_t most = most_task_strips; most >= 2; most /= 2) {
            if (auto solution = lay_out(machine_, chunk_columns, task_strips(most))) {
                return solution;
            }
        }
        return declined();
    }

private:
    static uint64_t ring_bytes(const Machine& machine) {
        return machine.worker_scratch() / 2 / region_alignment * region_alignment;
    }

    /// What arrives while the core issues some packets.
    [[nodiscard]] uint64_t bytes_during(double cycles) const {
        return static_cast<uint64_t>(cycles / costs_.cycles_to_move(1, costs_.dma_rate));
    }

    /// Large enough that a chunk's bookkeeping takes a fortieth of the time in which it arrives.
    [[nodiscard]] uint64_t chunk_bytes() const {
        return bytes_during(40 * chunk_overhead_packets * costs_.core_cycles);
    }

    /// A worker's share of what keeps the bus busy from the end of one GEMV to the start of the
    /// next.
    [[nodiscard]] uint64_t lead_bytes() const {
        return bytes_during(serial_packets * costs_.thread_cycles) * machine_.cores /
               machine_.workers;
    }

    /// In the scratchpad, for the widest of the weights' types.
    [[nodiscard]] uint64_t strip_bytes(uint64_t columns) const {
        uint64_t bytes = 0;
        for (const MatMulPart& part : parts) {
            const Type type = weight_of(part).type;
            bytes = std::max(bytes, ceil_div(columns, info(type).block) *
                                        align_up(tile_bytes(type), region_alignment));
        }
        return bytes;
    }

    [[nodiscard]] uint64_t tasks(uint64_t strips) const {
        MatMulTasks cut;
        cut_columns(strips, cut);
        return cut.column_tasks * (params.mixes ? 1 : slots_);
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

    [[nodiscard]] Result<Solved<GemvPlan>> lay_out(const Machine& machine, uint64_t chunk_columns,
                                                   uint64_t strips) const {
        Solved<GemvPlan> solution;
        GemvPlan& plan = solution.plan;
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

        plan.super_blocks = info(weight.type).block == span_columns ? 1 : 0;
        plan.token_block = static_cast<uint32_t>(tokens_);
        cut_columns(strips, plan);
        // The source is read where it lies: a copy of it would wait behind the queued weights.
        Machine cached = machine;
        cached.dma = false;
        plan.pieces =
            plan_program(op, cached, 2 * gemv_quantiser_columns, params.activations, scratch);
        plan.sums = scratch.take("sums", (1 + passes_ * tokens_) * plan.task_columns * 4);
        plan.panel = scratch.take("panel", expands() ? quantised_panel_bytes : 0);
        plan.spare = scratch.take("spare chunk", chunk_strips * strip);
        if (scratch.bytes() + ring > machine.worker_scratch() || plan.spare.bytes > ring) {
            return declined();
        }
        scratch.take("unused", machine.worker_scratch() - ring - scratch.bytes());
        plan.ring = scratch.take("weight ring", ring);

        solution.phases = {tasks(strips)};
        solution.counters = GemvCounters;
        solution.workspace_bytes = uint64_t{params.activations.rows()} * plan.row_bytes();
        finish(plan, solution);
        return solution;
    }

    const Machine& machine_;
    const Costs& costs_ = *machine_.costs;
    uint64_t columns_ = weight.shape[0];
    uint64_t slots_ = routed ? op.operands[params.experts].shape[0] : 1;
    uint64_t tokens_ = routed ? 1 : params.activations.rows();
    uint64_t passes_ = params.mixes ? slots_ : params.paired ? 2 : 1;
};

Result<Solved<GemvPlan>> solve_gemv(const Op& op, const MatMulOp& params, const Machine& machine) {
    const GemvSolver solver({op, params}, machine);
    return solver.accepts() ? solver.solve() : declined();
}

void price_gemv(const Params<MatMulOp, GemvPlan>& params, Terms& terms) {
    price_matmul(params, params,
                 {.prepared_rows = real(params.activations.rows()),
                  .super_blocks = params.super_blocks != 0,
                  .tile_packets = 20,
                  .token_packets = 20},
                 terms);
    terms.most_in_hand = params.spare.bytes;
    terms.queued_bytes = params.queue_bytes;
    terms.queues_early = params.experts == no_operand;
}

void try_gemv(Trial& trial) {
    try_matmul(trial, Type::Q4_0, 512, 1, 1e-4); // a task for each of eight workers
    try_quantised(trial, 2, 1e-4);
    try_matmul(trial, Type::Q4_0, 64, 1, 1e-4, Form::Routed);
}

} // namespace

template <> Definition<MatmulGemvKernel> define() {
    return {"matmul-gemv", "Tiled weights by a few tokens, with DMA queued across ops.", solve_gemv,
            price_gemv, try_gemv};
}

} // namespace hexloom
