// Prefill attention in the matrix unit's tiles; batch/plans/hmx_prefill.h has the layout. A vector
// of scores is two queries by 32 keys, and the softmax runs on it in 16 bits.
//
// Each query has a highest score so far, as a whole number, which the unit takes off in its
// accumulator. So a score is rounded only as its distance from the top, finely where its weight is
// large. A task's first block is multiplied once more to find that number. Later blocks keep it,
// unless a score turns out to be over `headroom` above; then its 32 queries start the block again.
// Weighted sums take the two passes that keep 22 bits.
//
// A task is given up if its mask has values other than 0 and minus infinity, a query's highest
// score is beyond `score_limit` or it sees no key, or a value that it loads may not be a finite
// half.

#include "device/kernels/attention/hmx/prefill_task.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Up to here, a half is within a half of the score that it was rounded from.
constexpr int16_t score_limit = 1024;
/// A score that equals the highest gets a weight of 2 to this power.
constexpr int top_weight_exponent = counts_on_store_factor ? 11 : 8;
/// 3.5 times 1,024, as a half. Early units have no room for it, and so renew the highest each time.
constexpr int16_t headroom = half_power(11) + 0x300;
// A block's weighted sum must be a finite half. Either values are below `value_limit` and the unit
// shifts the sum by up to this, or they are brought below 2^small_value_exponent.
constexpr int value_sum_shift = counts_on_store_factor ? 14 : 0;
constexpr int small_value_exponent = -3;
static_assert(max_tiled_key_block <= 512);
/// Of the column of values that gives the total weight.
constexpr int ones_exponent = counts_on_store_factor ? 0 : small_value_exponent;

/// From halves that are a score's distance from the highest, which the unit has multiplied by 1,024
/// if it can. Such a number, moved up to the top weight's exponent and corrected, is the bits of
/// its weight; the lowest is exactly zero.
HEXLOOM_INLINE U32 weights_of(U32 distances) {
    constexpr int16_t top = half_power(top_weight_exponent);
    constexpr uint16_t minus_top = 0x8000 + half_power(14) + (top - (1 << 14)) / 16; // as a half
    constexpr uint16_t raise = counts_on_store_factor ? 0 : 10 << 10;
    const U16 bounded = lane_smaller(bits_as<U16>(distances), U16{} + uint16_t{minus_top - raise});
    const I16 fixed = integers_of_halves(bounded + raise) + top;
    const I16 fraction = fixed & 0x3FF;
    return words_of(fixed - exp2_correction(fraction << 5, fraction));
}

class HalfTask : TiledTask {
public:
    HalfTask(const Attention& attention, uint32_t task)
        : TiledTask(attention, task, 1, ones_exponent) {}

    /// False, with nothing written, if the task must go to the other kernel.
    bool run() {
        // Each time, since the other kernel may have used the same bytes.
        convert_by(OfScores, 0);
        convert_by(OfDistances, counts_on_store_factor ? 10 : 0);
        for (uint32_t pair = 0; pair < pairs(); ++pair) {
            highest_[pair] = I16{} - score_limit;
        }
        if (!pack_queries() || !each_block<!counts_on_store_factor>([&] { return attend(); })) {
            return false;
        }
        U32 lowest{};
        for (uint32_t pair = 0; pair < pairs(); ++pair) {
            lowest |= words_of(highest_[pair] == -score_limit);
        }
        if (largest_halfword(lowest) != 0) {
            return false;
        }
        finish([&](uint32_t i, F32 sink) HEXLOOM_LAMBDA {
            const I32 top = bits_as<I32>(words_of(highest_[i / 2]) << (i % 2 == 0 ? 16 : 0)) >> 16;
            return sink - to_float(top) +
                   float{top_weight_exponent + ones_exponent - value_sum_shift};
        });
        return true;
    }

private:
    enum Use : uint8_t { OfScores, OfDistances, OfSums };
    /// What the sums so far are multiplied by.
    enum class Kept : uint8_t { Nothing, All, Share };

    /// A unit that has no factor wants zero in its place.
    void convert_by(Use use, int exponent) const {
        auto* words = reinterpret_cast<U32*>(conversions_ + use);
        words[0] = U32{} + (call.worker().has_store_factor ? half_power(exponent) : 0U);
        words[1] = U32{};
    }

    void shift_sums_by(int shift) {
        if (shift == sum_shift_) {
            return;
        }
        sum_shift_ = shift;
        convert_by(OfSums, -shift);
        write_undo(constants_in(tiles_).undo, shift);
    }

    [[nodiscard]] U32* scores_of(size_t row) const {
        return vectors_of(tiles_ + plan_.scores_at() + row * columns_);
    }

