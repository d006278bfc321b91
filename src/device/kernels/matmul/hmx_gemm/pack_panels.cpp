// The phase that takes the activations through their program and into panels.

#include "device/kernels/matmul/hmx_gemm/round.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class Packer final : GemmRound, RowSink {
public:
    explicit Packer(const Call& call) : GemmRound(call) {}

    void pack(uint32_t task) {
        panel_row_ = task * gemm_pack_tokens >> panel_shift_;
        token_ = task * gemm_pack_tokens & (params_.panel_tokens() - 1);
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
                params_.folded_steps != 0
                    ? call_.tensor(params_.parts[0].epilogue.at[0].operand).data
                    : nullptr;
            for (uint32_t i = 0; i < outputs.count; ++i) {
                rows[i] = outputs[i];
                if (routing_weights != nullptr) {
                    routing_weights_[i] = read_as<float>(routing_weights + rows[i] * sizeof(float));
                }
                rows[i] = ids_ ? input_of_pair(rows[i], shape_[1], inputs) : rows[i];
            }
            pack_rows(rows, outputs.count);
        });
    }

private:
    /// Takes the next token's values: one chunk, or all.
    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        if (norm_.weights != nullptr) {
            float* weighted = call_.scratch(params_.pieces.scratch.operand);
            norm_factor_ = weigh_token(norm_.rms_norm, norm_.weights, values, at.count, weighted);
            values = weighted;
        }
        for (uint32_t done = 0; done < at.count; done += params_.chunk_columns) {
            put_chunk(values + done);
        }
    }

    void put_chunk(const float* values) {
        Tile* panel = panels_[chunk_ * params_.round_rows + panel_row_];
        const U32 factor =
            pack_token(params_.format, swapped_, values, columns_of(chunk_), token_, panel);
        F32 all = from_bits(factor);
        if (norm_.weights != nullptr) {
            const F32 norm = from_bits(norm_factor_);
            all = keep_nonfinite(larger_magnitude(all, norm),
                                 norm_.rms_norm != nullptr ? all * norm : all);
        }
        if (params_.folded_steps != 0) {
            all = multiply_any(all, routing_weights_[token_ % gemm_pack_tokens]);
        }
        factors_of(panel)[token_] = bits(all);
        if (++chunk_ == params_.chunks) {
            chunk_ = 0;
            ++token_;
        }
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
        const uint32_t steps = norm_.steps_before;
        const Tensor source = call_.tensor(program.source.tensor);
        const bool plain = steps == 0 && program.source.index == no_operand &&
                           has_even_rows(source, program.shape);
        const uint32_t bytes = program.shape[0] * uint32_t{sizeof(float)};
        if (const uint32_t pitch = streamed_pitch(bytes);
            plain && !ids_ && params_.groups == 1 && count * pitch <= params_.stream.bytes) {
            pack_whole_rows({source.row(*rows), count, bytes, source.stride(1)}, pitch);
            return;
        }
        if (!plain || norm_.weights != nullptr) {
            const uint32_t pieces = params_.pieces.chunk < program.shape[0] ? params_.chunks : 1;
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
            const Piece piece{source.row(*rows) + chunk * sizeof(float) * params_.chunk_columns, 1,
                              columns_of(chunk) * uint32_t{sizeof(float)}};
            if (++chunk == params_.chunks) {
                chunk = 0;
                ++rows;
            }
            return piece;
        };
        stream<gemm_pack_slots>(call_, params_.stream, count * params_.chunks, piece_at,
                                [&](uint32_t, const Piece& piece) HEXLOOM_LAMBDA {
                                    put_chunk(reinterpret_cast<const float*>(piece.data));
                                });
    }

    bool swapped_ = !is_float(call_.tensor(params_.parts[0].weight).type());

    // Where the next values are packed.
    uint32_t panel_row_ = 0;
    uint32_t token_ = 0;
    uint32_t chunk_ = 0;
    TrailingNorm norm_{call_, params_.activations, params_.pieces}; ///< is left to `put`
    U32 norm_factor_{};
    float routing_weights_[gemm_pack_tokens];
};

} // namespace

void pack_panels(Call& call, uint32_t task) {
    Packer packer(call);
    do {
        packer.pack(task);
    } while (call.next(task));
}

} // namespace hexloom::HEXLOOM_ISA
