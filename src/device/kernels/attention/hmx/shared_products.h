#pragma once

// A worker's tiles for prefill-hmx-shared, as batch/plans/hmx_shared.h lays them out, and the
// products that it asks of the unit.

#include "batch/plans/hmx_shared.h"
#include "device/kernels/attention/attention.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// The unit divides weighted sums by 2 to these powers, and what their rounding has left over.
inline constexpr int sum_shift = 14;
inline constexpr int remainder_shift = 4;

/// Rows are a task's rows of tiles, and columns count through the pages of its segment.
class SharedProducts {
public:
    explicit SharedProducts(const Call& call);

    /// Before the first product of a command.
    void write_constants() const;

    [[nodiscard]] Tile* page(uint32_t place) const { return pages_[place]; }
    [[nodiscard]] uint32_t values_offset() const { return page_columns * plan_.key_pitch; }
    /// Rows of floats or of the cache may lie there while no score does.
    [[nodiscard]] uint8_t* spare_bytes() const { return reinterpret_cast<uint8_t*>(scores_); }

    /// Where `sample` takes a row's queries from.
    [[nodiscard]] Tile* new_queries(size_t row) const {
        return (params_.query_rotation != 0 ? results_ : queries_) + row * plan_.key_pitch;
    }
    /// Each query has its highest score in one column, and zeros in the others.
    [[nodiscard]] Tile& highest(size_t row) const { return tiles_[plan_.highest_at() + row]; }
    [[nodiscard]] size_t scores_pitch() const { return size_t{plan_.block_pages} * page_columns; }
    [[nodiscard]] Tile* scores(size_t row, uint32_t column) const {
        return scores_ + row * scores_pitch() + (column - block_start_);
    }

    void begin_segment(uint32_t first_place) { segment_ = pages_ + first_place; }
    void begin_block(uint32_t page) { block_start_ = page * page_columns; }

    /// Rotates the queries if the op asks for that, and multiplies them by two spans of keys.
    /// Their scores become the first columns.
    void sample(uint32_t rows, const Span (&columns)[2]);
    /// Plain scores; or for weights.h, scaled ones, or their distances from the highest.
    enum class Form : uint8_t { Plain, Scaled, Distances };
    void multiply_keys(Span rows, Span columns, Form form) const;

    /// Of one row. The second of each has what the rounding of the first has left over; but if the
    /// op rotates its results, the second sums are the rotated ones, and there is no second total.
    struct Results {
        const Tile* sums[2];
        const Tile* totals[2];
    };
    /// Of the rows that were multiplied together, the one with this number.
    [[nodiscard]] Results results(size_t number, size_t rows) const {
        const size_t plane = rows * (plan_.value_width + 1);
        const Tile* sums = results_ + number * plan_.value_width;
        const Tile* totals = results_ + rows * plan_.value_width + number;
        return {{sums, sums + plane}, {totals, totals + plane}};
    }
    /// Weights are negative, and so are their sums with the values, but not their totals.
    void multiply_values(Span rows, Span columns) const;

    /// What a rotated number must be multiplied by. 1 for a run of zero.
    static float rotation_factor(uint32_t run) {
        const uint32_t exponent = __builtin_ctz(larger(run, 1U));
        return bits_as<float>((127 + exponent / 2) << 23) * (exponent % 2 != 0 ? 1.41421356F : 1);
    }

private:
    enum Use : uint8_t { OfScores, OfDistances, OfSums, OfRemainders, OfQueries, OfResults };

    void write_hadamard_matrix() const;
    [[nodiscard]] TileProduct rotation(const Tile* from, Tile* to, uint32_t tiles, uint32_t run,
                                       Use use) const;
    [[nodiscard]] TileProduct key_product(Span rows, Span columns, Form form, Tile* to,
                                          TilePages& pages) const;

    const Call& call_;
    const HmxSharedParams& params_ = call_.params<HmxSharedParams>();
    const SharedTiles& plan_ = params_.shared;
    Tile* tiles_; ///< minus ones come first
    bool values_alternate_;
    Tile* queries_ = tiles_ + SharedTiles::queries_at;
    Tile* scores_ = tiles_ + plan_.scores_at();
    Tile* results_ = tiles_ + plan_.results_at();
    TileConstants& constants_ = constants_in(tiles_ + plan_.constants_at());
    Tile* const* segment_ = nullptr;
    uint32_t block_start_ = 0; ///< the column that `scores_` stands for
    Tile* pages_[max_shared_pages];
};

} // namespace hexloom::HEXLOOM_ISA
