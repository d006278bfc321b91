// The kernels that take a matmul a strip at a time.

#include "batch/plans/kernels.h"
#include "host/kernels/matmul/matmul.h"

namespace hexloom {
namespace {

/// Up to this many activations, preparing them in every worker is cheaper than a barrier.
constexpr uint64_t repeated_activations = 16384;
/// With fewer tokens in a task, memory sets the pace, and an idle worker is no loss.
constexpr uint32_t least_even_tokens = 32;
/// Packing a task's weights costs at most as much as multiplying them by so many tokens.
constexpr uint32_t packing_tokens = 10;

enum class Product : uint8_t { Blocks, Amx, Dots, Panels, Strips };

/// What may be traded for scratch.
struct Blocking {
    uint32_t tokens;
    uint32_t strips;
    bool repeat_prologue;
};

class StripSolver : MatMulShape {
public:
    StripSolver(const MatMulShape& shape, const Machine& machine, Product product)
        : MatMulShape(shape), machine_(machine), product_(product) {
        plan_.format = format_for(weight.type, params.float_activations);
        plan_.whole_vectors = product != Product::Panels ? 1 : 0;
        plan_.read_streams = static_cast<uint8_t>(machine.read_streams);
        plan_.groups = static_cast<uint32_t>(routed ? std::min(matrices, pairs) : matrices);
        plan_.group_tokens = static_cast<uint32_t>(ceil_div(pairs, plan_.groups));
        plan_.groups += routed && pairs > matrices ? 1 : 0; // for slots that are skipped
    }

    [[nodiscard]] bool accepts() const {
        switch (product_) {
        case Product::Blocks: return !floats();
        case Product::Amx:
            return !floats() && plan_.format != ActivationFormat::HalfBlocks &&
                   machine_.matmul >= Ceiling::Matrix &&
                   (routed ? pairs : plan_.group_tokens) >= fewest_amx_tokens;
        case Product::Panels: return floats();
        default:
            return has_float_weights() && !machine_.keeps_to_one_kernel() &&
                   (product_ == Product::Dots || suits_float_strips());
        }
    }

    Solved<StripPlan> best() {
        // An expert's tokens vary about their mean, and each further block unpacks its weights
        // again.
        const uint64_t wanted =
            routed ? std::min(2 * uint64_t{plan_.group_tokens} + 2, pairs) : plan_.group_tokens;
        Blocking blocking{.tokens = even_block(wanted, 128),
                          .strips = 4U,
                          .repeat_prologue =
                              uint64_t{params.activations.rows()} * weight.shape[0] <=
                              repeated_activations};
        // Enough tasks for the workers to even out their speeds, and their experts' tokens.
        const bool is_uneven = routed && !params.mixes && plan_.group_tokens > 1;
        const uint64_t tasks_each = is_uneven && !machine_.is_npu() ? 16 : 4;
        while (lay_out(blocking) < tasks_each * machine_.workers && blocking.strips > 1) {
            blocking.strips /= 2;
        }
        while (!solution_.scratch.fits(machine_) && shrink(blocking)) {
            lay_out(blocking);
        }
        fill_last_round(blocking);
        for (const MatMulPart& part : parts) {
            solution_.bytes_moved += uint64_t{plan_.token_blocks - 1} * weight_of(part).bytes();
        }
        finish(plan_, solution_);
        return std::move(solution_);
    }

private:
    [[nodiscard]] bool floats() const { return plan_.format == ActivationFormat::Floats; }
    [[nodiscard]] bool has_float_weights() const {
        return every_weight([](const View& view) { return !info(view.type).quantised(); });
    }

    /// The choice changes the order of the sums, so the workers have no say in it.
    [[nodiscard]] bool suits_float_strips() const {
        return with_most_workers(machine_).worker_scratch() >=
                   3 * tile_rows * float_strip_row_bytes &&
               every_weight([&](const View& view) {
                   return view.type != Type::F8_E4M3 &&
                          row_bytes(view.type, view.shape[0]) % machine_.vector_bytes == 0;
               });
    }

