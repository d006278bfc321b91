// The phase that packs. A task is one panel, four tokens at a time.

#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/kernels/products/hmx/scaled_halves.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A token's largest activation. Each digit is within 5 of a fifteenth of that, and so is a byte.
constexpr float top_activation = 1824;
/// A conversion cuts its fraction off, so an activation first gets so many bits after the point.
constexpr int fraction_bits = 4;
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

/// A token in scaled halves whose largest is below this has lost digits to subnormal halves.
constexpr float least_largest_half = 2;

/// Four tokens, of which some may be the same. In scaled halves, the first two are their pairs.
using Quad = const F32* [4];

/// Combines the lanes of each token's vector. Lane i gets the result of token i % 4.
template <class Combine>
HEXLOOM_INLINE F32 across_each(const F32 (&each)[4], const Combine& combine) {
    const auto merged = [&]<int Run>(Constant<Run>, F32 a, F32 b) HEXLOOM_LAMBDA {
        return combine(shuffle<pattern::low<Run>>(a, b), shuffle<pattern::high<Run>>(a, b));
    };
    return across_lanes<4>(merged(Constant<2>{}, merged(Constant<1>{}, each[0], each[1]),
                                  merged(Constant<1>{}, each[2], each[3])),
                           combine);
}

/// From such lanes to a vector for each token.
HEXLOOM_INLINE void spread(F32 four, F32* to) {
    const F32 two[2] = {shuffle<pattern::low<1>>(four, four),
                        shuffle<pattern::high<1>>(four, four)};
    unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
        to[i] = shuffle<pattern::low<2>>(two[i], two[i]);
        to[i + 2] = shuffle<pattern::high<2>>(two[i], two[i]);
    });
}

HEXLOOM_INLINE F32 largest_of_each(const F32 (&largest)[4]) {
    return across_each(largest, [](F32 a, F32 b) HEXLOOM_LAMBDA {
        return from_bits(larger_as<I32>(bits(a), bits(b)));
    });
}

HEXLOOM_INLINE F32 find_largest(const Quad& tokens, uint32_t vectors) {
    F32 largest[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    in_blocks<8, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        unrolled_grid<N, 4>([&](size_t i, size_t token) HEXLOOM_LAMBDA {
            largest[token] = larger_magnitude(largest[token], (tokens[token] + at)[i]);
        });
    });
    return largest_of_each(largest);
}

/// As `weigh_token`, into four neighbouring rows. Gives the largest of each, and the factors that
/// they lack: NaN for a token that takes more care.
HEXLOOM_INLINE F32 weigh_quad(const TrailingNorm& norm, const Quad& tokens, uint32_t vectors,
                              F32* to, F32& factors) {
    F32 sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    F32 largest[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    const F32* weights = norm.weights;
    in_blocks<4, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        F32 weighted[4][N];
        unrolled<4>([&](size_t token) HEXLOOM_LAMBDA {
            const F32* values = tokens[token] + at;
            Unrounded sum = product(values[0], values[0]) + sums[token];
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                if (i > 0) {
                    sum = sum + product(values[i], values[i]);
                }
                weighted[token][i] = values[i] * (weights + at)[i];
                largest[token] = larger_magnitude(largest[token], weighted[token][i]);
            });
            sums[token] = rounded(sum);
        });
        unrolled_grid<4, N>([&](size_t token, size_t i) HEXLOOM_LAMBDA {
            (to + token * vectors + at)[i] = weighted[token][i];
        });
    });
    const F32 squares = across_each(sums, [](F32 a, F32 b) HEXLOOM_LAMBDA { return a + b; });
    const bool is_usual = norm.rms_norm == nullptr ||
                          find_rms_factor(*norm.rms_norm, vectors * lanes, squares, factors);
    factors = select(bits(abs(squares)) < bits(is_usual ? 0x1p100F : 0.0F), factors, not_a_number);
    return largest_of_each(largest);
}

/// Multiplies two pairs of tokens by their columns' factors, into two neighbouring rows, and gives
/// the largest of each token.
HEXLOOM_INLINE F32 weigh_pairs(const U32* relative, const Quad& pairs, uint32_t vectors, U32* to) {
    U32 largest[2] = {};
    in_blocks<8, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        U32 weighted[2][N];
        unrolled_grid<N, 2>([&](size_t i, size_t pair) HEXLOOM_LAMBDA {
            weighted[pair][i] = multiply_halves(bits((pairs[pair] + at)[i]), (relative + at)[i]);
            see_halves(largest[pair], weighted[pair][i]);
        });
        unrolled_grid<2, N>([&](size_t pair, size_t i) HEXLOOM_LAMBDA {
            (to + pair * vectors + at)[i] = weighted[pair][i];
        });
    });
    const FloatPair two[2] = {floats_of_halves(largest[0]), floats_of_halves(largest[1])};
    return largest_of_each({two[0].even, two[0].odd, two[1].even, two[1].odd});
}

/// Tokens 2 * pair and 2 * pair + 1.
HEXLOOM_INLINE U32 scaled_pair(const Quad& tokens, const F32* factors, size_t pair, size_t at) {
    return scaled_halves({tokens[2 * pair][at], tokens[2 * pair + 1][at]},
                         {factors[2 * pair], factors[2 * pair + 1]});
}

