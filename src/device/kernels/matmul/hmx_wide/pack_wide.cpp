// The phase that packs. A task is a part of a panel, four tokens at a time.

#include "device/kernels/matmul/hmx_wide/quad.h"
#include "device/kernels/products/hmx/scaled_halves.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A token's largest activation. Each digit is within 5 of a fifteenth of that, and so is a byte.
constexpr float top_activation = 1824;
/// One step of a block of ggml's that holds the token's largest.
constexpr uint16_t coarsest_step = static_cast<uint16_t>(top_activation / 127) << fraction_bits;
/// A token's typical activation is their mean, each counted as `coarsest_step` at most. Beside an
/// outlier, digits lose as much as ggml's blocks of 32 where that is 3, and twice as much here.
constexpr uint16_t least_typical = 5 << (fraction_bits - 2);
/// A channel that stands out in all tokens may meet only small weights, and cost ggml nothing. So
/// their mean must be higher.
constexpr uint16_t least_mean_typical = 6 << fraction_bits;
/// Groups of four tokens that are on their way at once.
constexpr uint32_t quad_slots = 4;
constexpr uint32_t task_quads = wide_pack_tokens / 4;
constexpr uint32_t panel_quads = wide_panel_tokens / 4;

/// A token in scaled halves whose largest is below this has lost digits to subnormal halves.
constexpr float least_largest_half = 2;

HEXLOOM_INLINE U32 share_of_a_lane(U16 sums) { return words_of((sums + lanes / 2) / lanes); }

class WidePacker final : WideRound, RowSink {
public:
    explicit WidePacker(const Call& call) : WideRound(call) {}

    /// Runs this task and all others that the worker gets.
    void run(Call& call, uint32_t task) {
        if (params_.flushes != 0 && call.arrives_last(counter_number(Packers), 1)) { // and so first
            call_.platform().sync_cache(nullptr, 0);
            __atomic_store_n(counter(CacheIsClean), 1, __ATOMIC_RELEASE);
        }
        const uint32_t quads = ceil_div(tokens_.count, 4U);
        uint32_t quad = task * task_quads;
        const auto next = [&](uint32_t& own) HEXLOOM_LAMBDA {
            while (quad >= smaller(quads, (task + 1) * task_quads)) {
                if (!call.next(task)) {
                    return false;
                }
                quad = task * task_quads;
            }
            own = quad++;
            return true;
        };
        each_quad(next, [&](uint32_t row, uint32_t own, Quad& tokens) HEXLOOM_LAMBDA {
            check(row, own,
                  in_halves_ ? pack_digits<true>(row, own, tokens)
                             : pack_digits<false>(row, own, tokens));
        });
        for (; finished_ != 0; finished_ &= finished_ - 1) {
            pack_again(__builtin_ctz(finished_));
        }
    }

private:
    /// Looks for outliers at the end of each task.
    HEXLOOM_INLINE void check(uint32_t row, uint32_t quad, U16 typical) {
        const uint32_t quads = ceil_div(tokens_of(row).count, 4U);
        const uint32_t seen = quad % task_quads + 1;
        least_ = seen == 1 ? typical : lane_smaller(least_, typical);
        mean_ = (seen == 1 ? U16{} : mean_) + typical / uint16_t{wide_pack_tokens};
        if (seen < task_quads && quad + 1 < quads) {
            return;
        }
        const uint32_t samples = ceil_div(columns_.count, 4 * lanes);
        const U32 pairs = (words_of(mean_) & 0xFFFFU) + (words_of(mean_) >> 16);
        if (any_lane(bits_as<I32>(least_ < static_cast<uint16_t>(samples * least_typical)) |
                     (pairs + bits(exchange<1>(from_bits(pairs))) <
                      samples * least_mean_typical * seen / task_quads))) {
            __atomic_fetch_or(counter(PanelsInHalves), 1U << row, __ATOMIC_RELAXED);
        }
        if (call_.arrives_last(counter_number(PanelTasks) + row, ceil_div(quads, task_quads))) {
            finished_ |= __atomic_load_n(counter(PanelsInHalves), __ATOMIC_RELAXED) & 1U << row;
        }
    }

