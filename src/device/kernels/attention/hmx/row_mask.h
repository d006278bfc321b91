#pragma once

// The mask of a task's rows of score tiles: 32 tokens against the pages of a segment. What a page's
// part of it holds is summed up in a byte of the workspace by the first task that needs to know, so
// the other heads load only those parts that mask some key of a live page.

#include "batch/plans/hmx_shared.h"
#include "device/kernels/attention/attention.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

class RowMask {
public:
    RowMask(const Attention& attention, const SharedTiles& plan) : in_(attention), plan_(plan) {}

    /// Turns to some tokens. False if their mask has values other than 0 and minus infinity.
    [[nodiscard]] bool begin(uint32_t sequence, uint32_t token_block, Span pages);

    /// A bit for each of those pages of which a token sees a key.
    [[nodiscard]] uint32_t live_pages() const { return live_pages_; }
    /// The columns of tiles from the first live granule of a page to the last of another.
    [[nodiscard]] Span live_columns(uint32_t first_page, uint32_t last_page) const;

    /// Makes masked scores minus infinity. `scores` has the first of `columns`, of some rows of
    /// tiles.
    void apply(Span columns, Tile* scores, uint32_t rows, size_t pitch);

private:
    static constexpr uint32_t granules = page_keys / key_granule;
    static constexpr uint32_t nothing = UINT32_MAX;

    void load(uint32_t page);
    /// A bit for each granule with a live key, then one for each with a masked key, then one for
    /// any other value.
    [[nodiscard]] uint32_t summarise(uint32_t page);

    const Attention& in_;
    const SharedTiles& plan_;
    U32* rows_ = in_.call.scratch<U32>(plan_.mask); ///< [token][granule]
    uint32_t loaded_ = nothing;                     ///< the number of its summary

    uint32_t sequence_ = 0;
    Span tokens_{};
    uint32_t first_page_ = 0;
    uint32_t first_summary_ = nothing;
    uint32_t live_pages_ = 0;
    uint32_t masking_pages_ = 0;
    uint8_t summaries_[max_segment_pages] = {};
};

} // namespace hexloom::HEXLOOM_ISA
