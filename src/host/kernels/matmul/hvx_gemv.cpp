#include <cmath>

#include "batch/codebook_tables.h"
#include "batch/plans/hvx_gemv.h"
#include "host/kernels/matmul/matmul.h"
#include "host/machine/costs.h"

namespace hexloom {
namespace {

/// Each token multiplies the tiles anew. That costs less than the panel kernel's pass, for as long
/// as the activations stay in the cache.
constexpr uint64_t most_gemv_tokens = 32;
constexpr uint64_t most_task_strips = 64;
/// On the matrix unit. A larger chunk would only leave more to do after the last copy.
constexpr uint64_t most_chunk_spans = 64;
constexpr uint64_t least_copy_spans = 8;
/// Claiming a task and starting its epilogue take about as long as multiplying this many tiles.
constexpr uint64_t task_overhead_tiles = 32;
/// Counted: queueing a chunk, waiting for it, and entering its micro-kernel.
constexpr double chunk_overhead_packets = 200;
/// Counted: the longest stretch between two GEMVs that one worker does alone, which is an epilogue,
/// rope, and attention over a short context.
constexpr double serial_packets = 20000;

/// How many experts the tokens choose among them, if each chooses at random.
double experts_in_use(const MatMulShape& in) {
    const View& ids = in.op.operands[in.params.experts];
    const double experts = real(in.matrices);
    const double left_out = std::max(0.0, 1 - real(ids.shape[0]) / experts);
    return experts * (1 - std::pow(left_out, real(ids.rows())));
}

/// Who multiplies.
enum class Multiplier : uint8_t { Vectors, Diagonal, Halves };

class GemvSolver : MatMulShape {
public:
    GemvSolver(const MatMulShape& shape, const Machine& machine, Multiplier product)
        : MatMulShape(shape), machine_(machine), product_(product) {}

    [[nodiscard]] bool accepts() const {
        const auto suits = [&](const View& view) {
            const uint64_t row = row_bytes(view.type, columns_);
            const bool streams =
                floats_ ? is_float(view.type) && row % region_alignment == 0 &&
                              (product_ != Multiplier::Halves || view.type != Type::F32)
                        : view.tiled && has_gemv(view.type) && view.stride[1] == row &&
                              !params.float_activations;
            return streams && view.shape[3] == 1 && (routed || view.shape[2] == 1);
        };
        const auto& inputs = params.activations.shape;
        const bool few = routed
                             ? slots_ * tokens_ <= most_gemv_choices &&
                                   std::max(slots_, tokens_) <= UINT8_MAX && inputs[3] == 1 &&
                                   inputs[2] == tokens_ && (inputs[1] == 1 || inputs[1] == slots_)
                             : tokens_ <= most_gemv_tokens;
        const bool suits_hmx =
            machine_.matmul >= Ceiling::Matrix && !routed && spans_ <= most_diagonal_spans &&
            (product_ == Multiplier::Halves ? floats_ && tokens_ <= most_half_tokens
                                            : !floats_ && !params.exact_sums && tokens_ >= 2 &&
                                                  tokens_ <= most_diagonal_tokens);
        return (!on_hmx_ || suits_hmx) && !machine_.batch_invariant && few &&
               !(params.mixes && params.paired) && every_weight(suits);
    }

    [[nodiscard]] Result<Solved<GemvPlan>> solve() const {
        const Machine tightest = with_most_workers(machine_);
        if (floats_ || on_hmx_) {
            const uint64_t columns = floats_ ? gemv_quantiser_columns : span_columns;
            return lay_out(tightest, columns, least_strips_) ? best_tasks(columns) : declined();
        }
        // Two chunks of two strips must fit the ring of the smallest share that a worker can have.
        const uint64_t two_strips = 2 * strip_bytes(span_columns);
        const uint64_t spans =
            std::min(ring_bytes(tightest) / 2 / two_strips, ceil_div(chunk_bytes(), two_strips));
        if (spans == 0) {
            return declined();
        }
        const uint64_t chunk_columns = ceil_div(spans_, ceil_div(spans_, spans)) * span_columns;
        return lay_out(tightest, chunk_columns, 2) ? best_tasks(chunk_columns) : declined();
    }

private:
    [[nodiscard]] Result<Solved<GemvPlan>> best_tasks(uint64_t chunk_columns) const {
        // With more tokens, a task's sums must leave room for the chunks.
        for (uint64_t most = most_task_strips / (on_hmx_ ? 2 : 1); most >= least_strips_;
             most /= 2) {
            if (auto solution = lay_out(machine_, chunk_columns, task_strips(most))) {
                return solution;
            }
        }
        return declined();
    }