    void pack_again(uint32_t row) {
        uint32_t quad = row * panel_quads;
        const uint32_t end = quad + ceil_div(tokens_of(row).count, 4U);
        each_quad([&](uint32_t& own) HEXLOOM_LAMBDA { return (own = quad++) < end; },
                  [&](uint32_t, uint32_t own, Quad& tokens)
                      HEXLOOM_LAMBDA { pack_halves(row, own, tokens); });
    }

    /// Gives each token's typical activation, in every fourth lane and times the samples that a
    /// lane has taken: one from every four tiles. Some lanes are zero if a token is out of range.
    /// Its frame is large, and must not lie under a row program's.
    template <bool InHalves>
    __attribute__((noinline)) U16 pack_digits(uint32_t row, uint32_t quad, const Quad& given) {
        const uint32_t vectors = columns_.count / lanes;
        Quad tokens = {given[0], given[1], given[2], given[3]};
        F32 lacking = 1.0F;
        F32 largest;
        auto* weighted = reinterpret_cast<F32*>(weighted_);
        if constexpr (InHalves) {
            auto* rows = reinterpret_cast<U32*>(weighted);
            largest = from_bits(weigh_pairs(relative(), tokens, vectors, rows, rows + vectors));
            unrolled<2>([&](size_t i) HEXLOOM_LAMBDA { tokens[i] = weighted + i * vectors; });
            unrolled<4>([&](int i) HEXLOOM_LAMBDA {
                lacking = select((lane_numbers() & 3) == i,
                                 panel_.factor_of(token_in(row, quad, i)), lacking);
            });
            lacking = select(bits(largest) >=
                                 bits(is_moderate<30>(unit_) ? least_largest_half : not_a_number),
                             lacking * unit_, not_a_number);
        } else if (norm_.weights != nullptr) {
            largest = weigh_quad(norm_, tokens, vectors, weighted, lacking);
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { tokens[i] = weighted + i * vectors; });
        } else {
            largest = find_largest(tokens, vectors);
        }
        const I32 in_range = is_moderate<30>(largest);
        const F32 step = select(in_range, largest, 1.0F) * (1 / top_activation);
        const F32 up = step * lacking;
        auto* factors = reinterpret_cast<F32*>(factors_of(row)) + size_t{4} * quad;
        spread(up, factors);
        spread(up * up, factors + wide_panel_tokens);
        F32 down[4];
        spread(rough_inverse(step) * float{1 << fraction_bits}, down);

