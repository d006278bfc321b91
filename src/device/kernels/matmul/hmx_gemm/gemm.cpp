// The phase that multiplies. A worker holds the unit for all of a block's products with its strips,
// and meanwhile the others unpack, drain and wait for DMA.

#include "device/exec/kernel.h"
#include "device/kernels/matmul/hmx_gemm/drain.h"
#include "device/kernels/matmul/hmx_gemm/round.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class Multiplier : GemmRound {
public:
    explicit Multiplier(const Call& call) : GemmRound(call) {}

    /// Runs this task and all others that the worker gets.
    void run(Call& call, uint32_t task) {
        constants_in(tiles_).write(gemm_sum_shift, params_.format, call_.worker().has_store_factor);
        find_nonfinite_tokens();
        do {
            multiply(task);
        } while (call.next(task));
        finish_writing();
    }

private:
    /// Those of integers take the place of all the constants.
    [[nodiscard]] Conversion* conversions() const {
        static_assert(max_gemm_strips * planes_of(TileFormat::SplitIntegers) * sizeof(Conversion) <=
                      sizeof(TileConstants));
        return is_integer(params_.format) ? reinterpret_cast<Conversion*>(tiles_)
                                          : constants_in(tiles_).conversions;
    }

    void multiply(uint32_t task) {
        uint32_t turn = 0;
        if (params_.shares > 1) {
            turn = task / params_.column_tasks;
            task -= turn * params_.column_tasks;
        }
        const MatMulTasks::Columns columns = params_.columns_of(task);
        each_block(0, params_.round_rows, [&](const TokenBlock& block) {
            if (turn-- == 0) {
                turn = params_.shares - 1;
                multiply_block(params_.parts[columns.part], columns.left, block);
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
        float* partner = call_.scratch(params_.partner);
        unrolled<max_gemm_strips>([&](int i) HEXLOOM_LAMBDA { largest_factors_[i] = 0.0F; });
        if (params_.paired) { // first, since the last results may still be leaving `sums`
            sum_block(params_.parts[1], block, epilogue, partner);
        }
        sum_block(part, block, epilogue, sums);
        epilogue.run(part, sums);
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
        for (uint32_t chunk = 0; chunk < params_.chunks; ++chunk) {
            Tile* panel = panels_[chunk * params_.round_rows + block.row + (token >> panel_shift_)];
            largest = larger_magnitude(
                largest, from_bits(factors_of(panel)[token & (params_.panel_tokens() - 1)]));
        }
        return largest;
    }

    void find_nonfinite_tokens() {
        each_block(0, params_.round_rows, [&](const TokenBlock& block) {
            I32 largest = bits_as<I32>(largest_token_factor_); // a NaN factor has no sign
            for (uint32_t first = 0; first < block.tokens; first += params_.panel_tokens()) {
                const uint32_t count = smaller(params_.panel_tokens(), block.tokens - first);
                for (uint32_t chunk = 0; chunk < params_.chunks; ++chunk) {
                    const auto* factors = reinterpret_cast<const I32*>(factors_of(
                        panels_[chunk * params_.round_rows + block.row + (first >> panel_shift_)]));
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
            return weight.tiled() && rows_in(strip) == tile_rows;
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
                size_t{chunk * params_.chunk_columns >> block_shift} * info(type).bytes;
            const uint8_t* top = first + size_t{strip} * tile_rows * weight.stride(1);
            return is_tiled(strip) ? Piece{top + before * tile_rows, blocks, tile_bytes(type),
                                           tile_bytes(type), true}
                                   : Piece{top + before, rows_in(strip), blocks * info(type).bytes,
                                           weight.stride(1), call_.reads_clean()};
        };
        U32 factors[max_gemm_strips];
        const auto use = [&](uint32_t, const Piece& piece) HEXLOOM_LAMBDA {
            const auto [strip, chunk] = next;
            advance(next);
            factors[strip] = bits(unpack_weights(
                call_, params_,
                {type, is_tiled(strip), piece, columns_of(chunk), call_.codebook(weight)},
                tiles_ + constant_tiles + size_t{strip} * params_.strip_tiles(),
                conversions() + size_t{strip} * planes_of(params_.format)));
            largest_factors_[strip] =
                larger_magnitude(largest_factors_[strip], from_bits(factors[strip]));
            if (next.strip == 0) {
                multiply_chunk(block, chunk, strips, factors, reinterpret_cast<F32*>(sums));
            }
        };
        stream(call_, params_.stream, strips * params_.chunks, piece_at, use);
    }

    void multiply_chunk(const TokenBlock& block, uint32_t chunk, uint32_t strips,
                        const U32* factors, F32* sums) {
        Tile* const* panels = panels_ + chunk * params_.round_rows + block.row;
        const TileProduct product{.format = params_.format,
                                  .left = {.list = panels},
                                  .right = {tiles_ + constant_tiles, params_.strip_tiles()},
                                  .sums = tiles_ + params_.results_at(),
                                  .rows = rows_of(block.tokens),
                                  .columns = strips,
                                  .depth = ceil_div(columns_of(chunk), matrix_side),
                                  .conversions = conversions(),
                                  .undo = &constants_in(tiles_).undo,
                                  .left_low = split_tiles(columns_of(chunk)),
                                  .right_low = split_tiles(columns_of(chunk)) /
                                               (is_integer(params_.format) ? 2 : 1)};
        call_.multiply_tiles(product);
        finish_writing();

        const size_t plane_tiles = product.plane_tiles();
        const Tile* tile = product.sums;
        for (size_t row = 0; row < product.rows; ++row) {
            for (size_t strip = 0; strip < strips; ++strip, ++tile) {
                const Drain drain{sums + (row << panel_shift_) * strips + strip, strips,
                                  factors_of(panels[row]), factors[strip]};
                chunk > 0 ? drain.result<true>(params_.format, tile, plane_tiles)
                          : drain.result<false>(params_.format, tile, plane_tiles);
            }
        }
    }

    Tile* tiles_ = first_tile_from(call_.scratch<uint8_t>(params_.tiles));
    F32 largest_token_factor_ = 0.0F;      ///< of the round
    F32 largest_factors_[max_gemm_strips]; ///< of the block's rows of weights
    bool writing_ = false;
    CopyTicket written_ = 0;
};

} // namespace

template <> void kernel<MatmulHmxKernel>(Call& call) {
    uint32_t task = 0;
    if (!call.next(task)) {
        return;
    }
    const auto& params = call.params<GemmParams>();
    const Tensor ids = call.tensor(params.experts);
    if (ids && call.phase() == 0) {
        Routing(call.workspace(), call.tensor(params.parts[0].weight).shape(2)).sort(call, ids);
    } else if (call.phase() % 2 == (ids ? 1 : 0)) {
        pack_panels(call, task);
    } else {
        Multiplier(call).run(call, task);
    }
}

template <> void kernel<MatmulHmxExactKernel>(Call& call) { kernel<MatmulHmxKernel>(call); }
template <> void kernel<MatmulHmxF32Kernel>(Call& call) { kernel<MatmulHmxKernel>(call); }
template <> void kernel<MatmulHmxInt8Kernel>(Call& call) { kernel<MatmulHmxKernel>(call); }
template <> void kernel<MatmulHmxInt16Kernel>(Call& call) { kernel<MatmulHmxKernel>(call); }

} // namespace hexloom::HEXLOOM_ISA