    /// A token's attention takes a little over 512 KiB, which is half of the smallest usual share.
    static uint64_t ring_bytes(const Machine& machine) {
        return machine.worker_scratch() * 7 / 16 / region_alignment * region_alignment;
    }

    /// What arrives while the core issues some packets.
    [[nodiscard]] uint64_t bytes_during(double cycles) const {
        return static_cast<uint64_t>(cycles / costs_.cycles_to_move(1, costs_.dma_rate));
    }

    /// A chunk's bookkeeping takes a twentieth of the time in which it arrives. With larger ones, a
    /// full ring would leave the bus idle for longer before it has room for the next.
    [[nodiscard]] uint64_t chunk_bytes() const {
        return bytes_during(20 * chunk_overhead_packets * costs_.core_cycles);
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
                                        align_up(tile_bytes(type), floats_ ? 1 : region_alignment));
        }
        return bytes;
    }

    [[nodiscard]] uint64_t tasks(uint64_t strips) const {
        MatMulTasks cut;
        cut_columns(strips, cut);
        return cut.column_tasks * (routed && !params.mixes ? slots_ * tokens_ : 1);
    }

    /// Workers keep to their own tasks, so this is the size with which the busiest finishes first.
    [[nodiscard]] uint64_t task_strips(uint64_t most) const {
        const auto tiles = [&](uint64_t strips) {
            return ceil_div(tasks(strips), machine_.workers) *
                   (strips * (columns_ / 32) + task_overhead_tiles * (on_hmx_ ? tokens_ : 1));
        };
        uint64_t best = least_strips_;
        for (uint64_t strips = 2 * best; strips <= most; strips += least_strips_) {
            best = tiles(strips) < tiles(best) ? strips : best;
        }
        return best;
    }

    /// A chunk is one turn on the unit, and as large as the scratch that is left allows. Spans are
    /// added up one by one, so its size does not show in the results.
    void take_tiles(const Machine& machine, uint64_t strips, Solved<GemvPlan>& solution) const {
        GemvPlan& plan = solution.plan;
        for (const MatMulPart& part : parts) {
            (has_short_sub_blocks(weight_of(part).type) ? plan.has_halves : plan.has_wholes) = 1;
        }
        plan.chunk_columns = static_cast<uint32_t>(spans_ * span_columns); // at most
        plan.left_spans = static_cast<uint32_t>(ceil_div(spans_, machine.workers / machine.cores));
        const uint64_t fixed = plan.left_bytes() + diagonal_left_bytes; // with the alignment
        const uint64_t each = diagonal_right_bytes + diagonal_factor_bytes;
        const uint64_t used = solution.scratch.bytes() + ring_bytes(machine) + fixed +
                              2 * matrix_tile_bytes + strip_bytes(plan.stolen_columns());
        const uint64_t room = std::clamp<uint64_t>(
            std::min((machine.worker_scratch() - std::min(used, machine.worker_scratch())) / each,
                     ring_bytes(machine) * 3 / 8 / strip_bytes(span_columns)),
            1, most_chunk_spans);
        const auto strips_of = [&](uint64_t spans) { return std::min(strips, room / spans); };
        const auto chunks = [&](uint64_t spans) {
            return ceil_div(spans_, spans) * ceil_div(strips, strips_of(spans));
        };
        uint64_t best = std::min(spans_, room);
        for (uint64_t spans = best; spans >= least_copy_spans; --spans) {
            best = chunks(spans) < chunks(best) ? spans : best;
        }
        plan.chunk_columns = static_cast<uint32_t>(best * span_columns);
        plan.chunk_strips = static_cast<uint32_t>(strips_of(best));
        plan.tiles = solution.scratch.take_tiles(
            ceil_div(fixed + best * plan.chunk_strips * each, matrix_tile_bytes));
        solution.shares_scratch = true;
    }

