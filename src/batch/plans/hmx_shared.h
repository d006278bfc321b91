#pragma once

// Prefill attention whose keys and values lie in the scratchpad once, for all workers. They are
// packed in pages of 256 keys of one KV head, and the pages are dealt out over the workers:
//
//   [keys: 8 runs of `key_pitch` tiles][values: `value_pitch` runs of 8 tiles]
//
// A round has all pages of some KV heads, or a segment of one head's. Each phase packs a round, and
// takes the queries through the round before. A row of tiles is 32 tokens of one head, and a task
// is the same tokens of a few heads. A last phase has the kernel in panels do what any task has
// given up, so the regions lie over that kernel's.
//
// A worker's tiles start at a multiple of eight, and so no run crosses a boundary of the unit:
//
//   [minus ones: 8][queries: rows x key pitch][scores: rows x 8 for each page of a block]
//   [its share of the pages][constants][highest scores: rows]
//   [results: 2 x rows x (value width + 1)][a Hadamard matrix]
//
// The workspace:
//
//   [whether any task is given up][the same for each KV head and 32 tokens]
//   [a summary of the mask for each 32 tokens and page]
//   [whether each page in the scratchpad is not finite][each task's sums, between segments]

#include "batch/plans/hmx_prefill.h"

namespace hexloom {

inline constexpr uint32_t page_columns = 8; ///< of tiles
inline constexpr uint32_t page_keys = page_columns * matrix_side;
inline constexpr uint32_t max_segment_pages = 32;
inline constexpr uint32_t max_shared_pages = 128;
inline constexpr uint32_t max_shared_rows = 4;

struct SharedRound {
    uint32_t first_head; ///< KV heads count on through the sequences
    uint32_t heads;
    uint32_t first_page;
    uint32_t pages;       ///< of each head
    uint32_t first_place; ///< among the pages in the scratchpad
};

/// Widths are in tiles.
struct SharedTiles {
    uint32_t key_width = 0;
    uint32_t key_pitch = 0; ///< a power of two
    uint32_t value_width = 0;
    uint32_t value_pitch = 0; ///< even
    uint32_t hadamard_width = 0;
    uint32_t score_tiles = 0; ///< rows of the cache and queries arrive there too

    uint32_t heads = 0; ///< KV heads of all sequences
    uint32_t pages = 0; ///< of each
    uint32_t token_blocks = 0;
    uint32_t rows = 0; ///< of a task; 1 if there are several segments
    uint32_t round_heads = 0;
    uint32_t segment_pages = 0;
    uint32_t block_pages = 0;
    uint32_t own_pages = 0; ///< in each worker's scratch
    uint32_t flushes = 0;   ///< the first phase writes the cache back, so that DMA can bypass it

    // In the workspace.
    uint32_t summaries_at = 0;
    uint32_t page_flags_at = 0;
    uint32_t sums_at = 0;

    Region tiles, sums, mask;

    [[nodiscard]] constexpr uint32_t segments() const { return ceil_div(pages, segment_pages); }
    [[nodiscard]] constexpr uint32_t rounds() const {
        return ceil_div(heads, round_heads) * segments();
    }
    /// For pages in the scratchpad.
    [[nodiscard]] constexpr uint32_t places() const {
        return smaller(rounds(), 2U) * round_heads * segment_pages;
    }
    [[nodiscard]] constexpr SharedRound round(uint32_t number) const {
        const uint32_t head = number / segments() * round_heads;
        const uint32_t page = number % segments() * segment_pages;
        return {head, smaller(round_heads, heads - head), page,
                smaller(segment_pages, pages - page), number % 2 * round_heads * segment_pages};
    }

    [[nodiscard]] constexpr uint32_t page_tiles() const {
        return page_columns * (key_pitch + value_pitch);
    }
    static constexpr uint32_t queries_at = page_columns;
    [[nodiscard]] constexpr uint32_t scores_at() const {
        return queries_at + align_up(rows * key_pitch, page_columns);
    }
    [[nodiscard]] constexpr uint32_t pages_at() const { return scores_at() + score_tiles; }
    [[nodiscard]] constexpr uint32_t constants_at() const {
        return pages_at() + own_pages * page_tiles();
    }
    [[nodiscard]] constexpr uint32_t highest_at() const { return constants_at() + constant_tiles; }
    [[nodiscard]] constexpr uint32_t results_at() const { return highest_at() + rows; }
    [[nodiscard]] constexpr uint32_t hadamard_at() const {
        return results_at() + rows * larger(2 * (value_width + 1), key_pitch);
    }
    /// With those that the alignment may take.
    [[nodiscard]] constexpr uint32_t all_tiles() const {
        return hadamard_at() + hadamard_width * hadamard_width + page_columns - 1;
    }
    /// Of one task: three vectors of statistics, and its rows.
    [[nodiscard]] constexpr uint32_t carried_bytes() const {
        return (3 + matrix_side * value_width) * region_alignment;
    }
};

struct HmxSharedPlan : PrefillPlan {
    SharedTiles shared;
};

using HmxSharedParams = Params<AttentionOp, HmxSharedPlan>;
struct PrefillHmxSharedKernel : Row<AttentionOp, HmxSharedPlan, Unit::HmxHalves> {};

} // namespace hexloom
