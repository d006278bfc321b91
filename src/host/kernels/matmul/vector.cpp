#include <algorithm>
#include <span>

#include "batch/weight_tiles.h"
#include "host/kernels/hmx.h"
#include "host/kernels/rows.h"
#include "host/solve/gemv.h"
#include "host/solve/solvers.h"

namespace hexloom {
namespace {

/// From this many tokens on, transposing float weights into panels pays.
constexpr uint32_t panel_tokens = 10;
/// Up to this many activations, preparing them in every worker is cheaper than a barrier.
constexpr uint64_t repeated_activations = 16384;

ActivationFormat format_for(Type weights, bool float_activations) {
    if (!info(weights).quantised() || float_activations) {
        return ActivationFormat::Floats;
    }
    if (weights == Type::NVFP4) {
        return ActivationFormat::HalfBlocks;
    }
    return info(weights).block == 256 ? ActivationFormat::SuperBlocks : ActivationFormat::Blocks;
}

Result<> check_part(const Op& op, const MatMulOp& params, const MatMulPart& part) {
    const View& weight = op.operands[part.weight];
    const View& first = op.operands[params.parts[0].weight];
    if (!is_real(weight.type)) {
        return error("its weights are {}", info(weight.type).name);
    }
    if (!weight.dense_rows()) {
        return error("its weights are transposed");
    }
    if (format_for(weight.type, params.float_activations) !=
        format_for(first.type, params.float_activations)) {
        return error("its weights need activations in different formats");
    }
    if (weight.shape[2] != first.shape[2] || weight.shape[3] != first.shape[3]) {
        return error("its weights have different numbers of planes");
    }
    if (part.output != no_operand && !is_float(op.operands[part.output].type)) {
        return error("it cannot write {}", info(op.operands[part.output].type).name);
    }
    for (const Step& step : part.epilogue) {
        if (Result<> fine = check_step(op, step); !fine) {
            return fine;
        }
    }
    return Done{};
}

/// What may be traded for scratch.
struct Blocking {
    uint32_t tokens;
    uint32_t strips;
    bool repeat_prologue;
};

class MatMulSolver {
public:
    MatMulSolver(const Op& op, const Machine& machine)
        : op_(op), machine_(machine), params_(op.as<MatMulOp>()),
          parts_(params_.parts, params_.part_count), weight_(op.operands[parts_[0].weight]),
          pairs_(params_.mixes ? op.operands[params_.experts].elements()
                               : op.operands[parts_[0].output].rows()),
          routed_(params_.experts != no_operand) {
        const uint64_t matrices = weight_.shape[2] * weight_.shape[3];
        tiling_.format = format_for(weight_.type, params_.float_activations);
        tiling_.groups = static_cast<uint32_t>(routed_ ? std::min(matrices, pairs_) : matrices);
        tiling_.group_tokens = static_cast<uint32_t>(ceil_div(pairs_, tiling_.groups));
        tiling_.groups += routed_ && pairs_ > matrices ? 1 : 0; // for slots that are skipped
        tiling_.float_panels = floats() && (tiling_.group_tokens >= panel_tokens ||
                                            any_quantised() || machine.keeps_to_one_kernel());
        tiling_.float_strips = floats() && !tiling_.float_panels && suits_float_strips();
        // A unit that each worker has to itself works on the same panels as the vector units.
        const MatrixUnit* unit = machine.matrix_unit_for(Type::I8);
        tiling_.on_amx = unit != nullptr && !unit->shared && machine.matmul >= Ceiling::Matrix &&
                         tiling_.group_tokens >= unit->rows && !floats() &&
                         tiling_.format != ActivationFormat::HalfBlocks;
    }

    Solved<MatMulTiling> best() {
        // An expert's tokens vary about their mean, and each further block unpacks its weights
        // again.
        const uint64_t wanted = routed_ ? std::min(2 * uint64_t{tiling_.group_tokens} + 2, pairs_)
                                        : tiling_.group_tokens;
        Blocking blocking{.tokens = even_block(wanted, 128),
                          .strips = 4U,
                          .repeat_prologue =
                              uint64_t{params_.activations.rows()} * weight_.shape[0] <=
                              repeated_activations};
        // Enough tasks for the workers to even out their speeds.
        while (lay_out(blocking) < uint64_t{4} * machine_.workers && blocking.strips > 1) {
            blocking.strips /= 2;
        }
        while (!solution_.scratch.fits(machine_) && shrink(blocking)) {
            lay_out(blocking);
        }
        return finished(kernel_name());
    }

private:
    Solved<MatMulTiling> finished(const char* kernel) {
        solution_.kernel = kernel;
        for (const MatMulPart& part : parts_) {
            const View& weight = op_.operands[part.weight];
            const uint64_t passes = ceil_div(tiling_.group_tokens, tiling_.token_block);
            solution_.bytes_moved += (passes - 1) * weight.bytes();
            solution_.multiply_adds += pairs_ * weight.shape[0] * weight.shape[1];
            if (routed_) { // at the least, since two tokens may choose the same expert
                const uint64_t experts = weight.shape[2];
                solution_.bytes_skipped +=
                    weight.bytes() / experts * (experts - std::min(experts, pairs_));
            }
        }
        solution_.split = {.columns = tiling_.task_columns};
        return std::move(solution_);
    }

