#pragma once

// What all attention kernels share. Scores are kept in base 2: scaled by log2(e).

#include "batch/plans/attention.h"
#include "device/exec/kernel.h"
#include "device/kernels/products/vector/ordered_dots.h"
#include "device/kernels/rows/steps.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {

/// Minus infinity.
inline constexpr uint16_t masked_half = 0xFC00;

HEXLOOM_INLINE bool is_masked(const uint8_t* halves, size_t key) {
    return read_as<uint16_t>(halves + 2 * key) == masked_half;
}

/// What a mask does to a block of scores. The values combine by `|`.
enum class Masking : uint8_t { Dead = 1, Clear = 2, Mixed = 3 };

constexpr Masking operator|(Masking a, Masking b) {
    return static_cast<Masking>(static_cast<uint8_t>(a) | static_cast<uint8_t>(b));
}

/// Sums up some halves of a mask, a Word of them at a time.
template <class Word> struct MaskBits {
    Word live{};   ///< not zero if any is not minus infinity
    Word biased{}; ///< not zero if any is not zero

    /// `masked` has minus infinity in each half.
    HEXLOOM_INLINE void add(Word halves, Word masked) {
        live |= halves ^ masked;
        biased |= halves;
    }

    HEXLOOM_INLINE static Masking masking(const void* halves, uint32_t count) {
        MaskBits found;
        for (size_t i = 0; i < count * sizeof(uint16_t) / sizeof(Word); ++i) {
            found.add(static_cast<const Word*>(halves)[i],
                      static_cast<Word>(masked_half * 0x0001000100010001ULL));
        }
        if (found.live == 0) {
            return Masking::Dead;
        }
        return found.biased == 0 ? Masking::Clear : Masking::Mixed;
    }
};

inline constexpr auto& masking_of = MaskBits<uint16_t>::masking;

/// Merges the softmax of the segments so far with that of the next one.
struct SegmentMerge {
    F32 highest;
    F32 kept;
    F32 share;

    HEXLOOM_INLINE SegmentMerge(F32 so_far, F32 next)
        : highest(max(next, so_far)), kept(exp2(so_far - highest)), share(exp2(next - highest)) {}

    /// Of a total weight, or of a weighted sum of values.
    [[nodiscard]] HEXLOOM_INLINE F32 sum(F32 so_far, F32 next) const {
        return fma(next, share, so_far * kept);
    }
};

struct Attention {
    explicit Attention(const Call& of)
        : call(of), params(of.params<AttentionParams>()), query(of.tensor(params.query)),
          key(of.tensor(params.key)), value(of.tensor(params.value)), mask(of.tensor(params.mask)),
          sinks(of.tensor(params.sinks)), output(of.tensor(params.output)),
          ranks(of.tensor(params.ranks)), order(of.tensor(params.order)),
          group(query.shape(2) / key.shape(2)) {}

    /// Some keys of a cache, for one KV head and one of the op's sequences.
    [[nodiscard]] Piece rows_of(const Tensor& cache, Span keys, uint32_t kv_head,
                                uint32_t sequence) const {
        return {cache.row(keys.first, kv_head, sequence / (query.shape(3) / cache.shape(3))),
                keys.count, row_bytes(cache.type(), cache.shape(0)), cache.stride(1), is_clean};
    }

    /// Without ranks, a token has a slot for every cell.
    [[nodiscard]] KeyRanks ranks_of(uint32_t token, uint32_t sequence) const {
        return ranks ? read_as<KeyRanks>(ranks.repeated_row(token, 0, sequence))
                     : KeyRanks{0, key.shape(1), 0, 1, 1};
    }

    [[nodiscard]] const uint8_t* mask_row(uint32_t token, uint32_t head, uint32_t sequence) const {
        return mask.repeated_row(token, head, sequence);
    }

    [[nodiscard]] const uint8_t* mask_at(uint32_t first_key, uint32_t token, uint32_t head,
                                         uint32_t sequence) const {
        return mask_row(token, head, sequence) + size_t{first_key} * 2;
    }

    /// The rows of a piece as F32, `pitch` floats apart and padded with zeros to whole vectors.
    /// `cells`, if not null, lists them.
    const float* expand(const Tensor& cache, const Piece& piece, const uint32_t* cells,
                        size_t ahead) const {
        auto* rows = call.scratch(params.expanded);
        const uint32_t width = cache.shape(0);
        for (size_t i = 0; i < piece.rows; ++i) {
            float* row = rows + i * params.pitch;
            const uint8_t* from = piece.data + (cells != nullptr ? cells[i] : i) * piece.stride;
            prefetch(from, ahead, piece.row_bytes);
            store(row + width / lanes * lanes, 0.0F);
            to_floats(cache.type(), from, cache.stride(0), width, row);
        }
        return rows;
    }

    /// What queries are multiplied by, so that a dot product is a score, or the argument of
    /// `capped`.
    [[nodiscard]] float query_scale() const {
        return params.softcap != 0 ? params.scale / params.softcap : params.scale * log2_e;
    }
    [[nodiscard]] HEXLOOM_INLINE F32 capped(F32 dot) const {
        return tanh(dot) * (params.softcap * log2_e);
    }
    [[nodiscard]] float mask_scale(uint32_t head) const {
        return alibi_slope(params.max_bias, head, query.shape(2)) * log2_e;
    }
    [[nodiscard]] float sink_score(uint32_t head) const {
        return larger(read_as<float>(sinks.data + head * sinks.stride(0)), masked_score) * log2_e;
    }

    /// What a weighted sum of values is multiplied by in the end. A row with no live key gives
    /// zeros.
    [[nodiscard]] float normaliser(uint32_t head, float highest, float total) const {
        float kept = 1;
        if (sinks) {
            const float sink = sink_score(head);
            const float top = larger(sink, highest);
            kept = first_lane(exp2(highest - top));
            total = total * kept + first_lane(exp2(sink - top));
        }
        return total == 0 ? 0 : kept / total;
    }

    const Call& call;
    const AttentionParams& params;
    Tensor query, key, value, mask, sinks, output, ranks, order;
    uint32_t group;                     ///< query heads for each KV head
    bool is_clean = call.reads_clean(); ///< DMA may read keys and values around the cache
};

} // namespace hexloom::HEXLOOM_ISA
