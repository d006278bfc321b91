#pragma once

// From slots to cells; see batch/ops/key_ranks.h. Where keys have no ranks, a key's slot is its
// cell.

#include "device/kernels/attention/attention.h"

namespace hexloom::HEXLOOM_ISA {

/// The keys of one block of slots. It starts at a multiple of four, as partial sums do; the slots
/// that this adds before the first key repeat its cell, and count as masked.
struct KeyBlock {
    uint32_t first_slot;
    uint32_t count;
    uint32_t padding;
    uint32_t first_cell; ///< no_cell if they are scattered, and listed in `cells`
    uint32_t spacing;    ///< from cell to cell, as a guess for prefetching
    uint32_t cells[max_ranked_block];

    [[nodiscard]] const uint32_t* scattered() const {
        return first_cell == no_cell ? cells : nullptr;
    }

    /// Its rows of a cache. Scattered ones count from the cache's first cell.
    [[nodiscard]] Span rows() const { return {first_cell == no_cell ? 0 : first_cell, count}; }

    /// Its part of a row of the mask: where that lies, or else in `buffer`.
    const uint8_t* masked_by(const uint8_t* row, uint16_t* buffer) const;
};

/// Goes through the blocks of some tokens, of which each continues the one before.
class KeyWalk {
public:
    /// Only through segment number `segment` of the first token's keys, or through all.
    KeyWalk(const Attention& attention, uint32_t token, uint32_t last_token, uint32_t sequence,
            uint32_t segment = all_segments);

    [[nodiscard]] uint32_t blocks() const { return blocks_; }
    void next(KeyBlock& block);

    static constexpr uint32_t all_segments = UINT32_MAX;

private:
    inline uint32_t next_cell(uint32_t slot);

    const Attention& attention_;
    uint32_t token_; ///< the next whose row of the mask will be needed
    uint32_t sequence_;
    uint32_t slot_;
    uint32_t end_slot_;
    uint32_t block_end_;
    uint32_t blocks_;
    bool scattered_;
    uint32_t slot_to_cell_; ///< what to add, unless they are scattered
    // If they are, a row of the mask picks the cells up to `token_end_` from the order of all.
    const uint32_t* order_ = nullptr;
    uint32_t place_ = 0;
    const uint8_t* mask_ = nullptr;
    uint32_t token_end_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