    [[nodiscard]] bool floats() const { return tiling_.format == ActivationFormat::Floats; }
    [[nodiscard]] bool any_quantised() const {
        return std::ranges::any_of(parts_, [&](const MatMulPart& part) {
            return info(op_.operands[part.weight].type).quantised();
        });
    }

    /// The choice changes the order of the sums, so the workers have no say in it.
    [[nodiscard]] bool suits_float_strips() const {
        return machine_.dma &&
               with_most_workers(machine_).worker_scratch() >=
                   3 * tile_rows * float_strip_row_bytes &&
               std::ranges::all_of(parts_, [&](const MatMulPart& part) {
                   const View& weight = op_.operands[part.weight];
                   return weight.type != Type::F8_E4M3 &&
                          row_bytes(weight.type, weight.shape[0]) % machine_.vector_bytes == 0;
               });
    }

    [[nodiscard]] const char* kernel_name() const {
        if (tiling_.float_strips) {
            return "float-strips";
        }
        if (floats()) {
            return tiling_.float_panels ? "float-panels" : "float-dots";
        }
        if (!weight_.tiled) {
            return "retiled";
        }
        if (tiling_.on_amx) {
            return "amx-panels";
        }
        if (tiling_.group_tokens > 1) {
            return "tiled-panels";
        }
        // An op is priced by its kernel's name, and with DMA "tiled-vector" is that of gemv.cpp.
        return machine_.dma ? "tiled-spans" : "tiled-vector";
    }

    /// The block size, up to `most`, that cuts `count` most evenly.
    [[nodiscard]] uint32_t even_block(uint64_t count, uint64_t most) const {
        const uint64_t even = ceil_div(count, ceil_div(count, most));
        return static_cast<uint32_t>(
            std::min(count, align_up(even, tiling_.on_amx ? amx_tokens : 4)));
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
        const RowProgram& program = params_.activations;
        const View& source = op_.operands[program.source.tensor];
        return floats() && !routed_ && program.steps.count == 0 &&
               program.source.index == no_operand && source.type == Type::F32 &&
               source.contiguous() && source.rows() == program.rows() &&
               (tiling_.float_panels || source.shape[0] % 32 == 0) && source.bytes() <= UINT32_MAX;
    }

    /// Long rows are an odd number of vectors apart, so that they fall in different cache sets. Dot
    /// products read whole vectors.
    [[nodiscard]] uint64_t float_stride(uint64_t columns) const {
        if (columns >= 128) {
            return (ceil_div(columns, 32) | 1) * region_alignment;
        }
        return align_up(columns * sizeof(float), tiling_.float_panels ? 1 : machine_.vector_bytes);
    }

    void lay_out_activations(bool repeat_prologue) {
        const uint64_t columns = weight_.shape[0];
        const uint64_t tokens = params_.activations.rows();
        solution_.phases.clear();
        solution_.workspace_bytes = 0;
        if (source_will_do()) {
            tiling_.home = ActivationHome::Source;
            tiling_.token_stride = static_cast<uint32_t>(columns * sizeof(float));
            return;
        }
        // Records go span by span, so that a panel meets its tokens in one stream.
        const uint64_t token_stride = floats() ? float_stride(columns) : record_bytes;
        const uint64_t spans = floats() ? 1 : ceil_div(columns, span_columns);
        const uint64_t prepared = tokens * token_stride * spans;
        const uint64_t routing = routed_ ? routing_words(weight_.shape[2] + 1, pairs_) * 4 : 0;
        tiling_.token_stride = static_cast<uint32_t>(token_stride);
        tiling_.span_stride = static_cast<uint32_t>(floats() ? 0 : tokens * token_stride);
        tiling_.routing_at = static_cast<uint32_t>(prepared);
        const uint32_t widest = machine_.worker_scratch() < 131072 ? 256 : 2048;
        tiling_.pieces =
            plan_program(op_, machine_, widest, params_.activations, solution_.scratch);
        tiling_.home = repeat_prologue ? ActivationHome::Scratch : ActivationHome::Workspace;
        if (repeat_prologue) {
            tiling_.prepared = solution_.scratch.take("activations", prepared + routing);
        } else {
            solution_.workspace_bytes = prepared + routing;
            solution_.phases.push_back(tiling_.pieces.tasks());
        }
    }

