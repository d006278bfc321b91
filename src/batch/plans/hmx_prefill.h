#pragma once

// Prefill attention whose scores never leave the matrix unit's tiles. It takes the tasks of the
// vector kernel, and leaves to that one any task that it cannot do exactly as asked. So its regions
// lie over that kernel's. Its tiles, from the first address that a tile may have:
//
//   [constants][queries: rows x (key width + 1)][keys: block x (key width + 1)]
//   [values: (value width + 1) x block][scores: rows x block]
//   [results: 2 x rows x (value width + 1)]
//
// The last tile of a query's run has its highest score, and that of a key's run takes it off. The
// last run of values is ones, whose product with the weights is their total.
//
// In int8, scores and results take three tiles for each row, and these follow:
//
//   [split queries: rows x key width][split keys, then values][a conversion for each plane]

#include "batch/plans/attention.h"

namespace hexloom {

/// Keys come in vectors of so many halves.
inline constexpr uint32_t key_granule = 2 * matrix_side;
inline constexpr uint32_t max_tiled_key_block = 512;

/// Counts are of tiles.
struct PrefillTiles {
    uint32_t rows = 0;
    uint32_t block = 0;
    uint32_t key_width = 0; ///< even, as is the next
    uint32_t value_width = 0;
    uint32_t int8 = 0; ///< then `rows` is even
    Region tiles, floats, highest, kept, mask, keys, values, halves;

    /// Vectors from row to row of `floats`, which has the queries, and then the weighted sums.
    [[nodiscard]] constexpr uint32_t pitch() const { return larger(key_width, value_width + 1); }

    [[nodiscard]] constexpr uint32_t keys_at() const {
        return constant_tiles + rows * (key_width + 1);
    }
    [[nodiscard]] constexpr uint32_t values_at() const {
        return keys_at() + block * (key_width + 1);
    }
    [[nodiscard]] constexpr uint32_t scores_at() const {
        return values_at() + (value_width + 1) * block;
    }
    [[nodiscard]] constexpr uint32_t results_at() const {
        return scores_at() + (int8 != 0 ? 3 : 1) * rows * block;
    }
    [[nodiscard]] constexpr uint32_t split_queries_at() const {
        return results_at() + (int8 != 0 ? 3 : 2) * rows * (value_width + 1);
    }
    [[nodiscard]] constexpr uint32_t split_cache_at() const {
        return split_queries_at() + rows * key_width;
    }
    [[nodiscard]] constexpr uint32_t conversions_at() const {
        return split_cache_at() + block * pitch();
    }
    /// A tile holds eight conversions, and a column needs six.
    [[nodiscard]] constexpr uint32_t all_tiles() const {
        return int8 != 0 ? conversions_at() + larger(block, value_width + 1) : split_queries_at();
    }
};

struct HmxPrefillPlan : PrefillPlan {
    PrefillTiles tiled;
};

using HmxPrefillParams = Params<AttentionOp, HmxPrefillPlan>;
struct PrefillHmxKernel : Row<AttentionOp, HmxPrefillPlan, Unit::HmxHalves> {};
struct PrefillHmxInt8Kernel : Row<AttentionOp, HmxPrefillPlan, Unit::HmxBytes> {};

} // namespace hexloom