    void take_half_tiles(const Machine& machine, Solved<GemvPlan>& solution) const {
        GemvPlan& plan = solution.plan;
        plan.has_wholes = 1;
        plan.chunk_strips = std::min(plan.chunk_strips, most_half_strips);
        plan.left_spans =
            static_cast<uint32_t>(align_up(ceil_div(spans_, machine.workers / machine.cores),
                                           gemv_quantiser_columns / span_columns));
        const uint64_t depth = std::min<uint64_t>(plan.chunk_columns, columns_) / matrix_side;
        plan.tiles =
            solution.scratch.take_tiles(plan.left_bytes() / matrix_tile_bytes + constant_tiles + 2 +
                                        plan.chunk_strips * (2 + depth));
        solution.shares_scratch = true;
    }

    [[nodiscard]] Result<Solved<GemvPlan>> lay_out(const Machine& machine, uint64_t chunk_columns,
                                                   uint64_t strips) const {
        Solved<GemvPlan> solution;
        GemvPlan& plan = solution.plan;
        ScratchLayout& scratch = solution.scratch;
        const uint64_t ring = ring_bytes(machine);
        const uint64_t strip = strip_bytes(std::min(chunk_columns, columns_));
        // Where the ring is small, issue slots are the limit, and fewer chunks save more than a
        // third in flight would. A strip of floats is so long that the nearest number is taken.
        const uint64_t chunk = std::min(chunk_bytes() + (floats_ ? strip / 2 : 0), ring * 3 / 8);
        const uint64_t chunk_strips =
            std::clamp(chunk / strip / least_strips_ * least_strips_, least_strips_, strips);
        plan.padded_columns = static_cast<uint32_t>(align_up(columns_, gemv_quantiser_columns));
        plan.chunk_columns = static_cast<uint32_t>(chunk_columns);
        plan.chunk_strips = static_cast<uint32_t>(chunk_strips);

        plan.floats = floats_ ? 1 : 0;
        plan.super_blocks = info(weight.type).block == span_columns ? 1 : 0;
        plan.token_block = static_cast<uint32_t>(
            routed ? std::min<uint64_t>(tokens_, most_shared_choices) : tokens_);
        cut_columns(strips, plan);
        // The source is read where it lies: a copy of it would wait behind the queued weights.
        Machine cached = machine;
        cached.dma = false;
        plan.pieces =
            plan_program(op, cached, 2 * gemv_quantiser_columns, params.activations, scratch);
        const uint64_t sum_rows = passes_ * (params.mixes ? tokens_ : plan.token_block);
        plan.sums =
            scratch.take("sums", (strips + align_up(sum_rows * strips, 2)) * region_alignment);
        // For a codebook's tables, or for a last span that is not whole.
        const bool pads = product_ == Multiplier::Diagonal && columns_ % span_columns != 0;
        plan.panel = scratch.take("panel", pads        ? strip_bytes(span_columns)
                                           : expands() ? CodebookTables(Type::IQ1_S).bytes()
                                                       : 0);
        if (product_ == Multiplier::Diagonal) {
            take_tiles(machine, strips, solution);
        } else if (product_ == Multiplier::Halves) {
            take_half_tiles(machine, solution);
        }
        const uint64_t chunk_room =
            plan.chunk_strips * strip_bytes(std::min<uint64_t>(plan.chunk_columns, columns_));
        plan.spare =
            scratch.take("spare chunk", on_hmx_ ? strip_bytes(plan.stolen_columns()) : chunk_room);
        plan.queue_bytes = static_cast<uint32_t>(std::min(ring, chunk_room + lead_bytes()));
        if (scratch.bytes() + ring > machine.worker_scratch() ||
            chunk_room > ring / (floats_ ? 2 : 1)) {
            return declined();
        }
        scratch.take("unused", machine.worker_scratch() - ring - scratch.bytes());
        plan.ring = scratch.take("weight ring", ring);

        solution.phases = {tasks(strips)};
        solution.counters = GemvCounters;
        solution.workspace_bytes = uint64_t{params.activations.rows()} * plan.row_bytes();
        finish(plan, solution);
        if (routed && tokens_ > 1) {
            const double shared = real(std::min(matrices, pairs)) - experts_in_use(*this);
            for (const MatMulPart& part : parts) {
                solution.bytes_skipped += static_cast<uint64_t>(
                    std::max(0.0, shared) * real(weight_of(part).bytes() / matrices));
            }
        }
        return solution;
    }