    void lay_out_weights() {
        uint64_t piece = 0;
        bool retiles = false;
        bool packs = tiling_.token_block > 1;
        for (const MatMulPart& part : parts_) {
            const View& weight = op_.operands[part.weight];
            if (tiling_.float_strips) {
                const uint64_t row = row_bytes(weight.type, weight.shape[0]);
                piece = std::max(piece, tile_rows * std::min<uint64_t>(row, float_strip_row_bytes));
                continue;
            }
            const bool dots = floats() && !tiling_.float_panels;
            const uint64_t columns =
                std::min<uint64_t>(weight.shape[0], dots ? dot_columns : span_columns);
            const uint64_t tiles = ceil_div(columns, info(weight.type).block) *
                                   align_up(tile_bytes(weight.type), region_alignment);
            const bool plain = !weight.tiled || weight.shape[1] % tile_rows != 0;
            const uint64_t rows = (dots ? dot_rows : tile_rows) *
                                  align_up(row_bytes(weight.type, columns), region_alignment);
            piece = std::max({piece, plain ? rows : 0, info(weight.type).quantised() ? tiles : 0});
            retiles = retiles || plain;
            packs = packs || is_expanded(weight.type);
        }
        constexpr uint64_t float_span = uint64_t{tile_rows} * span_columns * sizeof(float);
        ScratchLayout& scratch = solution_.scratch;
        tiling_.stream = scratch.take_stream(machine_, 1, piece);
        if (floats()) {
            tiling_.retiled = scratch.take("expanded", any_quantised() ? float_span : 0);
            tiling_.panel = scratch.take("panel", tiling_.float_panels ? float_span : 0);
        } else {
            tiling_.retiled = scratch.take("retiled", retiles ? piece : 0);
            tiling_.panel = scratch.take("panel", packs ? quantised_panel_bytes : 0);
        }
    }

    /// Returns the number of tasks that multiply.
    uint64_t lay_out(const Blocking& blocking) {
        solution_.scratch = {};
        tiling_.token_block = blocking.tokens;
        tiling_.token_blocks = ceil_div(tiling_.group_tokens, blocking.tokens);
        tiling_.task_columns = blocking.strips * tile_rows;
        tiling_.column_tasks = 0;
        for (size_t i = 0; i < (params_.paired ? 1 : parts_.size()); ++i) {
            tiling_.part_tasks[i] = static_cast<uint32_t>(
                ceil_div(op_.operands[parts_[i].weight].shape[1], tiling_.task_columns));
            tiling_.column_tasks += tiling_.part_tasks[i];
        }
        lay_out_activations(blocking.repeat_prologue);
        lay_out_weights();
        const uint64_t sum_rows = 1 + uint64_t{blocking.tokens} * (params_.paired ? 2 : 1);
        tiling_.tokens = solution_.scratch.take("tokens", uint64_t{blocking.tokens} * 8);
        tiling_.sums = solution_.scratch.take("sums", sum_rows * tiling_.task_columns * 4);
        tiling_.slots =
            solution_.scratch.take("slots", params_.mixes ? pairs_ * tiling_.task_columns * 4 : 0);
        const uint64_t blocks = params_.mixes ? 1 : uint64_t{tiling_.groups} * tiling_.token_blocks;
        solution_.phases.push_back(blocks * tiling_.column_tasks);
        return solution_.phases.back();
    }

    const Op& op_;
    const Machine& machine_;
    Solved<MatMulTiling> solution_;
    MatMulTiling& tiling_ = solution_.tiling;
    const MatMulOp& params_;
    std::span<const MatMulPart> parts_;
    const View& weight_;
    uint64_t pairs_; ///< of a token and a matrix: the rows of an output
    bool routed_;
};

} // namespace

Result<Solved<MatMulTiling>> solve_op(const Op& op, const MatMulOp& params,
                                      const Machine& machine) {
    if (machine.matmul == Ceiling::Refuse) {
        return error("MM_SELECT is 0");
    }
    if (const Result<> fine = check_program(op, params.activations); !fine) {
        return fine.error();
    }
    for (const MatMulPart& part : std::span(params.parts, params.part_count)) {
        if (const Result<> fine = check_part(op, params, part); !fine) {
            return fine.error();
        }
    }
    const uint64_t experts = op.operands[params.parts[0].weight].shape[2];
    if (params.mixes && op.operands[params.experts].elements() / experts >= matrix_side) {
        return error("each expert has enough tokens for tasks of its own");
    }
    for (const Step& step : params.after_mixing) {
        if (const Result<> fine = check_step(op, step); !fine) {
            return fine.error();
        }
    }
    if (std::optional<Solved<MatMulTiling>> gemm = solve_gemm(op, params, machine)) {
        return std::move(*gemm);
    }
    if (std::optional<Solved<MatMulTiling>> gemv = solve_gemv(op, params, machine)) {
        return std::move(*gemv);
    }
    return MatMulSolver(op, machine).best();
}

std::string describe_tasks(const MatMulTiling& tiling) {
    return text(" of {} x {} outputs", tiling.token_block, tiling.task_columns);
}

} // namespace hexloom
