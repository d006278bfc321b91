// Prefill attention in the matrix unit's tiles; batch/plans/hmx_prefill.h has the layout. A vector
// of scores is two queries by 32 keys, and the softmax runs on it in 16 bits.
//
// Scores are multiplied twice. The first time finds each query's highest, as a whole number. The
// second takes that off in the accumulator, so a score is rounded only as its distance from the
// top, finely where its weight is large. Weighted sums take the two passes that keep 22 bits.
//
// A task is given up if its mask has values other than 0 and minus infinity, a query's highest
// score is beyond `score_limit` or it sees no key, or a value that it loads may not be a finite
// half.

#include "device/kernels/attention/hmx/prefill_task.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Up to here, a half is within a half of the score that it was rounded from.
constexpr int16_t score_limit = 1024;
/// A score that equals the highest gets a weight of 2 to this power, and none gets three times
/// that.
constexpr int top_weight_exponent = counts_on_store_factor ? 13 : 8;
// A block's weighted sum must be a finite half. Either values are below `value_limit` and the unit
// shifts the sum, or they are brought below 2^small_value_exponent.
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
    const auto fraction = bits_as<I16>(bits_as<U16>(fixed) << 5 & 0x7FFF);
    return words_of(fixed - multiply_q15(exp2_correction(fraction), I16{} + 1024));
}

class HalfTask : TiledTask {
public:
    HalfTask(const Attention& attention, uint32_t task)
        : TiledTask(attention, task, 1, ones_exponent) {}

