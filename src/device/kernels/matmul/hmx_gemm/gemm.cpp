// The phases and tasks of a matmul on the matrix unit. A worker holds the unit for all of a block's
// products with its strips, and meanwhile the others unpack, drain and wait for DMA.

#ifdef HEXLOOM_SCRATCHPAD

#include "device/kernels/matmul/hmx_gemm/gemm.h"

#include "device/kernels/matmul/hmx_gemm/drain.h"
#include "device/kernels/matmul/hmx_gemm/kernel.h"
#include "device/kernels/matmul/routing.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Neighbouring rows of panels whose tokens meet the same matrix.
struct TokenBlock {
    uint32_t matrix; ///< a plane of the weights, or an expert
    uint32_t first;  ///< of that matrix's tokens
    uint32_t tokens;
    uint32_t row; ///< of panels, within the round
};

class Gemm final : RowSink {
public:
    explicit Gemm(const Call& call)
        : call_(call), params_(call.params<MatMulParams>()), plan_(params_.gemm),
          ids_(call.tensor(params_.experts)),
          shape_(call.tensor(params_.parts[0].output).desc->shape),
          weight_shape_(call.tensor(params_.parts[0].weight).desc->shape),
          routing_(ids_ ? call.workspace() : nullptr, weight_shape_[2]),
          tiles_(first_tile_from(call.scratch<uint8_t>(plan_.tiles))),
          step_(call.phase() - (ids_ ? 1 : 0)), panel_shift_(__builtin_ctz(plan_.panel_tokens())) {}

    /// Runs this task and all others that the worker gets.
    void run(Call& call, uint32_t task) {
        if (ids_ && call.phase() == 0) {
            routing_.sort(call, ids_);
            return;
        }
        find_panels();
        if (step_ % 2 != 0) {
            constants().write(gemm_sum_shift, plan_.format);
            find_nonfinite_tokens();
        }
        do {
            step_ % 2 == 0 ? pack(task) : multiply(task);
        } while (call.next(task));
        finish_writing();
    }

private:
    [[nodiscard]] TileConstants& constants() const {
        return *reinterpret_cast<TileConstants*>(tiles_);
    }
    [[nodiscard]] uint32_t rows_of(uint32_t tokens) const {
        return (tokens + plan_.panel_tokens() - 1) >> panel_shift_;
    }
    [[nodiscard]] uint32_t columns_of(uint32_t chunk) const {
        return smaller(plan_.chunk_columns, weight_shape_[0] - chunk * plan_.chunk_columns);
    }
    [[nodiscard]] U32* factors_of(Tile* panel) const {
        return vectors_of(panel + plan_.chunk_tiles());
    }

    void find_panels() {
        const uint32_t count = plan_.round_rows * plan_.chunks;
        const uint32_t slots = plan_.panel_slots;
        const size_t size = plan_.panel_tiles();
        for (uint32_t i = 0, owner = 0; i < count; ++owner) {
            Tile* panel = first_tile_from(call_.worker().scratches[owner] + plan_.tiles.offset) +
                          plan_.panels_at();
            for (const uint32_t end = smaller(count, i + slots); i < end; ++i, panel += size) {
                panels_[i] = panel;
            }
        }
    }

    /// Calls use(block) for some rows of this round, cut where the matrix changes.
    template <class Use> void each_block(uint32_t row, uint32_t rows, const Use& use) {
        const uint32_t base = step_ / 2 * plan_.round_rows;
        const uint32_t end = base + row + rows;
        row += base;
        const uint32_t groups = ids_ ? routing_.experts_in_use() : params_.groups;
        if (!ids_ && groups > 1) {
            group_ = row / rows_of(params_.group_tokens);
            group_top_ = group_ * rows_of(params_.group_tokens);
        } else if (row < group_top_) {
            group_ = group_top_ = 0;
        }
        for (uint32_t group = group_, top = group_top_; group < groups && row < end; ++group) {
            group_ = group;
            group_top_ = top;
            const uint32_t matrix = ids_ ? routing_.expert(group) : group;
            const uint32_t tokens = ids_ ? routing_.pair_count(matrix) : params_.group_tokens;
            const uint32_t stop = smaller(end, top + rows_of(tokens));
            while (row < stop) {
                const uint32_t some = smaller(plan_.block_rows, stop - row);
                const uint32_t first = (row - top) << panel_shift_;
                use(TokenBlock{matrix, first, smaller(some << panel_shift_, tokens - first),
                               row - base});
                row += some;
            }
            top += rows_of(tokens);
        }
    }

