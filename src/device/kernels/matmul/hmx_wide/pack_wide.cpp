// The phase that packs. A task is one panel, two tokens at a time.

#include "device/kernels/matmul/hmx_wide/wide.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The length to which tokens are scaled. It leaves room for `rough_inverse_root` and for rounding.
constexpr float token_length = 31000;
/// A token goes to halves if its typical activation is this many times below the root of their mean
/// square. From there on, ggml's blocks of 32 lose less beside an outlier than integers would.
constexpr uint32_t widest_spread = 8;
/// Pairs of tokens that are on their way at once.
constexpr uint32_t pair_slots = 4;

/// Within 3.5%.
HEXLOOM_INLINE F32 rough_inverse_root(F32 a) { return from_bits(0x5F3759DFU - (bits(a) >> 1)); }

/// For values of which the even lanes belong to one token, and the odd ones to another.
HEXLOOM_INLINE FloatPair apart(F32 both) {
    return {shuffle<pattern::low<1>>(both, both), shuffle<pattern::high<1>>(both, both)};
}

/// In this order the additions wait least for each other.
template <int Count> HEXLOOM_INLINE Unrounded tree_sum(const Unrounded* terms) {
    if constexpr (Count == 1) {
        return *terms;
    } else {
        return tree_sum<Count / 2>(terms) + tree_sum<Count / 2>(terms + Count / 2);
    }
}

/// Two tokens, of which the second may be the first again.
using TokenPair = const F32* [2];

/// Adds the squares of value(token, vector) for a block of vectors to each token's sums.
template <int Count, class Value>
HEXLOOM_INLINE void add_squares(F32 (&sums)[2], const Value& value) {
    Unrounded squares[2][Count];
    unrolled_grid<Count, 2>([&](size_t i, size_t token) HEXLOOM_LAMBDA {
        squares[token][i] = product(value(token, i), value(token, i));
    });
    unrolled<2>([&](size_t token) HEXLOOM_LAMBDA {
        sums[token] = rounded(tree_sum<Count>(squares[token]) + sums[token]);
    });
}

/// Each token's total, in alternate lanes.
HEXLOOM_INLINE F32 totals(const F32 (&sums)[2]) {
    return lane_sum<2>(shuffle<pattern::low<1>>(sums[0], sums[1]) +
                       shuffle<pattern::high<1>>(sums[0], sums[1]));
}

HEXLOOM_INLINE F32 squares_of(const TokenPair& tokens, uint32_t vectors) {
    F32 sums[2] = {0.0F, 0.0F};
    in_blocks<16, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        add_squares<N>(sums, [&](size_t token, size_t i)
                                 HEXLOOM_LAMBDA { return tokens[token][at + i]; });
    });
    return totals(sums);
}

/// As `weigh_token`, into two neighbouring rows. Gives the squares of those, and the factors that
/// they lack: NaN for a token that takes more care.
HEXLOOM_INLINE F32 weigh_pair(const TrailingNorm& norm, const TokenPair& tokens, uint32_t vectors,
                              F32* to, F32& factors) {
    F32 before[2] = {0.0F, 0.0F};
    F32 after[2] = {0.0F, 0.0F};
    const F32* weights = norm.weights;
    in_blocks<8, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        F32 weighted[2][N];
        unrolled_grid<N, 2>([&](size_t i, size_t token) HEXLOOM_LAMBDA {
            weighted[token][i] = tokens[token][at + i] * weights[at + i];
        });
        add_squares<N>(before, [&](size_t token, size_t i)
                                   HEXLOOM_LAMBDA { return tokens[token][at + i]; });
        add_squares<N>(after,
                       [&](size_t token, size_t i) HEXLOOM_LAMBDA { return weighted[token][i]; });
        unrolled_grid<N, 2>([&](size_t i, size_t token) HEXLOOM_LAMBDA {
            to[token * vectors + at + i] = weighted[token][i];
        });
    });
    const F32 squares = totals(before);
    const bool is_usual = norm.rms_norm == nullptr ||
                          find_rms_factor(*norm.rms_norm, vectors * lanes, squares, factors);
    factors = select(bits(abs(squares)) < bits(is_usual ? 0x1p100F : 0.0F), factors, not_a_number);
    return totals(after);
}

/// Packs two tokens as integers that are 2^15 too large, and gives the factors that restore them,
/// in alternate lanes. Some lane is NaN if they are better packed as halves. `rms` is the root of a
/// scaled token's mean square.
HEXLOOM_INLINE F32 pack_two_tokens(const TokenPair& tokens, F32 squares, uint32_t vectors,
                                   uint16_t rms, U32* __restrict to) {
    const F32* even = tokens[0];
    const F32* odd = tokens[1];
    const I32 in_range = bits(squares) - bits(0x1p-50F) < bits(0x1p60F) - bits(0x1p-50F);
    const F32 down = rough_inverse_root(select(in_range, squares, 1.0F)) * token_length;
    const FloatPair factors = apart(down);
    // The typical activation is the mean of a quarter of them, each counted as `rms` at most.
    U16 sizes{};
    uint32_t samples = 0;
    in_blocks<16, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        store_group<N>(to + size_t{at} * vectors_per_tile, vectors_per_tile,
                       [&](size_t i) HEXLOOM_LAMBDA {
                           const I16 both = integers_of_halves(
                               bits_as<U16>(scaled_halves({even[at + i], odd[at + i]}, factors)));
                           if (i % 4 == 1) {
                               sizes += lane_smaller(magnitudes(both), U16{} + rms);
                               ++samples;
                           }
                           return words_of(both) ^ 0x80008000U;
                       });
    });
    const auto means = bits_as<U16>(across_words(
        words_of((sizes + lanes / 2) / lanes), [](U32 a, U32 b) HEXLOOM_LAMBDA { return a + b; }));
    const U32 spread = words_of(means < static_cast<uint16_t>(samples * rms / widest_spread));
    return select(in_range & (spread == 0), rough_inverse(down), not_a_number);
}