    /// The block size, up to `most`, that cuts `count` most evenly.
    [[nodiscard]] uint32_t even_block(uint64_t count, uint64_t most) const {
        const uint64_t even = ceil_div(count, ceil_div(count, most));
        return static_cast<uint32_t>(
            std::min(count, align_up(even, product_ == Product::Amx ? amx_tokens : 4)));
    }

    /// A prompt's tasks take equally long, so a host's workers go through them in rounds. If some
    /// would be idle in the last, smaller tasks may end sooner.
    void fill_last_round(const Blocking& largest) {
        if (machine_.is_npu() || routed || largest.tokens < least_even_tokens ||
            solution_.phases.back() % machine_.workers == 0) {
            return;
        }
        const auto time = [&](const Blocking& blocking) {
            cut_columns(blocking.strips, plan_);
            const uint64_t tasks = uint64_t{plan_.groups} * plan_.column_tasks *
                                   ceil_div(plan_.group_tokens, blocking.tokens);
            return real(ceil_div(tasks, machine_.workers)) * blocking.strips *
                   (blocking.tokens + packing_tokens);
        };
        Blocking best = largest;
        for (Blocking trial = largest; trial.tokens >= least_even_tokens;
             trial.tokens = even_block(plan_.group_tokens, trial.tokens - amx_tokens)) {
            for (trial.strips = largest.strips; trial.strips > 0; trial.strips /= 2) {
                best = time(trial) < 0.97 * time(best) ? trial : best;
            }
        }
        lay_out(best);
    }

    static bool shrink(Blocking& blocking) {
        if (blocking.strips > 1) {
            blocking.strips /= 2;
        } else if (blocking.repeat_prologue) {
            blocking.repeat_prologue = false;
        } else if (blocking.tokens > 8) {
            blocking.tokens = align_up(blocking.tokens / 2, 4);
        } else {
            return false;
        }
        return true;
    }

    /// Whether the kernels can read the activations where they are.
    [[nodiscard]] bool source_will_do() const {
        const RowProgram& program = params.activations;
        const View& source = op.operands[program.source.tensor];
        return floats() && !routed && program.steps.count == 0 &&
               program.source.index == no_operand && source.type == Type::F32 &&
               source.contiguous() && source.rows() == program.rows() &&
               (product_ == Product::Panels || source.shape[0] % 32 == 0) &&
               source.bytes() <= UINT32_MAX;
    }

    /// Long rows are an odd number of vectors apart, so that they fall in different cache sets. Dot
    /// products read whole vectors.
    [[nodiscard]] uint64_t float_stride(uint64_t columns) const {
        if (columns >= 128) {
            return (ceil_div(columns, 32) | 1) * region_alignment;
        }
        return align_up(columns * sizeof(float),
                        product_ == Product::Panels ? 1 : machine_.vector_bytes);
    }

    void lay_out_activations(bool repeat_prologue) {
        const uint64_t columns = weight.shape[0];
        const uint64_t tokens = params.activations.rows();
        solution_.phases.clear();
        solution_.workspace_bytes = 0;
        if (source_will_do()) {
            plan_.home = ActivationHome::Source;
            plan_.token_stride = static_cast<uint32_t>(columns * sizeof(float));
            return;
        }
        // Records go span by span, so that a panel meets its tokens in one stream.
        const uint64_t token_stride = floats() ? float_stride(columns) : record_bytes;
        const uint64_t spans = floats() ? 1 : ceil_div(columns, span_columns);
        const uint64_t prepared = tokens * token_stride * spans;
        const uint64_t routing = routed ? routing_words(weight.shape[2] + 1, pairs) * 4 : 0;
        plan_.token_stride = static_cast<uint32_t>(token_stride);
        plan_.span_stride = static_cast<uint32_t>(floats() ? 0 : tokens * token_stride);
        plan_.routing_at = static_cast<uint32_t>(prepared);
        const uint32_t widest = machine_.worker_scratch() < 131072 ? 256 : 2048;
        plan_.pieces = plan_program(op, machine_, widest, params.activations, solution_.scratch);
        plan_.pieces = spread_over_workers(plan_.pieces, machine_);
        plan_.home = repeat_prologue ? ActivationHome::Scratch : ActivationHome::Workspace;
        if (repeat_prologue) {
            plan_.prepared = solution_.scratch.take("activations", prepared + routing);
        } else {
            solution_.workspace_bytes = prepared + routing;
            solution_.phases.push_back(plan_.pieces.tasks());
        }
    }

