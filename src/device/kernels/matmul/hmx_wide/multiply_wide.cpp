// The phase that multiplies. While the unit works for a worker, DMA brings that worker the next
// task's weights, and the first blocks of what this task's sums are added to.

#include "device/kernels/matmul/epilogue.h"
#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A row whose blocks reach less than this of 127 on average has its remainders multiplied too. One
/// of normally distributed weights reaches about 70.
constexpr uint32_t least_mean_reach = 24;

class WideMultiplier : WideRound {
public:
    explicit WideMultiplier(const Call& call) : WideRound(call) {
        for (uint32_t row = 0, wholes = 0, halves = 0; row < rows_; ++row) {
            const bool in_halves = is_in_halves(row);
            for (uint32_t side = 0; side < 2; ++side) {
                const uint32_t tile =
                    in_halves ? 2 * whole_rows_ + side * half_rows_ + halves : 2 * wholes + side;
                sums_[row][side] = {results_ + tile,
                                    (in_halves ? half_factors_ : whole_factors_) + side,
                                    factors_of(row)};
            }
            (in_halves ? half_panels_[halves++] : whole_panels_[wholes++]) = panels_[row];
        }
    }

    /// Runs this task and all others that the worker gets.
    void run(Call& call, uint32_t task) {
        fetch_weights(task);
        for (CopyTicket& ticket : tickets_) {
            ticket = fetched_;
        }
        for (bool more = true; more;) {
            const auto [part, left] = params_.columns_of(task);
            part_ = &params_.parts[part];
            left_ = left;
            output_ = call_.tensor(part_->output);
            call_.finish_copy(fetched_);
            multiply([&] {
                start_blocks();
                more = call.next(task);
                if (more) {
                    fetch_weights(task);
                }
            });
            finish_blocks();
        }
        call_.finish_copy(last_copy_);
    }

private:
    [[nodiscard]] bool is_in_halves(uint32_t row) const { return (in_halves_ >> row & 1) != 0; }

    void fetch_weights(uint32_t task) {
        const auto [part, left] = params_.columns_of(task);
        for (uint32_t side = 0; side < 2; ++side) {
            const Tensor weight = call_.tensor(params_.parts[params_.paired ? side : part].weight);
            const Type type = weight.type();
            const uint32_t block_shift = __builtin_ctz(info(type).block);
            const uint32_t bytes = tile_bytes(type);
            const Piece tiles{weight.row(params_.paired ? left : left + side * tile_rows) +
                                  size_t{columns_.first >> block_shift} * bytes,
                              columns_.count >> block_shift, bytes, bytes, true};
            uint8_t* to = call_.scratch<uint8_t>(params_.stream) + side * params_.stream.bytes / 2;
            fetched_ = last_copy_ = call_.start_copy(tiles, to, streamed_pitch(bytes));
            strips_[side] = {.type = type, .tiled = true, .piece = {to}, .columns = columns_.count};
        }
    }

    /// Calls unpacked() as soon as the strips are no longer needed.
    template <class Unpacked> void multiply(const Unpacked& unpacked) {
        has_nonfinite_row_ = false;
        if (half_rows_ > 0) {
            multiply_halves();
        }
        if (whole_rows_ == 0) {
            unpacked();
            return;
        }
        U32 findings{};
        for (uint32_t side = 0; side < 2; ++side) {
            const ByteRows rows = unpack_side(side, false);
            // The row's length is at most 2^(shift + 8), since no byte is above 2^7.
            const U32 square = bits(to_float(bits_as<I32>(rows.envelope + columns_.count)));
            shifts_[side] = (lane_larger(square >> 23, U32{} + (127 + 8)) - (127 + 7)) >> 1;
            convert(side, rows.sum, shifts_[side]);
            whole_factors_[side] = rows.step * from_bits((shifts_[side] + (127 + 8)) << 23);
            const I32 nonfinite = is_nonfinite(rows.step);
            whole_factors_[side] = select(nonfinite, not_a_number, whole_factors_[side]);
            const I32 is_coarse = rows.envelope - 1 < least_mean_reach * columns_.count;
            findings |= (words_of(is_coarse) & 1) | (words_of(nonfinite) & 2);
        }
        const uint32_t found = lane_bits(findings);
        has_nonfinite_row_ = (found & 2) != 0;
        if ((found & 1) == 0) {
            unpacked();
        }
        multiply_integers(0, whole_rows_, results_);
        if ((found & 1) != 0) {
            add_remainders();
            unpacked();
        }
    }