        const U32 half_down[2] = {scaled_halves({down[0], down[1]}, {1.0F, 1.0F}),
                                  scaled_halves({down[2], down[3]}, {1.0F, 1.0F})};
        U16 sizes[2] = {};
        each_piece(row, [&](Tile* piece, uint32_t first, uint32_t count) HEXLOOM_LAMBDA {
            in_blocks<4, 2>(count, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
                const size_t skipped = first + at;
                const Quad own = {tokens[0] + skipped, tokens[1] + skipped, tokens[2] + skipped,
                                  tokens[3] + skipped};
                VectorPair digits[N];
                unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                    I16 fixed[2];
                    unrolled<2>([&](size_t pair) HEXLOOM_LAMBDA {
                        fixed[pair] = integers_of_halves(bits_as<U16>(
                            InHalves ? multiply_halves(bits(own[pair][i]), half_down[pair])
                                     : scaled_pair(own, down, pair, i)));
                        if (i == 1) {
                            sizes[pair] +=
                                lane_smaller(magnitudes(fixed[pair]), U16{} + coarsest_step);
                        }
                    });
                    digits[i] = digits_of(fixed);
                });
                U32* to = vectors_of(piece + size_t{2} * at) + quad;
                unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                    to[2 * i * vectors_per_tile] = digits[i].first;
                    to[(2 * i + 1) * vectors_per_tile] = digits[i].second;
                });
            });
        });
        const VectorPair halved =
            swap_runs<4>(share_of_a_lane(sizes[0]), share_of_a_lane(sizes[1]));
        const F32 means = across_lanes<2>(
            from_bits(halved.first + halved.second),
            [](F32 a, F32 b) HEXLOOM_LAMBDA { return from_bits(bits(a) + bits(b)); });
        return bits_as<U16>(bits(means) &
                            words_of(in_range & ~is_nonfinite(lacking) & is_moderate<45>(up)));
    }

    /// Each token is scaled to below 2, so that a sum of `max_wide_chunk` is as gemm.h wants it.
    __attribute__((noinline)) void pack_halves(uint32_t row, uint32_t quad, Quad& tokens) {
        if (in_halves_) {
            expand(row, quad, tokens);
        }
        F32 down[4];
#pragma GCC unroll 1
        for (size_t i = 0; i < 4; ++i) {
            const auto* values = reinterpret_cast<const float*>(tokens[i]);
            F32 lacking = 1.0F;
            if (norm_.weights != nullptr) {
                float* weighted = weighted_ + i * columns_.count;
                lacking = from_bits(
                    weigh_token(norm_.rms_norm, norm_.weights, values, columns_.count, weighted));
                values = weighted;
                tokens[i] = reinterpret_cast<const F32*>(weighted);
            }
            const PowerScale<0> scale(from_bits(largest_of(values, columns_.count)));
            down[i] = scale.down;
            factors_of(row)[size_t{4} * quad + i] =
                bits(keep_nonfinite(larger_magnitude(scale.up, lacking), scale.up * lacking));
        }
        each_piece(row, [&](Tile* piece, uint32_t first, uint32_t count) HEXLOOM_LAMBDA {
#pragma GCC unroll 1
            for (uint32_t i = 0; i < count; ++i, ++piece) {
                const VectorPair pairs = swap_middle_words(scaled_pair(tokens, down, 0, first + i),
                                                           scaled_pair(tokens, down, 1, first + i));
                vectors_of(piece)[quad] = pairs.first;
                vectors_of(piece + wide_piece_tiles / 2)[quad] = pairs.second;
            }
        });
    }

    /// Counting from the panel's first. One past its end is its last again.
    [[nodiscard]] uint32_t token_in(uint32_t row, uint32_t quad, uint32_t i) const {
        return smaller(4 * quad + i, tokens_of(row).count - 1);
    }

    void expand(uint32_t row, uint32_t quad, Quad& tokens) const {
        const size_t vectors = columns_.count / lanes;
        auto* rows = reinterpret_cast<F32*>(weighted_);
        for (uint32_t i = 0; i < 4; i += 2) {
            panel_.expand(reinterpret_cast<const U32*>(tokens[i / 2]), token_in(row, quad, i),
                          token_in(row, quad, i + 1), rows + i * vectors, rows + (i + 1) * vectors);
        }
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { tokens[i] = rows + i * vectors; });
    }

    float* destination(const Position& /*at*/) override { return row_; }
    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        copy_floats(values, row_, at.count);
    }

    [[nodiscard]] U32* relative() const {
        return reinterpret_cast<U32*>(weighted_ + size_t{4} * columns_.count);
    }

    void start_panel(uint32_t row) {
        row_of_panels_ = row;
        const uint32_t first = tokens_of(row).first;
        in_halves_ = is_in_halves(call_, params_.source_factors, first);
        if (in_halves_) {
            panel_ =
                HalvesPanel(call_, params_.source_factors, first / halves_panel_tokens, columns_);
            unit_ = panel_.relate(relative()).unit;
        }
    }

    /// Calls use(their panel, their place in it, four tokens) for as long as next(quad) gives
    /// the number of one in the round. DMA runs ahead from task to task.
    template <class Next, class Use>
    HEXLOOM_INLINE void each_quad(const Next& next, const Use& use) {
        const uint32_t bytes = columns_.count * uint32_t{sizeof(float)};
        struct {
            uint32_t quad;
            Piece rows;
            CopyTicket ticket;
        } slots[quad_slots];
        uint32_t requested = 0;
        bool more = true;
        for (uint32_t turn = 0;; ++turn) {
            while (more && requested < turn + quad_slots &&
                   (more = next(slots[requested % quad_slots].quad))) {
                auto& slot = slots[requested % quad_slots];
                uint8_t* to =
                    call_.scratch<uint8_t>(slots_) + size_t{requested++ % quad_slots} * 4 * bytes;
                const Span own = block_of(slot.quad, 4, tokens_.count);
                const uint32_t first = tokens_.first + own.first;
                slot.rows = is_in_halves(call_, params_.source_factors, first)
                                ? Piece{to, ceil_div(own.count, 2U), bytes, size_t{2} * bytes}
                                : Piece{to, own.count, bytes, bytes};
                if (is_plain_) {
                    const Piece all{source_.data + columns_.first * sizeof(float),
                                    params_.group_tokens, bytes, source_.stride(1),
                                    __atomic_load_n(counter(CacheIsClean), __ATOMIC_ACQUIRE) != 0};
                    slot.ticket =
                        fetch_tokens(call_, params_.source_factors, all, {first, own.count}, to);
                }
            }
            if (turn == requested) {
                return;
            }
            const auto& slot = slots[turn % quad_slots];
            if (slot.quad / panel_quads != row_of_panels_) {
                start_panel(slot.quad / panel_quads);
            }
            if (is_plain_) {
                call_.finish_copy(slot.ticket);
            }
            const Piece rows =
                is_plain_ ? slot.rows : run_steps(tokens_.first + 4 * slot.quad, slot.rows.rows);
            Quad four = {rows.row<F32>(0), rows.row<F32>(1), rows.row<F32>(2), rows.row<F32>(3)};
            use(slot.quad / panel_quads, slot.quad % panel_quads, four);
        }
    }

    /// Takes some tokens through all of the program but its trailing norm.
    __attribute__((noinline)) Piece run_steps(uint32_t first, uint32_t count) {
        RowProgram program = params_.activations;
        program.steps.count = norm_.steps_before;
        float* rows = call_.scratch(slots_);
        for (uint32_t i = 0; i < count; ++i) {
            row_ = rows + size_t{i} * columns_.count;
            run_program(call_, program, params_.pieces, (first + i) * params_.chunks + chunk_, 1,
                        *this);
        }
        const uint32_t bytes = columns_.count * uint32_t{sizeof(float)};
        return {reinterpret_cast<const uint8_t*>(rows), count, bytes, bytes};
    }

    Tensor source_ = call_.tensor(params_.activations.source.tensor);
    TrailingNorm norm_{call_, params_.activations, params_.pieces};
    bool is_plain_ = norm_.steps_before == 0 && params_.activations.source.index == no_operand &&
                     has_even_rows(source_, params_.activations.shape);
    // Tokens pass through the tiles of weights, which are idle in this phase.
    Region slots_{params_.tiles.offset, 4 * quad_slots* columns_.count* uint32_t{sizeof(float)}};
    float* weighted_ = call_.scratch(Region{slots_.offset + slots_.bytes});
    float* row_ = nullptr; ///< where the program's next result goes

    /// A bit for each panel that must be packed again, and whose last task was this worker's.
    uint32_t finished_ = 0;

    // Of the task's typical activations.
    U16 least_{};
    U16 mean_{};

    // Of the panel at hand.
    uint32_t row_of_panels_ = UINT32_MAX;
    bool in_halves_ = false;
    HalvesPanel panel_;
    float unit_ = 0;
};

} // namespace

WideRound::WideRound(const Call& call) : call_(call) {
    const uint32_t count = params_.round_pieces();
    for (uint32_t i = 0, owner = call.run().batch.header->workers; i < count;) {
        uint8_t* scratch = call.worker().scratches[--owner];
        const bool is_crew = owner < params_.crew;
        Tile* piece = is_crew
                          ? first_tile_from(scratch + params_.tiles.offset) + params_.pieces_at()
                          : first_tile_from(scratch);
        const uint32_t slots = is_crew ? params_.panel_slots : params_.other_slots;
        for (const uint32_t end = smaller(count, i + slots); i < end; piece += wide_piece_tiles) {
            pieces_[i++] = piece;
        }
    }
}

void pack_wide_panels(Call& call, uint32_t task) { WidePacker(call).run(call, task); }

} // namespace hexloom::HEXLOOM_ISA
