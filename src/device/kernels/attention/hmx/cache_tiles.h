#pragma once

// Brings a block of one KV head's keys and values into a prefill task's tiles, as halves: from the
// cache, or from the workspace if a first phase has packed them there for all tasks.

#include "batch/plans/hmx_prefill.h"
#include "device/kernels/attention/attention.h"
#include "device/kernels/attention/hmx/cache_rows.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint16_t infinite_half = 0x7C00;

class CacheTiles {
public:
    /// The bits of halves. One is infinite if a number may not be a finite half.
    struct Largest {
        uint16_t key;
        uint16_t value;
    };

    CacheTiles(const Attention& attention, uint32_t kv_head, uint32_t sequence)
        : in_(attention), kv_head_(kv_head), sequence_(sequence) {}

    /// Fills `columns` tiles of keys and of values. The values may still be on their way when it
    /// returns.
    [[nodiscard]] Largest load(Span keys, uint32_t columns);
    void await_values() const {
        if (has_fetched_) {
            in_.call.finish_copy(ticket_);
        }
    }

    /// The same, always from the cache. A key is taken for zeros if `dead` has a flag for it.
    [[nodiscard]] Largest pack(Span keys, uint32_t columns, const uint16_t* dead = nullptr) const;

    /// Packs one granule into the workspace.
    void share(uint32_t granule) const;

    [[nodiscard]] uint32_t* mask_summaries() const {
        return reinterpret_cast<uint32_t*>(packed_head(in_.query.shape(3) * in_.key.shape(2)));
    }

private:
    /// Where the workspace has some tiles of the KV head.
    struct Packed {
        Piece keys;
        Piece values;
        Largest* largest; ///< of each granule
    };

    [[nodiscard]] Tile* packed_head(size_t number) const {
        return reinterpret_cast<Tile*>(in_.call.workspace()) + number * plan_.packed_tiles();
    }
    [[nodiscard]] Packed packed_from(uint32_t granule, uint32_t columns) const;
    [[nodiscard]] Piece as_halves(const CacheRows& stored, const uint16_t* dead) const;
    [[nodiscard]] uint16_t pack_keys(Piece keys, uint32_t columns) const;
    [[nodiscard]] uint16_t pack_values(Piece values, uint32_t columns) const;

    const Attention& in_;
    const PrefillTiles& plan_ = in_.call.params<HmxPrefillParams>().tiled;
    Tile* tiles_ = first_tile_from(in_.call.scratch<uint8_t>(plan_.tiles));
    uint32_t kv_head_;
    uint32_t sequence_;
    CopyTicket ticket_ = 0; ///< of the last values that were fetched
    bool has_fetched_ = false;
};

/// Runs the tasks of the first phase.
void share_cache(Call& call);

} // namespace hexloom::HEXLOOM_ISA
