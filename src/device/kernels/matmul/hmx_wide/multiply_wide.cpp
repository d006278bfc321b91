// The phase that multiplies. While the unit works for a worker, DMA brings that worker the next
// task's weights, and the first blocks of what this task's sums are added to.

#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A row whose blocks reach less than this of 127 on average has its remainders multiplied too.
constexpr uint32_t least_mean_reach = 16;

/// So has a strip whose rows have heavy tails, as Student's t with 10 degrees of freedom has.
/// Normal rows of 4,096 reach 79, or 70 by runs of 16, and the squared error grows as that falls.
constexpr uint32_t least_strip_reach(Type type) { return has_short_sub_blocks(type) ? 54 : 62; }
/// As much as one of normally distributed weights reaches.
constexpr float usual_reach = 75;
/// The unit's third plane ends at bit 32 of a sum, or before.
constexpr uint32_t most_dropped_bits = 8;
/// Each piece may cross a boundary of the unit, and the weights two.
constexpr uint32_t most_panel_steps = 2 * most_panel_pieces + 2;

/// Workers whose first weights are on their way, or are being unpacked, at once. Counted, taking
/// turns so pays only if a round has more than half of the most panels.
constexpr uint32_t most_starting = 3;

/// Of a panel's results.
enum Form : uint32_t { Planes, JoinedPlanes, Halves };

class WideMultiplier : WideRound {
public:
    explicit WideMultiplier(const Call& call) : WideRound(call) {
        TileStep* step = steps_;
        for (uint32_t row = 0, wholes = 0, halves = whole_rows_; row < rows_; ++row) {
            const bool in_halves = has(packed_in_halves_, row);
            results_[row] = tiles_ + params_.sums_at() +
                            size_t{in_halves ? halves++ : wholes++} * wide_result_tiles;
            first_steps_[row] = step;
            if (!in_halves) {
                each_piece(row, [&](const Tile* piece, size_t first, uint32_t count) {
                    step = cut_into_steps(piece, weights_ + 2 * first, 2 * count, step);
                });
                step[-1].is_last = 1;
            }
        }
    }

    /// Runs this task and all others that the worker gets.
    void run(Call& call, uint32_t task) {
        if (rows_ > max_wide_rows / 2) {
            await_turn();
        }
        fetch_weights(task);
        for (CopyTicket& ticket : tickets_) {
            ticket = fetched_;
        }
        for (bool more = true; more;) {
            const auto [part, left] = params_.columns_of(task);
            part_ = &params_.parts[part];
            halves_ = params_.output_factors[part];
            left_ = left;
            output_ = call_.tensor(part_->output);
            call_.finish_copy(fetched_);
            multiply([&] {
                __atomic_fetch_add(counter(CrewUnpacked), 1, __ATOMIC_RELAXED);
                start_blocks();
                more = call.next(task);
                if (more) {
                    fetch_weights(task);
                }
            });
            finish_blocks();
            if (halves_ && left == 0) {
                write_token_factors();
            }
        }
        call_.finish_copy(last_copy_);
    }

private:
    static bool has(uint32_t rows, uint32_t row) { return (rows >> row & 1) != 0; }