    HEXLOOM_INLINE ByteRows unpack_side(size_t side, bool remainders) {
        ByteRows rows;
        unpack_wide(strips_[side], remainders, call_.scratch<F32>(params_.steps),
                    vectors_of(weights_) + side * vectors_per_tile / 2, rows);
        return rows;
    }

    /// The bias takes off the 2^15 that each activation has too much, and rounds.
    HEXLOOM_INLINE void convert(uint32_t side, I32 byte_sums, U32 shift) {
        auto* words = reinterpret_cast<U32*>(constants_.conversions + 1 + side);
        words[0] = wide_control(shift);
        words[1] = ((U32{} + 1) << shift >> 1) - (words_of(byte_sums) << 7);
    }

    void multiply_integers(uint32_t first, uint32_t rows, Tile* sums) const {
        call_.multiply_tiles({.format = TileFormat::Wide,
                              .left = {.list = whole_panels_ + first},
                              .right = {weights_},
                              .sums = sums,
                              .rows = rows,
                              .columns = 2,
                              .depth = columns_.count / matrix_side,
                              .conversions = constants_.conversions + 1});
    }

    __attribute__((noinline)) void add_remainders() {
        for (uint32_t side = 0; side < 2; ++side) {
            convert(side, unpack_side(side, true).sum, shifts_[side] + 8);
        }
        Tile* spare = tiles_ + params_.remainders_at();
        for (uint32_t first = 0; first < whole_rows_; first += wide_remainder_rows) {
            const uint32_t rows = smaller(wide_remainder_rows, whole_rows_ - first);
            multiply_integers(first, rows, spare);
            auto* sums = reinterpret_cast<U16*>(results_ + size_t{2} * first);
            const auto* more = reinterpret_cast<const U16*>(spare);
#pragma GCC unroll 1
            for (uint32_t at = 0; at < 2 * rows * vectors_per_tile; at += 8) {
                store_group<8>(sums + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                    return sums[at + i] + more[at + i];
                });
            }
        }
    }

    /// Their results follow those in integers, one strip's after the other's.
    __attribute__((noinline)) void multiply_halves() {
        constants_.write(gemm_sum_shift, TileFormat::Halves, call_.worker().has_store_factor);
        for (uint32_t side = 0; side < 2; ++side) {
            half_factors_[side] = unpack_weights(call_, params_, strips_[side], weights_, nullptr);
            call_.multiply_tiles({.format = TileFormat::Halves,
                                  .left = {.list = half_panels_},
                                  .right = {weights_},
                                  .sums = results_ + 2 * whole_rows_ + side * half_rows_,
                                  .rows = half_rows_,
                                  .columns = 1,
                                  .depth = columns_.count / matrix_side,
                                  .conversions = constants_.conversions});
        }
    }

    // Outputs leave in blocks of `token_block` tokens, each through the next of some slots.

    [[nodiscard]] uint8_t* slot_of(uint32_t block) const {
        return call_.scratch<uint8_t>(params_.sums) +
               block % wide_output_slots * (params_.sums.bytes / wide_output_slots);
    }

    [[nodiscard]] Piece block_in(const Tensor& tensor, uint32_t block) const {
        const Span tokens = block_of(block, params_.token_block, tokens_.count);
        return {tensor.row(tokens_.first + tokens.first) + left_ * sizeof(float), tokens.count,
                row_bytes_, tensor.stride(1), params_.flushes != 0};
    }

    /// Starts to fill a block's slot with what its sums are added to.
    void fetch_addend(uint32_t block) {
        if (block < blocks_) {
            CopyTicket& ticket = tickets_[block % wide_output_slots];
            call_.finish_copy(ticket);
            ticket = last_copy_ = call_.start_copy(
                block_in(chunk_ > 0 ? output_ : call_.tensor(part_->epilogue.at[0].operand), block),
                slot_of(block), row_bytes_);
        }
    }

    void start_blocks() {
        for (uint32_t block = 0; adds_ && block < wide_output_slots; ++block) {
            fetch_addend(block);
        }
    }

    void finish_blocks() {
        const bool is_common =
            !has_nonfinite_row_ &&
            (params_.paired ? only_gates(params_) : part_->epilogue.count == params_.folded_steps);
        const uint32_t quick_rows = is_common ? ~in_halves_ : 0;
        const bool gates = params_.paired;
        const size_t gate = part_->epilogue.at[0].swapped ? 1 : 0;
        const size_t panel_vectors = params_.task_columns;
        for (uint32_t block = 0, row = 0; block < blocks_; ++block) {
            CopyTicket& ticket = tickets_[block % wide_output_slots];
            call_.finish_copy(ticket);
            const Piece rows = block_in(output_, block);
            auto* to = reinterpret_cast<F32*>(slot_of(block));
            for (const uint32_t end = row + ceil_div(rows.rows, matrix_side); row < end;
                 ++row, to += panel_vectors) {
                if ((quick_rows >> row & 1) == 0) {
                    finish_panel(row, to);
                } else if (gates) {
                    gate_wide(sums_[row][gate], sums_[row][1 - gate], to);
                } else {
                    drain_sides(sums_[row], false, adds_, to);
                }
            }
            ticket = last_copy_ =
                call_.start_copy({slot_of(block), rows.rows, row_bytes_, row_bytes_},
                                 const_cast<uint8_t*>(rows.data), rows.stride);
            if (adds_ && block > 0) {
                fetch_addend(block - 1 + wide_output_slots);
            }
        }
    }

    /// Any panel, with any epilogue.
    __attribute__((noinline)) void finish_panel(uint32_t row, F32* to) const {
        const bool halves = is_in_halves(row);
        if (params_.paired) {
            drain_side(sums_[row][0], halves, to);
            drain_side(sums_[row][1], halves, call_.scratch<F32>(params_.partner));
        } else {
            drain_sides(sums_[row], halves, adds_, to);
        }
        const Span tokens = block_of(row, matrix_side, tokens_.count);
        const GemmEpilogue epilogue{call_,
                                    params_,
                                    output_.desc->shape,
                                    {tokens.count, tokens_.first + tokens.first},
                                    left_,
                                    params_.task_columns};
        if (chunk_ + 1 == params_.chunks) {
            each_epilogue_step(
                params_, *part_, params_.folded_steps, reinterpret_cast<float*>(to),
                call_.scratch(params_.partner),
                [&](const Step& step, float* values) { epilogue.run(step, values); });
        }
        if (halves || has_nonfinite_row_) {
            write_nans(sums_[row], to);
        }
    }

    /// A factor that is NaN does not survive qfloat's products.
    __attribute__((noinline)) void write_nans(const WideSums (&sums)[2], F32* to) const {
        for (uint32_t side = 0; side < 2; ++side) {
            F32* at = params_.paired ? to : to + side;
            for (uint32_t token = 0; token < matrix_side;
                 ++token, at += row_bytes_ / vector_bytes) {
                *at = keep_nonfinite(
                    larger_magnitude(abs(*sums[side].columns), from_bits(sums[side].tokens[token])),
                    *at);
            }
        }
    }

    Tile* tiles_ = first_tile_from(call_.scratch<uint8_t>(params_.tiles));
    TileConstants& constants_ = constants_in(tiles_);
    Tile* weights_ = tiles_ + constant_tiles;
    Tile* results_ = tiles_ + params_.results_at();
    uint32_t blocks_ = ceil_div(tokens_.count, params_.token_block);
    uint32_t row_bytes_ = params_.task_columns * uint32_t{sizeof(float)};
    bool adds_ = chunk_ > 0 || params_.folded_steps != 0;

    // The round's panels of each kind, and where their results come.
    uint32_t in_halves_ = *counter(PanelsInHalves);
    uint32_t half_rows_ = __builtin_popcount(in_halves_);
    uint32_t whole_rows_ = rows_ - half_rows_;
    const Tile* whole_panels_[max_wide_rows];
    const Tile* half_panels_[max_wide_rows];
    WideSums sums_[max_wide_rows][2];

    // Of the task.
    const MatMulPart* part_ = nullptr;
    uint32_t left_ = 0;
    Tensor output_;
    WeightChunk strips_[2];
    bool has_nonfinite_row_ = false;
    U32 shifts_[2];
    F32 whole_factors_[2];
    F32 half_factors_[2];

    CopyTicket fetched_ = 0;
    CopyTicket last_copy_ = 0;
    CopyTicket tickets_[wide_output_slots];
};

} // namespace

template <> void kernel<MatmulHmxWideKernel>(Call& call) {
    uint32_t task = 0;
    if (call.worker().index >= call.params<WideGemmParams>().crew || !call.next(task)) {
        return;
    }
    if (call.phase() % 2 == 0) {
        pack_wide_panels(call, task);
    } else {
        WideMultiplier(call).run(call, task);
    }
}

} // namespace hexloom::HEXLOOM_ISA