    /// For some rows of tiles. A masked score becomes minus infinity.
    void multiply_scores(Span rows, Use use) const {
        const size_t run = plan_.key_width + 1;
        call.multiply_tiles({.format = TileFormat::Halves,
                             .left = {query_run(rows.first), run},
                             .right = {tiles_ + plan_.keys_at(), run},
                             .sums = reinterpret_cast<Tile*>(scores_of(rows.first)),
                             .rows = rows.count,
                             .columns = columns_,
                             .depth = plan_.key_width + (use == OfDistances ? 1 : 0),
                             .conversions = conversions_ + use});
        for (uint32_t column = 0; masked_ != 0 && column < columns_; column += 2) {
            if (const uint32_t granule = first_granule_ + column / 2;
                (masked_ >> granule & 1) != 0) {
                apply_mask(rows, column, granule);
            }
        }
    }

    /// The bits of minus infinity are above any number's.
    __attribute__((noinline)) void apply_mask(Span rows, size_t column, size_t granule) const {
        constexpr int some = 8;
        const U32* const* masks = mask_rows_ + size_t{rows.first} * matrix_side;
#pragma GCC unroll 1
        for (size_t pair = 0; pair < rows.count * vectors_per_tile; pair += some) {
            U32* at = scores_of(rows.first + pair / vectors_per_tile) + column * vectors_per_tile +
                      pair % vectors_per_tile;
            VectorPair scores[some];
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                const VectorPair both = interleave_halves(masks[2 * (pair + i)][granule],
                                                          masks[2 * (pair + i) + 1][granule]);
                scores[i] = {larger_as<U16>(at[i], both.first),
                             larger_as<U16>(nth(at, vectors_per_tile + i), both.second)};
            });
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                at[i] = scores[i].first;
                nth(at, vectors_per_tile + i) = scores[i].second;
            });
        }
    }

    /// Updates each query's highest score, and notes by how much the sums so far must shrink.
    [[nodiscard]] __attribute__((noinline)) bool find_highest(Span rows) const {
        constexpr int some = 8;
        constexpr uint16_t limit = half_power(10);
        static_assert(score_limit == 1 << 10);
        multiply_scores(rows, OfScores);
        U32 beyond{};
        for (uint32_t pair = rows.first * vectors_per_tile;
             pair < (rows.first + rows.count) * vectors_per_tile; pair += some) {
            U16 tops[some];
            unrolled<some>([&](int i) HEXLOOM_LAMBDA { tops[i] = U16{} + (limit | 0x8000); });
            const U32* at = scores_of(pair / vectors_per_tile) + pair % vectors_per_tile;
#pragma GCC unroll 1
            for (uint32_t left = columns_; left > 0; --left, at += vectors_per_tile) {
                unrolled<some>([&](int i) HEXLOOM_LAMBDA {
                    tops[i] = larger_halves(tops[i], bits_as<U16>(at[i]));
                });
            }
            I16 before[some];
            I16 after[some];
            unrolled<some>([&](int i) HEXLOOM_LAMBDA {
                const I16 bounded = lane_smaller(bits_as<I16>(tops[i]), I16{} + int16_t{limit});
                before[i] = highest_[pair + i];
                after[i] = bits_as<I16>(across_words(
                    words_of(lane_larger(before[i], integers_of_halves(bits_as<U16>(bounded)))),
                    larger_as<I16>));
                beyond |= words_of(after[i] == score_limit);
            });
            U32* in_queries = vectors_of(query_run(pair / vectors_per_tile) + plan_.key_width) +
                              pair % vectors_per_tile;
            unrolled<some>([&](int i) HEXLOOM_LAMBDA {
                highest_[pair + i] = after[i];
                in_queries[i] = halves_of_integers(after[i]);
                // The top halves of two floats that are powers of two, or zero.
                kept_[pair + i] = words_of(lane_larger<I16>(before[i] - after[i] + 127, I16{}))
                                  << 7;
            });
        }
        return largest_halfword(beyond) == 0;
    }

    /// Turns a row's distances into weights. False if one is beyond the headroom.
    [[nodiscard]] __attribute__((noinline)) bool weigh(uint32_t row) const {
        constexpr int some = 8;
        U32* at = scores_of(row);
        I16 highest{};
        U32 next[some];
        unrolled<some>([&](size_t i) HEXLOOM_LAMBDA { next[i] = at[i]; });
        // The last turn loads from the tile after the row, and drops that.
#pragma GCC unroll 1
        for (uint32_t left = columns_ * vectors_per_tile / some; left > 0; --left, at += some) {
            store_group<some>(at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                const U32 distances = next[i];
                next[i] = at[some + i];
                highest = lane_larger(highest, bits_as<I16>(distances));
                return weights_of(distances);
            });
        }
        return !counts_on_store_factor || !any_lane(bits_as<I32>(highest > headroom));
    }

    /// Of a row of tiles. All sums are multiplied by the half `unit`. With `Scaled`, all but the
    /// total weight are multiplied by `value_factor_` too.
    template <Kept How, bool Scaled>
    __attribute__((noinline)) void add_sums(size_t row, uint16_t unit) const {
        constexpr int some = How == Kept::Share ? 4 : 8;
        const size_t columns = plan_.value_width + 1;
        const size_t pitch = plan_.pitch();
        const U32 units = words_of(U16{} + unit);
        for (size_t pair = 0; pair < vectors_per_tile; pair += some) {
            const U32* from = vectors_of(tiles_ + plan_.results_at() + row * columns) + pair;
            F32* to = floats_ + (row * matrix_side + 2 * pair) * pitch;
            VectorPair kept[some];
            unrolled<How == Kept::Share ? some : 0>([&](size_t i) HEXLOOM_LAMBDA {
                kept[i] = swap_runs<2>(U32{}, kept_[row * vectors_per_tile + pair + i]);
            });
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
            for (size_t v = 0; v < columns; ++v, ++to, from += vectors_per_tile) {
                const U32* second = from + rows_ * columns * vectors_per_tile;
                const F32 factor = Scaled && v + 1 < columns ? value_factor_ : 1.0F;
                store_group<2 * some>(to, pitch, [&](size_t query) HEXLOOM_LAMBDA {
                    const bool odd = query % 2 != 0;
                    const size_t i = query / 2;
                    Unrounded sum =
                        half_product(from[i], units, odd) + half_product(second[i], units, odd);
                    if constexpr (Scaled) {
                        sum = product(rounded(sum), factor);
                    }
                    if constexpr (How == Kept::All) {
                        sum = sum + to[query * pitch];
                    } else if constexpr (How == Kept::Share) {
                        sum = sum + product(to[query * pitch],
                                            from_bits(odd ? kept[i].second : kept[i].first));
                    }
                    return rounded(sum);
                });
            }
        }
    }

    template <Kept How> void add_sums(size_t row, uint16_t unit) const {
        value_factor_ != 1 ? add_sums<How, true>(row, unit) : add_sums<How, false>(row, unit);
    }

    /// Returns what their sums must be multiplied by, to have the unit of the total weight.
    [[nodiscard]] float make_values_small() const {
        const int above = static_cast<int>(largest_value_ >> 10) - 14;
        const auto power = [](int exponent) { return bits_as<float>((127 + exponent) << 23); };
        scale_values(power(small_value_exponent - above));
        return power(above);
    }

    bool attend() {
        if constexpr (!counts_on_store_factor) {
            value_factor_ *= make_values_small();
        }
        const bool renews = !has_sums_ || !counts_on_store_factor;
        if (renews && !find_highest({0, rows_})) {
            return false;
        }
        multiply_scores({0, rows_}, OfDistances);
        uint32_t renewed = renews ? UINT32_MAX : 0; // a bit for each row
        for (uint32_t row = 0; row < rows_; ++row) {
            if (!weigh(row)) {
                if (renews || !find_highest({row, 1})) {
                    return false;
                }
                multiply_scores({row, 1}, OfDistances);
                static_cast<void>(weigh(row));
                renewed |= 1U << row;
            }
        }
        // Small values need less of a shift, and their sums then stay normal halves.
        const int spared = counts_on_store_factor
                               ? (value_limit >> 10) - 1 - larger<int>(largest_value_ >> 10, 14)
                               : 0;
        shift_sums_by(value_sum_shift - spared);
        call.multiply_tiles({.format = TileFormat::ExactHalves,
                             .left = {tiles_ + plan_.scores_at(), columns_},
                             .right = {tiles_ + plan_.values_at(), columns_},
                             .sums = tiles_ + plan_.results_at(),
                             .rows = rows_,
                             .columns = plan_.value_width + 1,
                             .depth = columns_,
                             .conversions = conversions_ + OfSums,
                             .undo = &constants_in(tiles_).undo});
        const uint16_t unit = half_power(-spared);
        for (uint32_t row = 0; row < rows_; ++row) {
            if (!has_sums_) {
                add_sums<Kept::Nothing>(row, unit);
            } else if ((renewed >> row & 1) != 0) {
                add_sums<Kept::Share>(row, unit);
            } else {
                add_sums<Kept::All>(row, unit);
            }
        }
        return true;
    }

    Conversion* conversions_ = constants_in(tiles_).conversions;
    int sum_shift_ = -1;                              ///< for which the constants are
    I16* highest_ = call.scratch<I16>(plan_.highest); ///< for each pair of queries, in all lanes
    U32* kept_ = call.scratch<U32>(plan_.kept);
};

} // namespace

template <> void kernel<PrefillHmxKernel>(Call& call) {
    run_prefill(call, [](const Attention& attention, uint32_t task) {
        return HalfTask(attention, task).run();
    });
}

} // namespace hexloom::HEXLOOM_ISA