    void lay_out_weights() {
        uint64_t piece = 0;
        bool retiles = false;
        bool packs = plan_.token_block > 1;
        for (const MatMulPart& part : parts) {
            const View& own = weight_of(part);
            if (product_ == Product::Strips) {
                const uint64_t row = row_bytes(own.type, own.shape[0]);
                piece = std::max(piece, tile_rows * std::min<uint64_t>(row, float_strip_row_bytes));
                continue;
            }
            const bool dots = product_ == Product::Dots;
            const uint64_t columns =
                std::min<uint64_t>(own.shape[0], dots ? dot_columns : span_columns);
            const uint64_t tiles = ceil_div(columns, info(own.type).block) *
                                   align_up(tile_bytes(own.type), region_alignment);
            const bool plain = !own.tiled || own.shape[1] % tile_rows != 0;
            const uint64_t rows = (dots ? dot_rows : tile_rows) *
                                  align_up(row_bytes(own.type, columns), region_alignment);
            piece = std::max({piece, plain ? rows : 0, info(own.type).quantised() ? tiles : 0});
            retiles = retiles || plain;
            packs = packs || is_expanded(own.type);
        }
        constexpr uint64_t float_span = uint64_t{tile_rows} * span_columns * sizeof(float);
        ScratchLayout& scratch = solution_.scratch;
        plan_.stream = scratch.take_stream(machine_, 1, piece);
        if (floats()) {
            plan_.retiled = scratch.take("expanded", !has_float_weights() ? float_span : 0);
            plan_.panel = scratch.take("panel", product_ == Product::Panels ? float_span : 0);
        } else {
            plan_.retiled = scratch.take("retiled", retiles ? piece : 0);
            plan_.panel = scratch.take("panel", packs ? quantised_panel_bytes : 0);
        }
    }

    /// Returns the number of tasks that multiply.
    uint64_t lay_out(const Blocking& blocking) {
        solution_.scratch = {};
        plan_.token_block = blocking.tokens;
        plan_.token_blocks = ceil_div(plan_.group_tokens, blocking.tokens);
        cut_columns(blocking.strips, plan_);
        lay_out_activations(blocking.repeat_prologue);
        lay_out_weights();
        const uint64_t sum_rows = 1 + uint64_t{blocking.tokens} * (params.paired ? 2 : 1);
        plan_.tokens = solution_.scratch.take("tokens", uint64_t{blocking.tokens} * 8);
        plan_.sums = solution_.scratch.take("sums", sum_rows * plan_.task_columns * 4);
        plan_.slots =
            solution_.scratch.take("slots", params.mixes ? pairs * plan_.task_columns * 4 : 0);
        const uint64_t blocks = params.mixes ? 1 : uint64_t{plan_.groups} * plan_.token_blocks;
        solution_.phases.push_back(blocks * plan_.column_tasks);
        return solution_.phases.back();
    }