/// a1 and a2, each 128 too large, from two pairs of tokens in fixed point. With s = a1 + a2 near
/// A * 2 / 15, a2 is 8 * s - A. Only the low bytes matter.
HEXLOOM_INLINE VectorPair digits_of(const I16 (&fixed)[2]) {
    const auto low_bytes = [&](int16_t factor) HEXLOOM_LAMBDA {
        return swap_runs<1>(words_of(multiply_q15(fixed[0], I16{} + factor)),
                            words_of(multiply_q15(fixed[1], I16{} + factor)))
            .first;
    };
    constexpr int16_t one = 1 << (15 - fraction_bits);
    static_assert(wide_radix == 8);
    const U32 sum = low_bytes(2 * one / (2 * wide_radix - 1));
    const U8 second =
        bits_as<U8>(sum << 3 & 0xF8F8F8F8U) - bits_as<U8>(low_bytes(one) ^ 0x80808080U);
    return {words_of(bits_as<U8>(sum) - second), words_of(second)};
}

class WidePacker final : WideRound, RowSink {
public:
    explicit WidePacker(const Call& call) : WideRound(call) {}

    void pack(uint32_t row) {
        if (row == 0 && params_.flushes != 0) {
            call_.platform().sync_cache(nullptr, 0);
            __atomic_store_n(counter(CacheIsClean), 1, __ATOMIC_RELEASE);
        }
        if (row >= rows_) {
            return;
        }
        in_halves_ = is_in_halves(call_, params_.source_factors, tokens_of(row).first);
        if (in_halves_) {
            panel_ = HalvesPanel(call_, params_.source_factors,
                                 tokens_of(row).first / halves_panel_tokens, columns_);
        }
        const uint32_t samples = ceil_div(columns_.count, 4 * lanes);
        constexpr uint16_t most_quads = wide_panel_tokens / 4;
        U16 least = ~U16{};
        U16 mean{};
        each_quad(row, [&](uint32_t quad, Quad& tokens) HEXLOOM_LAMBDA {
            const U16 typical = in_halves_ ? pack_digits<true>(row, quad, tokens)
                                           : pack_digits<false>(row, quad, tokens);
            least = lane_smaller(least, typical);
            mean += typical / most_quads;
        });
        const uint32_t least_mean =
            samples * least_mean_typical * ceil_div(tokens_of(row).count, 4U) / most_quads;
        if (any_lane(bits_as<I32>((least < static_cast<uint16_t>(samples * least_typical)) |
                                  (mean < static_cast<uint16_t>(least_mean))))) {
            __atomic_fetch_or(counter(PanelsInHalves), 1U << row, __ATOMIC_RELAXED);
            each_quad(row, [&](uint32_t quad, Quad& tokens)
                               HEXLOOM_LAMBDA { pack_halves(row, quad, tokens); });
        }
    }

private:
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
            U32* relative = reinterpret_cast<U32*>(weighted) + size_t{2} * vectors;
            unit_ = quad == 0 ? panel_.relate(relative).unit : unit_;
            largest = weigh_pairs(relative, tokens, vectors, reinterpret_cast<U32*>(weighted));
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
        const VectorPair halved = swap_runs<4>(words_of((sizes[0] + lanes / 2) / lanes),
                                               words_of((sizes[1] + lanes / 2) / lanes));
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

    /// Calls use(their place in the panel, four tokens).
    template <class Use> HEXLOOM_INLINE void each_quad(uint32_t row, const Use& use) {
        const Span tokens = tokens_of(row);
        const uint32_t bytes = columns_.count * uint32_t{sizeof(float)};
        const uint32_t shift = in_halves_ ? 1 : 0;
        const auto count_of = [&](uint32_t quad)
                                  HEXLOOM_LAMBDA { return smaller(4U, tokens.count - 4 * quad); };
        const auto piece_at = [&](uint32_t quad) HEXLOOM_LAMBDA {
            return Piece{source_.row(tokens.first + 4 * quad) + columns_.first * sizeof(float),
                         is_plain_ ? (count_of(quad) + shift) >> shift : 0, bytes,
                         source_.stride(1) << shift,
                         __atomic_load_n(counter(CacheIsClean), __ATOMIC_ACQUIRE) != 0};
        };
        const auto take = [&](uint32_t quad, const Piece& piece) HEXLOOM_LAMBDA {
            const Piece rows =
                is_plain_ ? piece : run_steps(tokens.first + 4 * quad, count_of(quad));
            Quad four = {rows.row<F32>(0), rows.row<F32>(1), rows.row<F32>(2), rows.row<F32>(3)};
            use(quad, four);
        };
        stream<quad_slots>(call_, slots_, ceil_div(tokens.count, 4U), piece_at, take);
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

    // Of the panel at hand.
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

void pack_wide_panels(Call& call, uint32_t task) {
    WidePacker packer(call);
    do {
        packer.pack(task);
    } while (call.next(task));
}

} // namespace hexloom::HEXLOOM_ISA