    /// If the whole crew started at once, all would share the bus and then the issue slots, and
    /// the unit would wait for all of them. So only a few work on their first weights at a time.
    void await_turn() const {
        const uint32_t earlier = __atomic_fetch_add(counter(CrewStarted), 1, __ATOMIC_RELAXED);
        for (uint32_t spins = 0;
             __atomic_load_n(counter(CrewUnpacked), __ATOMIC_RELAXED) + most_starting <= earlier;
             ++spins) {
            call_.platform().relax(spins);
        }
    }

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
        in_halves_ = packed_in_halves_;
        if (packed_in_halves_ != 0) {
            multiply_halves();
        }
        if (whole_rows_ == 0) {
            unpacked();
            return;
        }
        U32 findings{};
        for (uint32_t side = 0; side < 2; ++side) {
            const DigitRows rows = unpack_side(side, false);
            // The digits' errors come to 1.9 times the root of the columns. A sum keeps the bits
            // from about there, or from lower down for a row of small weights. 16 bits are then
            // 15 times what a token and a row of normally distributed numbers give.
            const F32 envelope = to_float(bits_as<I32>(rows.envelope + columns_.count));
            const U32 twice = lane_larger(bits(envelope * envelope * to_unit_) >> 23, U32{} + 127);
            shifts_[side] = lane_smaller((twice - 127) >> 1, U32{} + most_dropped_bits);
            convert(side, rows.sum, shifts_[side]);
            const F32 factor =
                rows.step * float{wide_radix} * from_bits((shifts_[side] + 127) << 23);
            const I32 nonfinite = is_nonfinite(rows.step);
            factors_[Planes][side] = select(nonfinite, not_a_number, factor);
            factors_[JoinedPlanes][side] = select(nonfinite, not_a_number, factor * 256.0F);
            const U32 reach = rows.envelope == 0 ? U32{} + 127 * columns_.count : rows.envelope;
            const U32 of_strip =
                across_words(reach, [](U32 a, U32 b) HEXLOOM_LAMBDA { return a + b; });
            const I32 is_coarse =
                (reach < least_mean_reach * columns_.count) |
                (of_strip < least_strip_reach(strips_[side].type) * columns_.count * lanes);
            findings |= (words_of(is_coarse) & 1) | (words_of(nonfinite) & 2);
        }
        const uint32_t found = lane_bits(findings);
        const bool is_coarse = (found & 1) != 0;
        has_nonfinite_row_ = (found & 2) != 0;
        if (!is_coarse) {
            unpacked();
        }
        multiply_digits(steps_, whole_rows_, tiles_ + params_.sums_at());
        const uint32_t joined = (is_coarse ? ~0U : wrapped_rows()) & ~packed_in_halves_;
        if (joined != 0) {
            join_rows(joined, is_coarse);
        }
        if (is_coarse) {
            unpacked();
        }
    }

    HEXLOOM_INLINE DigitRows unpack_side(size_t side, bool remainders) {
        DigitRows rows;
        unpack_wide(strips_[side], remainders, call_.scratch<F32>(params_.steps),
                    vectors_of(weights_) + side * vectors_per_tile / 2, rows);
        return rows;
    }

    /// The bias takes off the 128 that each left digit has too much, and rounds.
    HEXLOOM_INLINE void convert(size_t side, I32 digit_sums, U32 shift) {
        auto* words = reinterpret_cast<U32*>(constants_.conversions + 1 + side * byte_planes);
        const U32 unit = (U32{} + 1) << shift;
        const U32 bias = (unit >> 1) - (words_of(digit_sums) << 7);
        unrolled<byte_planes>([&](uint32_t plane) HEXLOOM_LAMBDA {
            words[2 * plane] = byte_control(plane, 0) - (shift << 10);
            words[2 * plane + 1] = plane + 1 < byte_planes ? bias : bias + (unit << 15);
        });
    }

    void multiply_digits(const TileStep* steps, uint32_t rows, Tile* sums) const {
        call_.multiply_tiles({.format = TileFormat::Wide,
                              .sums = sums,
                              .rows = rows,
                              .conversions = constants_.conversions + 1,
                              .steps = steps});
    }

    [[nodiscard]] uint32_t wrapped_rows() const {
        U32 rows{};
        for (uint32_t row = 0; row < rows_; ++row) {
            if (!has(packed_in_halves_, row)) {
                rows |= words_of(find_wraps(results_[row], tokens_of(row).count) != 0) & 1U << row;
            }
        }
        return lane_bits(rows);
    }

    __attribute__((noinline)) void join_rows(uint32_t rows, bool adds_remainders) {
        for (uint32_t side = 0; adds_remainders && side < 2; ++side) {
            convert(side, unpack_side(side, true).sum, U32{} + most_dropped_bits);
        }
        Tile* spare = tiles_ + params_.remainders_at();
        for (uint32_t row = 0; row < rows_; ++row) {
            if (!has(rows, row)) {
                continue;
            }
            if (adds_remainders) {
                multiply_digits(first_steps_[row], 1, spare);
            }
            for (size_t side = 0; side < 2; ++side) {
                Tile* sums = results_[row] + side * byte_planes;
                join_planes(sums);
                if (adds_remainders) {
                    add_planes(spare + side * byte_planes,
                               -remainder_bits - bits_as<I32>(shifts_[side]), sums);
                }
            }
        }
        in_halves_ |= rows;
    }

    __attribute__((noinline)) void multiply_halves() {
        constants_.write(gemm_sum_shift, TileFormat::Halves, call_.worker().has_store_factor);
        for (size_t side = 0; side < 2; ++side) {
            factors_[Halves][side] =
                unpack_weights(call_, params_, strips_[side], weights_, nullptr);
            for (uint32_t row = 0; row < rows_; ++row) {
                if (!has(packed_in_halves_, row)) {
                    continue;
                }
                TileStep steps[2 * most_panel_steps];
                TileStep* step = steps;
                for (size_t tile = 0; tile < wide_piece_tiles; tile += wide_piece_tiles / 2) {
                    each_piece(row, [&](const Tile* piece, size_t first, uint32_t count) {
                        step = cut_into_steps(piece + tile, weights_ + first, count, step);
                    });
                    step[-1].is_last = 1;
                }
                call_.multiply_tiles({.format = TileFormat::Halves,
                                      .sums = results_[row] + side * byte_planes,
                                      .rows = 2,
                                      .conversions = constants_.conversions,
                                      .steps = steps});
            }
        }
    }

    [[nodiscard]] WideSums sums_of(uint32_t row, size_t side, Form form) const {
        return {results_[row] + side * byte_planes, &factors_[form][side], factors_of(row)};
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
        const size_t panel_vectors = size_t{2} * params_.task_columns;
        for (uint32_t block = 0, row = 0; block < blocks_; ++block) {
            CopyTicket& ticket = tickets_[block % wide_output_slots];
            call_.finish_copy(ticket);
            const Piece rows = block_in(output_, block);
            auto* to = reinterpret_cast<F32*>(slot_of(block));
            bool has_floats = false;
            for (const uint32_t end = row + ceil_div(rows.rows, wide_panel_tokens); row < end;
                 ++row, to += panel_vectors) {
                if (!has(quick_rows, row)) {
                    finish_panel(row, to);
                    has_floats |= has(packed_in_halves_, row);
                } else if (gates) {
                    gate_wide(sums_of(row, gate, Planes), sums_of(row, 1 - gate, Planes),
                              bool{halves_}, to);
                } else if (halves_) {
                    drain_halves(results_[row], reinterpret_cast<U32*>(to));
                } else {
                    drain_sides({sums_of(row, 0, Planes), sums_of(row, 1, Planes)}, false, adds_,
                                to);
                }
            }
            ticket = last_copy_ =
                halves_ ? send_halves(block, has_floats)
                        : call_.start_copy({slot_of(block), rows.rows, row_bytes_, row_bytes_},
                                           const_cast<uint8_t*>(rows.data), rows.stride);
            if (adds_ && block > 0) {
                fetch_addend(block - 1 + wide_output_slots);
            }
        }
        if (halves_) {
            write_column_factors(quick_rows);
        }
    }

    // Outputs in scaled halves. In a slot, a pair has the row of its even token.

    [[nodiscard]] HEXLOOM_INLINE CopyTicket send_halves(uint32_t block, bool has_floats) const {
        const Span tokens = block_of(block, params_.token_block, tokens_.count);
        const auto send = [&](uint32_t odd) HEXLOOM_LAMBDA {
            const uint32_t row =
                row_among_halves(tokens_.first + tokens.first + odd, params_.group_tokens);
            return call_.start_copy({slot_of(block) + size_t{odd} * row_bytes_,
                                     ceil_div(tokens.count - odd, 2U), row_bytes_,
                                     size_t{2} * row_bytes_},
                                    output_.row(row) + left_ * sizeof(float), output_.stride(1));
        };
        if (has_floats && tokens.count > 1) {
            send(1);
        }
        return send(0);
    }

    [[nodiscard]] F32* column_factors(uint32_t row) const {
        return call_.tensor(halves_.columns).row<F32>(tokens_.first / wide_panel_tokens + row) +
               left_ / lanes;
    }
    [[nodiscard]] const F32* token_factors(uint32_t row) const {
        return reinterpret_cast<const F32*>(factors_of(row)) +
               (params_.paired ? wide_panel_tokens : 0);
    }

    void write_column_factors(uint32_t rows) const {
        const F32* own = factors_[Planes];
        const bool gates = params_.paired;
        const U32 first =
            gates ? bits(own[0] * own[1] * float{1 << gated_halves_shift}) : bits(own[0]);
        const U32 last = gates ? first : bits(own[1]);
        auto* to = reinterpret_cast<U32*>(column_factors(0));
        const size_t pitch = call_.tensor(halves_.columns).stride(1) / vector_bytes;
#pragma GCC unroll 1
        for (rows &= (1U << rows_) - 1; rows != 0; rows >>= 1, to += pitch) {
            if (has(rows, 0)) {
                to[0] = first;
                to[gates ? 0 : 1] = last;
            }
        }
    }

    __attribute__((noinline)) void write_token_factors() const {
        F32* to = call_.tensor(halves_.tokens).row<F32>(0) + tokens_.first / lanes;
        for (uint32_t i = 0; i < 2 * rows_; ++i) {
            const F32* each = token_factors(i / 2) + size_t{i % 2} * lanes;
            F32 all = panel_in_floats;
            for (int32_t lane = 0; !has(packed_in_halves_, i / 2) && lane < int32_t{lanes};
                 ++lane) {
                all = select(lane_numbers() == lane, each[lane], all);
            }
            to[i] = all;
        }
    }

    /// Any panel, with any epilogue.
    __attribute__((noinline)) void finish_panel(uint32_t row, F32* to) const {
        const bool halves = has(in_halves_, row);
        const Form form = has(packed_in_halves_, row) ? Halves : halves ? JoinedPlanes : Planes;
        const WideSums sums[2] = {sums_of(row, 0, form), sums_of(row, 1, form)};
        if (params_.paired) {
            drain_side(sums[0], halves, to);
            drain_side(sums[1], halves, call_.scratch<F32>(params_.partner));
        } else {
            drain_sides(sums, halves, adds_, to);
        }
        const Span tokens = tokens_of(row);
        const GemmEpilogue epilogue{call_,
                                    params_,
                                    output_.desc->shape,
                                    {tokens.count, tokens.first},
                                    left_,
                                    params_.task_columns};
        if (chunk_ + 1 == params_.chunks) {
            epilogue.run(*part_, reinterpret_cast<float*>(to));
        }
        if (form == Halves || has_nonfinite_row_) {
            write_nans(sums, to);
        }
        const size_t strips = row_bytes_ / vector_bytes;
        for (size_t i = 0; halves_ && form != Halves && i < strips; ++i) {
            shrink_to_halves(to + i, strips, tokens.count, token_factors(row),
                             column_factors(row)[i]);
        }
    }

    /// A factor that is NaN does not survive qfloat's products.
    __attribute__((noinline)) void write_nans(const WideSums (&sums)[2], F32* to) const {
        F32 largest = larger_magnitude(abs(*sums[0].columns), *sums[1].columns);
        for (uint32_t token = 0; token < wide_panel_tokens; ++token) {
            largest = larger_magnitude(largest, from_bits(sums[0].tokens[token]));
        }
        const uint32_t sides = any_lane(is_nonfinite(largest)) ? 2 : 0;
        for (uint32_t side = 0; side < sides; ++side) {
            F32* at = params_.paired ? to : to + side;
            for (uint32_t token = 0; token < wide_panel_tokens;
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
    uint32_t blocks_ = ceil_div(tokens_.count, params_.token_block);
    uint32_t row_bytes_ = params_.task_columns * uint32_t{sizeof(float)};
    bool adds_ = chunk_ > 0 || params_.folded_steps != 0;

    /// From the square of a row's envelope to that of twice the unit of its sums.
    F32 to_unit_ =
        rough_inverse(static_cast<float>(columns_.count) * usual_reach * usual_reach / 4);

    // The round's panels. Masks have a bit for each.
    uint32_t packed_in_halves_ = *counter(PanelsInHalves);
    uint32_t whole_rows_ = rows_ - __builtin_popcount(packed_in_halves_);
    Tile* results_[max_wide_rows];
    const TileStep* first_steps_[max_wide_rows];
    TileStep steps_[max_wide_rows * most_panel_steps];

    // Of the task.
    const MatMulPart* part_ = nullptr;
    uint32_t left_ = 0;
    Tensor output_;
    HalvesFactors halves_; ///< of the output
    WeightChunk strips_[2];
    bool has_nonfinite_row_ = false;
    uint32_t in_halves_ = 0; ///< the panels whose results are
    U32 shifts_[2];
    F32 factors_[3][2]; ///< [form][side]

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