    const Machine& machine_;
    Product product_;
    Solved<StripPlan> solution_;
    StripPlan& plan_ = solution_.plan;
};

/// The GEMV has the same dot products for float weights, and fetches them while earlier ops run,
/// which the estimate of one op cannot show.
bool leaves_to_gemv(const Op& op, const Machine& machine) {
    const Kernel& gemv = kernels()[static_cast<size_t>(code_of<MatmulGemvKernel>)];
    return !machine.preferred[static_cast<size_t>(code_of<MatmulFloatStripsKernel>)] &&
           !machine.is_switched_off(gemv.code) && gemv.solve(op, machine);
}

template <Product Way>
Result<Solved<StripPlan>> solve_strips(const Op& op, const MatMulOp& params,
                                       const Machine& machine) {
    StripSolver solver({op, params}, machine, Way);
    if (!solver.accepts() || (Way == Product::Strips && leaves_to_gemv(op, machine))) {
        return declined();
    }
    return solver.best();
}

/// A tile of quantised weights is 8 dot products, and as much again to unpack. In those units,
/// `scripts/bench --amx` gives 3 for a token on AMX, and 44 to unpack and to fill its pipeline. It
/// takes 16 tokens at once, but leaves an expert that has few to the vector units.
///
/// A tile of floats is 32 multiply-adds, which dot products must also load and convert.
/// Transposing it into a panel was measured to pay from ten tokens on.
template <Product Way> void price_strips(const MatMulParams& params, Terms& terms) {
    constexpr double of_token[] = {8, 3, 64, 32, 32};
    constexpr double of_pass[] = {8, 44, 0, 9.5 * 32, 0};
    constexpr auto way = static_cast<size_t>(Way);
    const uint32_t together = Way == Product::Amx && params.experts == no_operand ? amx_tokens : 1;
    const double repeats = params.home == ActivationHome::Scratch ? terms.workers : 1;
    price_matmul(params, params,
                 {.prepared_rows = params.home == ActivationHome::Source
                                       ? 0
                                       : repeats * params.activations.rows(),
                  .super_blocks = params.format == ActivationFormat::SuperBlocks,
                  .tile = Way == Product::Blocks && params.token_block > 1 ? "packed-tile" : "tile",
                  .tile_packets = of_pass[way] + together * of_token[way],
                  .token_packets = of_token[way],
                  .tokens_together = together},
                 terms);
}

void try_blocks(Trial& trial) {
    try_quantised(trial, 1, 1e-4);
    try_quantised(trial, 5, 1e-4);
    try_matmul(trial, Type::Q4_0, tile_rows, 4, 1e-4, Form::Routed);
}

/// Two whole tiles of tokens and an odd part of one; then experts, whose tokens are gathered.
void try_amx(Trial& trial) {
    try_quantised(trial, 2 * amx_tokens + 3, 1e-4);
    try_matmul(trial, Type::Q4_K, tile_rows, 2 * fewest_amx_tokens, 1e-4, Form::Routed);
}

template <uint64_t Tokens> void try_floats(Trial& trial) {
    try_matmul(trial, Type::F16, 36, Tokens, 1e-4);
    try_matmul(trial, Type::F32, 8, Tokens, 1e-4);
}

} // namespace

template <> Definition<MatmulKernel> define() {
    return {"matmul", "Quantised weights by 8-bit activations, on vector units.",
            solve_strips<Product::Blocks>, price_strips<Product::Blocks>, try_blocks};
}

template <> Definition<MatmulAmxKernel> define() {
    return {"matmul-amx", "The same sums on a host's AMX, 16 tokens at a time.",
            solve_strips<Product::Amx>, price_strips<Product::Amx>, try_amx};
}

template <> Definition<MatmulFloatDotsKernel> define() {
    return {"matmul-float-dots", "Float weights by a few tokens, as dot products.",
            solve_strips<Product::Dots>, price_strips<Product::Dots>, try_floats<3>};
}

template <> Definition<MatmulFloatPanelsKernel> define() {
    return {"matmul-float-panels", "Any weights by F32 activations, as outer products.",
            solve_strips<Product::Panels>, price_strips<Product::Panels>, try_floats<7>};
}

template <> Definition<MatmulFloatStripsKernel> define() {
    return {"matmul-float-strips", "Dot products of float weights, a whole strip at once.",
            solve_strips<Product::Strips>, price_strips<Product::Strips>, try_floats<3>};
}

} // namespace hexloom