    /// False, with nothing written, if the task must go to the other kernel.
    bool run() {
        // Each time, since the other kernel may have used the same bytes.
        constants_.write(value_sum_shift, TileFormat::ExactHalves, call.worker().has_store_factor);
        if constexpr (counts_on_store_factor) {
            constants_.conversions[1].set(half_power(0));
            constants_.conversions[2].set(half_power(10));
        }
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
    void multiply_scores(uint32_t depth, const Conversion& conversion) const {
        const size_t run = plan_.key_width + 1;
        call.multiply_tiles({.format = TileFormat::Halves,
                             .left = {query_run(0), run},
                             .right = {tiles_ + plan_.keys_at(), run},
                             .sums = tiles_ + plan_.scores_at(),
                             .rows = rows_,
                             .columns = columns_,
                             .depth = depth,
                             .conversions = &conversion});
    }

    /// Calls use(i, where, scores) for the two vectors that each of `Pairs` pairs of queries has in
    /// each live granule. A masked score is minus infinity, whose bits are above any number's.
    template <int Pairs, class Use>
    HEXLOOM_INLINE void each_score(uint32_t first_pair, const Use& use) const {
        U32* at = vectors_of(tiles_ + plan_.scores_at() +
                             size_t{first_pair / vectors_per_tile} * columns_) +
                  first_pair % vectors_per_tile;
        const U32* masks[2 * Pairs];
        unrolled<2 * Pairs>([&](int i)
                                HEXLOOM_LAMBDA { masks[i] = mask_rows_[2 * first_pair + i]; });
        const uint32_t masked = masked_;
        const uint32_t end = first_granule_ + columns_ / 2;
#pragma GCC unroll 1
        for (uint32_t granule = first_granule_; granule < end; ++granule) {
            VectorPair scores[Pairs];
            unrolled<Pairs>([&](int i)
                                HEXLOOM_LAMBDA { scores[i] = {at[i], at[vectors_per_tile + i]}; });
            if ((masked >> granule & 1) != 0) {
                unrolled<Pairs>([&](int i) HEXLOOM_LAMBDA {
                    const VectorPair both =
                        interleave_halves(masks[2 * i][granule], masks[2 * i + 1][granule]);
                    scores[i] = {larger_as<U16>(scores[i].first, both.first),
                                 larger_as<U16>(scores[i].second, both.second)};
                });
            }
            unrolled<Pairs>([&](int i) HEXLOOM_LAMBDA {
                use(i, at[i], scores[i].first);
                use(i, at[vectors_per_tile + i], scores[i].second);
            });
            at += size_t{2} * vectors_per_tile;
        }
    }

    /// Updates each query's highest score, and notes by how much the sums so far must shrink.
    [[nodiscard]] bool find_highest() const {
        constexpr int some = 8;
        constexpr uint16_t limit = half_power(10);
        static_assert(score_limit == 1 << 10);
        U32 beyond{};
        for (uint32_t pair = 0; pair < pairs(); pair += some) {
            U16 tops[some];
            unrolled<some>([&](int i) HEXLOOM_LAMBDA { tops[i] = U16{} + (limit | 0x8000); });
            each_score<some>(pair, [&](int i, U32&, U32 scores) HEXLOOM_LAMBDA {
                tops[i] = larger_halves(tops[i], bits_as<U16>(scores));
            });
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

    /// With `Scaled`, the weighted sums but for the total are multiplied by `value_factor_`.
    template <bool First, bool Scaled> __attribute__((noinline)) void add_sums() const {
        constexpr int some = 4;
        const size_t columns = plan_.value_width + 1;
        const size_t pitch = plan_.pitch();
        const size_t plane = rows_ * columns * vectors_per_tile;
        for (uint32_t pair = 0; pair < pairs(); pair += some) {
            const U32* from =
                vectors_of(tiles_ + plan_.results_at() + pair / vectors_per_tile * columns) +
                pair % vectors_per_tile;
            F32* to = floats_ + 2 * size_t{pair} * pitch;
            VectorPair kept[some];
            unrolled<First ? 0 : some>(
                [&](size_t i) HEXLOOM_LAMBDA { kept[i] = swap_runs<2>(U32{}, kept_[pair + i]); });
#pragma GCC unroll 1
            for (size_t v = 0; v < columns; ++v, ++to, from += vectors_per_tile) {
                const F32 factor = Scaled && v + 1 < columns ? value_factor_ : 1.0F;
                store_group<2 * some>(to, pitch, [&](size_t row) HEXLOOM_LAMBDA {
                    const bool odd = row % 2 != 0;
                    const size_t i = row / 2;
                    Unrounded sum = finite_half(from[i], odd) + finite_half(from[plane + i], odd);
                    if constexpr (Scaled) {
                        sum = product(rounded(sum), factor);
                    }
                    if constexpr (!First) {
                        sum = sum + product(to[row * pitch],
                                            from_bits(odd ? kept[i].second : kept[i].first));
                    }
                    return rounded(sum);
                });
            }
        }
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
        multiply_scores(plan_.key_width, constants_.conversions[counts_on_store_factor ? 1 : 0]);
        if (!find_highest()) {
            return false;
        }
        multiply_scores(plan_.key_width + 1,
                        constants_.conversions[counts_on_store_factor ? 2 : 0]);
        for (uint32_t pair = 0; pair < pairs(); pair += 4) {
            each_score<4>(pair,
                          [](int, U32& to, U32 scores) HEXLOOM_LAMBDA { to = weights_of(scores); });
        }
        await_values();
        call.multiply_tiles({.format = TileFormat::ExactHalves,
                             .left = {tiles_ + plan_.scores_at(), columns_},
                             .right = {tiles_ + plan_.values_at(), columns_},
                             .sums = tiles_ + plan_.results_at(),
                             .rows = rows_,
                             .columns = plan_.value_width + 1,
                             .depth = columns_,
                             .conversions = constants_.conversions,
                             .undo = &constants_.undo});
        if (value_factor_ != 1) {
            has_sums_ ? add_sums<false, true>() : add_sums<true, true>();
        } else {
            has_sums_ ? add_sums<false, false>() : add_sums<true, false>();
        }
        return true;
    }

    TileConstants& constants_ = constants_in(tiles_);
    I16* highest_ = call.scratch<I16>(plan_.highest); ///< for each pair of queries, in all lanes
    U32* kept_ = call.scratch<U32>(plan_.kept);
};

/// Packs one granule of the cache for all tasks of its KV head, of which `task` is one.
class PackingTask : TiledTask {
public:
    PackingTask(const Attention& attention, uint32_t task) : TiledTask(attention, task, 1, 0) {}

    void run(uint32_t granule) {
        columns_ = 2;
        const Packed to = packed_from(granule);
        *to.largest = pack<false>(block_of(granule, key_granule, key.shape(1)));
        const auto send = [&](uint32_t first_tile, size_t pitch, const Piece& place) {
            const Piece own{reinterpret_cast<uint8_t*>(tiles_ + first_tile), place.rows,
                            place.row_bytes, pitch * sizeof(Tile)};
            return call.start_copy(own, const_cast<uint8_t*>(place.data), place.stride);
        };
        static_cast<void>(send(plan_.keys_at(), plan_.key_width + 1, to.keys));
        call.finish_copy(send(plan_.values_at(), columns_, to.values));
        // So that their readers may bypass the cache.
        call.platform().sync_cache(to.keys.data, to.keys.rows * to.keys.stride);
        for (uint32_t row = 0; row < to.values.rows; ++row) {
            call.platform().sync_cache(to.values.row(row), to.values.row_bytes);
        }
    }
};

void pack_cache(Call& call, const HmxPrefillParams& params) {
    const Attention attention(call);
    const uint32_t tasks_of_head =
        ceil_div(attention.query.shape(1) * attention.group, params.query_block);
    for (uint32_t task = 0; call.next(task);) {
        const uint32_t granule = take_index(task, params.tiled.packed_granules);
        PackingTask(attention, task * tasks_of_head).run(granule);
    }
}

} // namespace

template <> void kernel<PrefillHmxKernel>(Call& call) {
    if (const auto& params = call.params<HmxPrefillParams>();
        params.tiled.packed_granules > 0 && call.phase() == 0) {
        pack_cache(call, params);
        return;
    }
    run_prefill(call, [](const Attention& attention, uint32_t task) {
        return HalfTask(attention, task).run();
    });
}

} // namespace hexloom::HEXLOOM_ISA