class WidePacker final : WideRound, RowSink {
public:
    explicit WidePacker(const Call& call) : WideRound(call) {}

    void pack(uint32_t row) {
        if (row == 0 && params_.flushes != 0) {
            call_.platform().sync_cache(nullptr, 0);
            __atomic_store_n(counter(CacheIsClean), 1, __ATOMIC_RELEASE);
        }
        if (row < rows_ && !pack_integers(row)) {
            __atomic_fetch_or(counter(PanelsInHalves), 1U << row, __ATOMIC_RELAXED);
            pack_halves(row);
        }
    }

private:
    bool pack_integers(uint32_t row) {
        const auto rms = static_cast<uint16_t>(
            round(rough_inverse_root(static_cast<float>(columns_.count)) * token_length)[0]);
        const uint32_t vectors = columns_.count / lanes;
        auto* weighted = reinterpret_cast<F32*>(weighted_);
        U32* factors = factors_of(row);
        F32 largest = 0.0F;
        // Its frame is large, and must not lie under a row program's.
        each_pair(row, [&](uint32_t token, const Piece& rows) __attribute__((noinline)) {
            TokenPair pair{rows.row<F32>(0), rows.row<F32>(1)};
            F32 lacking = 1.0F;
            F32 squares;
            if (norm_.weights != nullptr) {
                squares = weigh_pair(norm_, pair, vectors, weighted, lacking);
                pair[0] = weighted;
                pair[1] = weighted + vectors;
            } else {
                squares = squares_of(pair, vectors);
            }
            const F32 own =
                pack_two_tokens(pair, squares, vectors, rms, vectors_of(panels_[row]) + token / 2);
            largest = larger_magnitude(larger_magnitude(largest, own), lacking);
            const F32 both = own * lacking;
            const FloatPair powers[2] = {apart(both), apart(both * both)};
            unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
                factors[i * matrix_side + token] = bits(powers[i].even);
                factors[i * matrix_side + token + 1] = bits(powers[i].odd);
            });
        });
        return !any_lane(is_nonfinite(largest));
    }

    __attribute__((noinline)) void pack_halves(uint32_t row) {
        each_pair(row, [&](uint32_t token, const Piece& rows) HEXLOOM_LAMBDA {
            for (uint32_t i = 0; i < rows.rows; ++i) {
                const auto* values = rows.row<float>(i);
                F32 lacking = 1.0F;
                if (norm_.weights != nullptr) {
                    lacking = from_bits(weigh_token(norm_.rms_norm, norm_.weights, values,
                                                    columns_.count, weighted_));
                    values = weighted_;
                }
                const F32 own = from_bits(pack_token(TileFormat::Halves, true, values,
                                                     columns_.count, token + i, panels_[row]));
                factors_of(row)[token + i] =
                    bits(keep_nonfinite(larger_magnitude(own, lacking), own * lacking));
            }
        });
    }

    float* destination(const Position& /*at*/) override { return row_; }
    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        copy_floats(values, row_, at.count);
    }

    /// Calls use(the first's place in the panel, one token or two).
    template <class Use> HEXLOOM_INLINE void each_pair(uint32_t row, const Use& use) {
        const Span tokens = block_of(row, matrix_side, tokens_.count);
        const uint32_t first = tokens_.first + tokens.first;
        const uint32_t bytes = columns_.count * uint32_t{sizeof(float)};
        const auto piece_at = [&](uint32_t pair) HEXLOOM_LAMBDA {
            return Piece{source_.row(first + 2 * pair) + columns_.first * sizeof(float),
                         is_plain_ ? smaller(2U, tokens.count - 2 * pair) : 0, bytes,
                         source_.stride(1),
                         __atomic_load_n(counter(CacheIsClean), __ATOMIC_ACQUIRE) != 0};
        };
        const auto take = [&](uint32_t number, const Piece& piece) HEXLOOM_LAMBDA {
            use(2 * number,
                is_plain_ ? piece
                          : run_steps(first + 2 * number, smaller(2U, tokens.count - 2 * number)));
        };
        stream<pair_slots>(call_, slots_, ceil_div(tokens.count, 2U), piece_at, take);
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
    Region slots_{params_.tiles.offset, 2 * pair_slots* columns_.count* uint32_t{sizeof(float)}};
    float* weighted_ = call_.scratch(Region{slots_.offset + slots_.bytes});
    float* row_ = nullptr; ///< where the program's next result goes
};

} // namespace

WideRound::WideRound(const Call& call) : call_(call) {
    for (uint32_t row = 0, owner = call.run().batch.header->workers; row < rows_;) {
        uint8_t* scratch = call.worker().scratches[--owner];
        const bool is_crew = owner < params_.crew;
        Tile* panel =
            is_crew ? first_tile_from(scratch + params_.tiles.offset) + params_.crew_panels_at()
                    : first_tile_from(scratch);
        const uint32_t slots = is_crew ? params_.panel_slots : params_.other_slots;
        for (const uint32_t end = smaller(rows_, row + slots); row < end; ++row) {
            panels_[row] = panel;
            panel += params_.wide_panel_tiles();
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
