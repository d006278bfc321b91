#pragma once

// The one way in which bulk data reaches a kernel. With a scratchpad, the next piece is copied into
// one half of a region while the kernel works on the other half. With caches, the kernel gets the
// piece where it lies, and prefetches as it goes.

#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

#ifdef HEXLOOM_SCRATCHPAD
inline constexpr bool has_scratchpad = true;
#else
inline constexpr bool has_scratchpad = false;
#endif

inline constexpr uint32_t cache_line = 64;

/// The stride at which neighbouring rows of this size arrive.
HEXLOOM_INLINE constexpr uint32_t streamed_pitch(uint32_t bytes) {
    return has_scratchpad ? align_up(bytes, region_alignment) : bytes;
}

/// How far a core's streams of weights, taken together, are prefetched ahead.
inline constexpr size_t bytes_in_flight = 9216;

/// A hint, which may point anywhere. It is for the second-level cache, which can wait for many more
/// lines than the first: on Zen 4 that makes generation a quarter faster.
HEXLOOM_INLINE void prefetch(const uint8_t* base, size_t offset, size_t bytes = cache_line) {
    if constexpr (!has_scratchpad) {
        for (size_t at = 0; at < bytes; at += cache_line) {
            // Through an integer, since pointer arithmetic may not leave an object.
            __builtin_prefetch(
                reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + offset + at), 0, 2);
        }
    }
}

/// Calls use(i, piece) for each i below `count`. piece_at(i) says where piece i lies; it is called
/// once for each i, in order, and at most one piece ahead of `use`. A piece of no rows is not
/// moved.
template <class PieceAt, class Use>
HEXLOOM_INLINE void stream(const Call& call, Region region, uint32_t count, const PieceAt& piece_at,
                           const Use& use) {
    const auto request = [&](uint32_t i) HEXLOOM_LAMBDA {
        Piece piece = piece_at(i);
        if (has_scratchpad && piece.rows > 0) {
            uint8_t* half = call.scratch<uint8_t>(region) + size_t{i % 2} * (region.bytes / 2);
            const size_t pitch = streamed_pitch(piece.row_bytes);
            call.platform().start_copy(call.worker(), piece, half, pitch);
            piece.data = half;
            piece.stride = pitch;
        }
        return piece;
    };
    Piece ahead = has_scratchpad && count > 0 ? request(0) : Piece{};
    for (uint32_t i = 0; i < count; ++i) {
        const Piece piece = has_scratchpad ? ahead : request(i);
        if (has_scratchpad && i + 1 < count) {
            ahead = request(i + 1);
        }
        if (has_scratchpad && piece.rows > 0) {
            call.platform().finish_copy(call.worker());
        }
        use(i, piece);
    }
}

} // namespace hexloom::HEXLOOM_ISA