    /// The output rows of some of a matrix's tokens. `room` takes their list, if they need one.
    TokenRows output_rows(uint32_t matrix, uint32_t first, uint32_t count, uint32_t* room) const {
        if (ids_) {
            return {.count = count, .list = routing_.pairs(matrix) + first};
        }
        if (params_.groups == 1) {
            return {count, first};
        }
        // A weight's plane meets a run of planes along axis 2, in each of a run along axis 3.
        const uint32_t run = shape_[1] * (shape_[2] / weight_shape_[2]);
        const uint32_t volume = matrix / weight_shape_[2] * (shape_[3] / weight_shape_[3]);
        const auto row_of = [&](uint32_t token) {
            return (volume + token / run) * shape_[1] * shape_[2] +
                   matrix % weight_shape_[2] * run + token % run;
        };
        if (first % run + count <= run) {
            return {count, row_of(first)};
        }
        for (uint32_t i = 0; i < count; ++i) {
            room[i] = row_of(first + i);
        }
        return {.count = count, .list = room};
    }

    float* destination(const Position& /*at*/) override { return nullptr; }

    /// Takes the next token's values: one chunk, or all.
    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        if (weights_ != nullptr) {
            float* weighted = call_.scratch(params_.pieces.scratch.operand);
            norm_factor_ = weigh_token(norm_, weights_, values, at.count, weighted);
            values = weighted;
        }
        for (uint32_t done = 0; done < at.count; done += plan_.chunk_columns) {
            put_chunk(values + done);
        }
    }

    /// A norm's weights, if the program ends by multiplying whole rows by them.
    [[nodiscard]] const F32* norm_weights(const RowProgram& program) const {
        if (program.steps.count == 0 || program.steps.back().op != StepOp::Mul ||
            params_.pieces.chunk < program.shape[0] || program.shape[0] % (2 * lanes) != 0) {
            return nullptr;
        }
        const Tensor weights = call_.tensor(program.steps.back().operand);
        const uint32_t one_row[4] = {program.shape[0], 1, 1, 1};
        const bool suits = weights.shape(0) == program.shape[0] &&
                           has_even_rows(weights, one_row) &&
                           reinterpret_cast<uintptr_t>(weights.data) % vector_bytes == 0;
        return suits ? reinterpret_cast<const F32*>(weights.data) : nullptr;
    }

    void put_chunk(const float* values) {
        Tile* panel = panels_[chunk_ * plan_.round_rows + panel_row_];
        const U32 factor = pack_token(packing_, values, columns_of(chunk_), token_, panel);
        F32 all = from_bits(factor);
        if (weights_ != nullptr) {
            const F32 norm = from_bits(norm_factor_);
            all = keep_nonfinite(larger_magnitude(all, norm), norm_ != nullptr ? all * norm : all);
        }
        if (plan_.folded_steps != 0) {
            all = multiply_any(all, routing_weights_[token_ % gemm_pack_tokens]);
        }
        factors_of(panel)[token_] = bits(all);
        if (++chunk_ == plan_.chunks) {
            chunk_ = 0;
            ++token_;
        }
    }

    void pack(uint32_t task) {
        panel_row_ = task * gemm_pack_tokens >> panel_shift_;
        token_ = task * gemm_pack_tokens & (plan_.panel_tokens() - 1);
        each_block(panel_row_, 1, [&](const TokenBlock& block) {
            if (token_ >= block.tokens) {
                return;
            }
            uint32_t rows[gemm_pack_tokens];
            const TokenRows outputs =
                output_rows(block.matrix, block.first + token_,
                            smaller(gemm_pack_tokens, block.tokens - token_), rows);
            const uint32_t inputs = params_.activations.shape[1];
            const uint8_t* routing_weights =
                plan_.folded_steps != 0 ? call_.tensor(params_.parts[0].epilogue.at[0].operand).data
                                        : nullptr;
            for (uint32_t i = 0; i < outputs.count; ++i) {
                rows[i] = outputs[i];
                if (routing_weights != nullptr) {
                    routing_weights_[i] = read_as<float>(routing_weights + rows[i] * sizeof(float));
                }
                if (ids_ && inputs != shape_[1]) {
                    const uint32_t token = rows[i] / shape_[1];
                    rows[i] = token * inputs + (inputs == 1 ? 0 : rows[i] % shape_[1] % inputs);
                }
            }
            pack_rows(rows, outputs.count);
        });
    }

    /// Leaves a program's last steps to `put` where that can do them, and counts the others.
    uint32_t steps_before_packing(const RowProgram& program) {
        uint32_t count = program.steps.count;
        weights_ = norm_weights(program);
        if (weights_ == nullptr) {
            return count;
        }
        --count;
        if (count > 0 && program.steps.begin()[count - 1].op == StepOp::RmsNorm) {
            norm_ = program.steps.begin() + --count;
        }
        return count;
    }

    /// Neighbouring rows, through the weights' stream: that is idle in this phase, and larger than
    /// the program's.
    void pack_whole_rows(Piece rows, uint32_t pitch) {
        constexpr uint32_t together = 2; // so that packing overlaps the later copies
        auto* values = call_.scratch<uint8_t>(params_.stream);
        CopyTicket tickets[gemm_pack_tokens / together];
        for (size_t i = 0; i < rows.rows; i += together) {
            const Piece some{rows.data + i * rows.stride,
                             smaller<uint32_t>(together, rows.rows - i), rows.row_bytes,
                             rows.stride};
            tickets[i / together] = call_.start_copy(some, values + i * pitch, pitch);
        }
        for (uint32_t i = 0; i < rows.rows; ++i, values += pitch) {
            if (i % together == 0) {
                call_.finish_copy(tickets[i / together]);
            }
            put(0, {0, params_.activations.shape[0], {}}, reinterpret_cast<const float*>(values));
        }
    }

    void pack_rows(const uint32_t* rows, uint32_t count) {
        const RowProgram& program = params_.activations;
        const uint32_t steps = steps_before_packing(program);
        const Tensor source = call_.tensor(program.source.tensor);
        const bool plain = steps == 0 && program.source.index == no_operand &&
                           has_even_rows(source, program.shape);
        const uint32_t bytes = program.shape[0] * uint32_t{sizeof(float)};
        if (const uint32_t pitch = streamed_pitch(bytes);
            plain && !ids_ && params_.groups == 1 && count * pitch <= params_.stream.bytes) {
            pack_whole_rows({source.row(*rows), count, bytes, source.stride(1)}, pitch);
            return;
        }
        if (!plain || weights_ != nullptr) {
            const uint32_t pieces = params_.pieces.chunk < program.shape[0] ? plan_.chunks : 1;
            RowProgram own = program;
            own.steps.count = steps;
            for (uint32_t i = 0, run = 1; i < count; i += run) {
                for (run = 1; i + run < count && rows[i + run] == rows[i] + run;) {
                    ++run;
                }
                run_program(call_, own, params_.pieces, rows[i] * pieces, run * pieces, *this);
            }
            return;
        }
        uint32_t chunk = 0;
        const auto piece_at = [&](uint32_t) HEXLOOM_LAMBDA {
            const Piece piece{source.row(*rows) + chunk * sizeof(float) * plan_.chunk_columns, 1,
                              columns_of(chunk) * uint32_t{sizeof(float)}};
            if (++chunk == plan_.chunks) {
                chunk = 0;
                ++rows;
            }
            return piece;
        };
        stream<gemm_pack_slots>(call_, params_.stream, count * plan_.chunks, piece_at,
                                [&](uint32_t, const Piece& piece) HEXLOOM_LAMBDA {
                                    put_chunk(reinterpret_cast<const float*>(piece.data));
                                });
    }

    void multiply(uint32_t task) {
        uint32_t turn = 0;
        if (plan_.shares > 1) {
            turn = task / params_.column_tasks;
            task -= turn * params_.column_tasks;
        }
        size_t part = 0;
        for (; task >= params_.part_tasks[part]; ++part) {
            task -= params_.part_tasks[part];
        }
        each_block(0, plan_.round_rows, [&](const TokenBlock& block) {
            if (turn-- == 0) {
                turn = plan_.shares - 1;
                multiply_block(params_.parts[part], task * params_.task_columns, block);
            }
        });
    }

    void multiply_block(const MatMulPart& part, uint32_t left, const TokenBlock& block) {
        const Tensor output = call_.tensor(part.output);
        const GemmEpilogue epilogue{call_,
                                    params_,
                                    shape_,
                                    output_rows(block.matrix, block.first, block.tokens,
                                                call_.scratch<uint32_t>(params_.tokens)),
                                    left,
                                    smaller(params_.task_columns, output.shape(0) - left)};
        float* sums = call_.scratch(params_.sums);
        float* partner = call_.scratch(plan_.partner);
        float* spare = call_.scratch(plan_.spare);
        unrolled<max_gemm_strips>([&](int i) HEXLOOM_LAMBDA { largest_factors_[i] = 0.0F; });
        if (params_.paired) { // first, since the last results may still be leaving `sums`
            sum_block(params_.parts[1], block, epilogue, partner);
            epilogue.run(params_.parts[1], partner, nullptr, spare);
        }
        sum_block(part, block, epilogue, sums);
        epilogue.run(part, sums, partner, spare);
        F32 largest = largest_token_factor_;
        unrolled<max_gemm_strips>([&](int i) HEXLOOM_LAMBDA {
            largest = larger_magnitude(largest, largest_factors_[i]);
        });
        if (any_lane(is_nonfinite(largest))) {
            write_nans(block, epilogue.width() / lanes, reinterpret_cast<F32*>(sums));
        }
        writing_ = epilogue.write(output, sums, written_);
    }

    /// Of all of a token's chunks. It is NaN if the token is not finite.
    [[nodiscard]] F32 largest_factor_of(const TokenBlock& block, uint32_t token) const {
        F32 largest = 0.0F;
        for (uint32_t chunk = 0; chunk < plan_.chunks; ++chunk) {
            Tile* panel = panels_[chunk * plan_.round_rows + block.row + (token >> panel_shift_)];
            largest = larger_magnitude(
                largest, from_bits(factors_of(panel)[token & (plan_.panel_tokens() - 1)]));
        }
        return largest;
    }

    void find_nonfinite_tokens() {
        each_block(0, plan_.round_rows, [&](const TokenBlock& block) {
            I32 largest = bits_as<I32>(largest_token_factor_); // a NaN factor has no sign
            for (uint32_t first = 0; first < block.tokens; first += plan_.panel_tokens()) {
                const uint32_t count = smaller(plan_.panel_tokens(), block.tokens - first);
                for (uint32_t chunk = 0; chunk < plan_.chunks; ++chunk) {
                    const auto* factors = reinterpret_cast<const I32*>(factors_of(
                        panels_[chunk * plan_.round_rows + block.row + (first >> panel_shift_)]));
                    for (uint32_t i = 0; i < count; ++i) {
                        largest = lane_larger(largest, factors[i]);
                    }
                }
            }
            largest_token_factor_ = from_bits(words_of(largest));
        });
    }

    /// A factor that is NaN does not survive qfloat's products.
    __attribute__((noinline)) void write_nans(const TokenBlock& block, uint32_t strips,
                                              F32* sums) const {
        for (uint32_t token = 0; token < block.tokens; ++token) {
            const F32 own = largest_factor_of(block, token);
#pragma GCC unroll 1
            for (uint32_t strip = 0; strip < strips; ++strip, ++sums) {
                *sums = keep_nonfinite(larger_magnitude(own, largest_factors_[strip]), *sums);
            }
        }
    }

    void finish_writing() {
        if (writing_) {
            call_.finish_copy(written_);
            writing_ = false;
        }
    }

    void sum_block(const MatMulPart& part, const TokenBlock& block, const GemmEpilogue& at,
                   float* sums) {
        const uint32_t strips = at.width() / tile_rows;
        if (ids_ && block.matrix == weight_shape_[2]) { // skipped slots
            finish_writing();
            fill(sums, block.tokens * at.width(), 0);
            return;
        }
        const Tensor weight = call_.tensor(part.weight);
        const Type type = weight.type();
        const uint32_t volume = weight_shape_[3] == 1 ? 0 : block.matrix / weight_shape_[2];
        const uint8_t* first =
            weight.row(at.left, block.matrix - volume * weight_shape_[2], volume);
        const uint32_t block_shift = __builtin_ctz(info(type).block);
        const auto rows_in = [&](uint32_t strip) {
            return smaller(tile_rows, at.columns - strip * tile_rows);
        };
        const auto is_tiled = [&](uint32_t strip) {
            return weight.desc->tiled != 0 && rows_in(strip) == tile_rows;
        };
        // Pieces count through strips, then chunks.
        struct Cursor {
            uint32_t strip = 0;
            uint32_t chunk = 0;
        } ahead, next;
        const auto advance = [&](Cursor& cursor) {
            cursor = cursor.strip + 1 < strips ? Cursor{cursor.strip + 1, cursor.chunk}
                                               : Cursor{0, cursor.chunk + 1};
        };
        const auto piece_at = [&](uint32_t) HEXLOOM_LAMBDA {
            const auto [strip, chunk] = ahead;
            advance(ahead);
            const uint32_t blocks = columns_of(chunk) >> block_shift;
            const size_t before =
                size_t{chunk * plan_.chunk_columns >> block_shift} * info(type).bytes;
            const uint8_t* top = first + size_t{strip} * tile_rows * weight.stride(1);
            return is_tiled(strip) ? Piece{top + before * tile_rows, blocks, tile_bytes(type),
                                           tile_bytes(type), true}
                                   : Piece{top + before, rows_in(strip), blocks * info(type).bytes,
                                           weight.stride(1), params_.clean_weights};
        };
        U32 factors[max_gemm_strips];
        const auto use = [&](uint32_t, const Piece& piece) HEXLOOM_LAMBDA {
            const auto [strip, chunk] = next;
            advance(next);
            factors[strip] = bits(unpack_weights(
                call_, params_,
                {type, is_tiled(strip), piece, columns_of(chunk), call_.codebook(weight)},
                tiles_ + constant_tiles + size_t{strip} * plan_.strip_tiles(),
                constants().conversions + size_t{strip} * planes_of(TileFormat::Bytes)));
            largest_factors_[strip] =
                larger_magnitude(largest_factors_[strip], from_bits(factors[strip]));
            if (next.strip == 0) {
                multiply_chunk(block, chunk, strips, factors, reinterpret_cast<F32*>(sums));
            }
        };
        stream(call_, params_.stream, strips * plan_.chunks, piece_at, use);
    }

    void multiply_chunk(const TokenBlock& block, uint32_t chunk, uint32_t strips,
                        const U32* factors, F32* sums) {
        Tile* const* panels = panels_ + chunk * plan_.round_rows + block.row;
        const TileProduct product{.format = plan_.format,
                                  .left = {.list = panels},
                                  .right = {tiles_ + constant_tiles, plan_.strip_tiles()},
                                  .sums = tiles_ + plan_.results_at(),
                                  .rows = rows_of(block.tokens),
                                  .columns = strips,
                                  .depth = ceil_div(columns_of(chunk), matrix_side),
                                  .conversions = constants().conversions,
                                  .undo = &constants().undo};
        call_.platform().multiply_tiles(call_.worker(), product);
        finish_writing();

        const size_t plane_tiles = product.plane_tiles();
        const Tile* tile = product.sums;
        for (size_t row = 0; row < product.rows; ++row) {
            for (size_t strip = 0; strip < strips; ++strip, ++tile) {
                const Drain drain{sums + (row << panel_shift_) * strips + strip, strips,
                                  factors_of(panels[row]), factors[strip]};
                if (plan_.format == TileFormat::Bytes) {
                    chunk > 0 ? drain.bytes<true>(tile, plane_tiles)
                              : drain.bytes<false>(tile, plane_tiles);
                    continue;
                }
                chunk > 0 ? drain.halves<true>(tile) : drain.halves<false>(tile);
                if (plan_.format == TileFormat::ExactHalves) {
                    drain.halves<true>(tile + plane_tiles);
                }
            }
        }
    }

    const Call& call_;
    const MatMulParams& params_;
    const GemmPlan& plan_;
    Tensor ids_;
    const uint32_t* shape_; ///< of the outputs, but for their width
    const uint32_t* weight_shape_;
    Routing routing_;
    Tile* tiles_;
    uint32_t step_; ///< twice the round, plus one if this phase multiplies
    uint32_t panel_shift_;
    Packing packing_ = plan_.format == TileFormat::Bytes ? Packing::Bytes
                       : is_float(call_.tensor(params_.parts[0].weight).type())
                           ? Packing::Halves
                           : Packing::SwappedHalves;
    Tile* panels_[max_gemm_panels]; ///< [chunk][row]

    // The matrix that was looked at last, and its first row of panels.
    uint32_t group_ = 0;
    uint32_t group_top_ = 0;

    // Where the next values are packed.
    uint32_t panel_row_ = 0;
    uint32_t token_ = 0;
    uint32_t chunk_ = 0;
    const F32* weights_ = nullptr; ///< by which they are still to be multiplied
    const Step* norm_ = nullptr;   ///< an RMS norm before that, which only scales their factors
    U32 norm_factor_{};
    float routing_weights_[gemm_pack_tokens];

    F32 largest_token_factor_ = 0.0F;      ///< of the round
    F32 largest_factors_[max_gemm_strips]; ///< of the block's rows of weights
    bool writing_ = false;
    CopyTicket written_ = 0;
};

} // namespace

void gemm_kernel(Call& call) {
    if (uint32_t task = 0; call.next(task)) {
        Gemm(call).run(call, task);
    }
}

} // namespace hexloom::HEXLOOM_ISA

#endif
