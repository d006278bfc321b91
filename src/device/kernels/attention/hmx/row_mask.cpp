#include "device/kernels/attention/hmx/row_mask.h"

#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The bits of minus infinity are above any number's. Tokens' masks are `apart` vectors.
HEXLOOM_INLINE void mask_granule(const U32* masks, size_t apart, Tile* scores, uint32_t rows,
                                 size_t pitch) {
    constexpr int some = 4;
#pragma GCC unroll 1
    for (size_t pair = 0; pair < vectors_per_tile; pair += some, masks += 2 * some * apart) {
        VectorPair both[some];
        unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
            both[i] = interleave_halves(nth(masks, 2 * i * apart), nth(masks, (2 * i + 1) * apart));
        });
        U32* left = vectors_of(scores) + pair;
#pragma GCC unroll 1
        for (uint32_t row = 0; row < rows; ++row, left += pitch * vectors_per_tile) {
            U32* right = rebased(left, sizeof(Tile));
            VectorPair masked[some];
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                masked[i] = {larger_as<U16>(left[i], both[i].first),
                             larger_as<U16>(right[i], both[i].second)};
            });
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                left[i] = masked[i].first;
                right[i] = masked[i].second;
            });
        }
    }
}

} // namespace

bool RowMask::begin(uint32_t sequence, uint32_t token_block, Span pages) {
    const uint32_t first =
        (sequence * plan_.token_blocks + token_block) * plan_.pages + pages.first;
    if (first == first_summary_) {
        return true;
    }
    sequence_ = sequence;
    tokens_ = block_of(token_block, matrix_side, in_.query.shape(1));
    first_page_ = pages.first;
    first_summary_ = first;
    live_pages_ = masking_pages_ = 0;
    uint8_t* known = in_.call.workspace() + plan_.summaries_at + first;
    for (uint32_t page = 0; page < pages.count; ++page) {
        uint32_t found = __atomic_load_n(known + page, __ATOMIC_RELAXED);
        if (found == 0) {
            found = summarise(page);
            if (found > UINT8_MAX) {
                first_summary_ = nothing;
                return false;
            }
            __atomic_store_n(known + page, static_cast<uint8_t>(found), __ATOMIC_RELAXED);
        }
        summaries_[page] = static_cast<uint8_t>(found);
        live_pages_ |= (found % (1U << granules) != 0 ? 1U : 0U) << page;
        masking_pages_ |= (found >> granules != 0 ? 1U : 0U) << page;
    }
    return true;
}

Span RowMask::live_columns(uint32_t first_page, uint32_t last_page) const {
    const uint32_t first = first_page * granules + __builtin_ctz(summaries_[first_page]);
    const uint32_t end =
        last_page * granules + 32 - __builtin_clz(summaries_[last_page] % (1U << granules));
    return {2 * first, 2 * (end - first)};
}

/// Keys past the end are masked, and tokens past the end see all others.
void RowMask::load(uint32_t page) {
    if (loaded_ == first_summary_ + page) {
        return;
    }
    loaded_ = first_summary_ + page;
    const Span keys = block_of(first_page_ + page, page_keys, in_.key.shape(1));
    const size_t given = in_.mask ? tokens_.count : 0;
    if (in_.mask) {
        const Piece piece{in_.mask_at(keys.first, tokens_.first, 0, sequence_), tokens_.count,
                          2 * keys.count, in_.mask.stride(1), plan_.flushes != 0};
        in_.call.finish_copy(in_.call.start_copy(piece, rows_, granules * vector_bytes));
    }
    if (given == matrix_side && keys.count == page_keys) {
        return;
    }
    for (uint32_t granule = 0; granule < granules; ++granule) {
        const U32 wanted = first_halves(keys.count - smaller(keys.count, granule * key_granule));
        const U32 beyond = words_of(U16{} + masked_half) & ~wanted;
        U32* column = rows_ + granule;
        for (size_t row = 0; row < given; ++row) {
            column[row * granules] = (column[row * granules] & wanted) | beyond;
        }
        for (size_t row = given; row < matrix_side; ++row) {
            column[row * granules] = beyond;
        }
    }
}

uint32_t RowMask::summarise(uint32_t page) {
    load(page);
    const U32 dead = words_of(U16{} + masked_half);
    MaskBits<U32> seen[granules];
    U32 other{};
    const size_t tokens = in_.mask ? tokens_.count : 1;
    for (size_t row = 0; row < tokens; ++row) {
        unrolled<granules>([&](size_t granule) HEXLOOM_LAMBDA {
            const U32 halves = rows_[row * granules + granule];
            seen[granule].add(halves, dead);
            other |= words_of(lane_smaller(bits_as<U16>(halves), bits_as<U16>(halves ^ dead)));
        });
    }
    U32 found = words_of(other != 0) & 1U << 2 * granules;
    unrolled<granules>([&](uint32_t granule) HEXLOOM_LAMBDA {
        found |= (words_of(seen[granule].live != 0) & 1U << granule) |
                 (words_of(seen[granule].biased != 0) & 1U << (granules + granule));
    });
    return lane_bits(found);
}

void RowMask::apply(Span columns, Tile* scores, uint32_t rows, size_t pitch) {
    const uint32_t first = columns.first / 2;
    const uint32_t end = first + columns.count / 2;
    for (uint32_t pages = masking_pages_ & UINT32_MAX << first / granules; pages != 0;
         pages &= pages - 1) {
        const uint32_t page = __builtin_ctz(pages);
        for (uint32_t granule = larger(first, page * granules);
             granule < smaller(end, (page + 1) * granules); ++granule) {
            if ((summaries_[page] >> (granules + granule % granules) & 1) == 0) {
                continue;
            }
            load(page);
            mask_granule(rows_ + granule % granules, granules,
                         scores + size_t{2} * (granule - first), rows, pitch);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