    const Machine& machine_;
    Multiplier product_;
    bool on_hmx_ = product_ != Multiplier::Vectors;
    bool floats_ = !info(weight.type).quantised();
    uint64_t least_strips_ = floats_ ? 1 : 2; ///< the micro-kernels of small blocks take pairs
    const Costs& costs_ = *machine_.costs;
    uint64_t columns_ = weight.shape[0];
    uint64_t spans_ = ceil_div(columns_, span_columns);
    uint64_t slots_ = routed ? op.operands[params.experts].shape[0] : 1;
    uint64_t tokens_ = routed ? op.operands[params.experts].rows() : params.activations.rows();
    uint64_t passes_ = params.mixes ? slots_ : params.paired ? 2 : 1;
};

template <Multiplier Way>
Result<Solved<GemvPlan>> solve_gemv(const Op& op, const MatMulOp& params, const Machine& machine) {
    const GemvSolver solver({op, params}, machine, Way);
    return solver.accepts() ? solver.solve() : declined();
}

void price_gemv(const Params<MatMulOp, GemvPlan>& params, Terms& terms) {
    const bool on_hmx = params.tiles.bytes > 0;
    const MatMulShape in(terms.op, params);
    const View& weight = in.weight;
    const bool floats = params.floats != 0;
    const double of_token = floats ? 70 : 20;
    price_matmul(params, params,
                 {.prepared_rows = real(params.activations.rows()),
                  .super_blocks = params.super_blocks != 0,
                  .tile_packets = on_hmx && floats ? 40 : of_token,
                  .token_packets = on_hmx ? 1 : of_token,
                  .tokens_together = on_hmx && !floats ? diagonal_tokens_together : 1,
                  .groups = in.routed ? experts_in_use(in) : 0},
                 terms);
    terms.most_in_hand =
        params.chunk_strips *
        real(row_bytes(weight.type, std::min<uint64_t>(params.chunk_columns, weight.shape[0])) *
             tile_rows);
    terms.queued_bytes = params.ring.bytes;
    terms.queues_early = params.experts == no_operand;
}

void try_gemv(Trial& trial) {
    try_matmul(trial, Type::Q4_0, 512, 1, 1e-4); // a task for each of eight workers
    try_quantised(trial, 2, 1e-4);
    try_matmul(trial, Type::Q4_0, 64, 3, 1e-4, Form::Routed);
    try_matmul(trial, Type::F16, 36, 2, 1e-4);
}

void try_gemv_halves(Trial& trial) {
    try_matmul(trial, Type::F16, 36, 3, 1e-4);
    try_matmul(trial, Type::BF16, tile_rows, most_half_tokens, 1e-4);
}

void try_gemv_hmx(Trial& trial) {
    try_matmul(trial, Type::Q4_0, 512, most_diagonal_tokens, hmx_tolerance);
    try_quantised(trial, 3, hmx_tolerance);
}

} // namespace

template <> Definition<MatmulGemvKernel> define() {
    return {"matmul-gemv", "Tiled or float weights by a few tokens, with DMA queued across ops.",
            solve_gemv<Multiplier::Vectors>, price_gemv, try_gemv};
}

template <> Definition<MatmulGemvHmxKernel> define() {
    return {"matmul-gemv-hmx",
            "The same for two to eight tokens, with the sums of blocks from HMX.",
            solve_gemv<Multiplier::Diagonal>,
            price_gemv,
            try_gemv_hmx,
            nullptr,
            /*needs_no_option=*/true};
}

template <> Definition<MatmulGemvHalvesKernel> define() {
    return {"matmul-gemv-halves", "The same for F16 or BF16 weights and up to 16 tokens, on HMX.",
            solve_gemv<Multiplier::Halves>, price_gemv, try_gemv_halves};
}

} // namespace hexloom
