#pragma once

// Where a micro-kernel gets a span's weights from. A GEMV decodes them from the tiles, in
// registers. A GEMM packs them into a panel once, for many tokens.

#include "batch/plans/matmul.h"
#include "batch/weight_tiles.h"
#include "device/exec/stream.h"
#include "device/kernels/quant/formats.h"
#include "device/simd/finite_halves.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr int tile_vectors = tile_rows / lanes;
/// On a panel, two vectors of rows share each broadcast activation.
inline constexpr int panel_pass_vectors = smaller(tile_vectors, 2);

/// On the NPU a vector of unknown alignment takes two accesses.
template <class T> HEXLOOM_INLINE T* aligned_in_scratchpad(T* address) {
    return has_dma ? static_cast<T*>(__builtin_assume_aligned(address, region_alignment)) : address;
}

/// Prefetches one of so many shares of some bytes. A burst would stall the arithmetic.
template <size_t Bytes, size_t Shares>
HEXLOOM_INLINE void prefetch_share(const uint8_t* base, size_t offset, size_t share) {
    constexpr size_t lines = ceil_div(Bytes, cache_line);
    const size_t first = ceil_div(share * lines, Shares);
    prefetch(base, offset + first * cache_line,
             (ceil_div((share + 1) * lines, Shares) - first) * cache_line);
}

/// How this instruction set sees a format's quants.
template <class Q> struct Arithmetic {
    using Dot = Isa::Dot<Q::largest>;
    static constexpr bool as_signed = Isa::signed_weights && Q::largest == 255;
    /// Whether a sub-block's activations stay in registers while the rows go by.
    static constexpr bool whole_sub_blocks = requires { Dot::takes_sub_blocks; };
    /// A small block's totals then stay in memory, so one pass over a panel takes all its rows.
    static constexpr int pass_vectors =
        whole_sub_blocks && !Q::super ? tile_vectors : panel_pass_vectors;
    static constexpr int passes = tile_vectors / pass_vectors;
    /// Where weights are signed, this much of a small block's zero comes off in integers: off a
    /// panel's quants, or off a GEMV's sums. That saves a float operation on every result.
    static constexpr int centre = !as_signed && !Q::super && whole_sub_blocks ? Q::zero : 0;
    static constexpr int zero = as_signed ? 0 : Q::zero - centre;
    /// Whether `pack_panel` zips each two planes, for a product of two tokens at once.
    static constexpr bool zips = !is_expanded(Q::type) && requires(U32 a) { Dot::zip(a, a); };
    /// Whether a tile's quants are as a product wants them, so that a panel holds only its scales.
    static constexpr bool in_place = as_signed && Q::type == Type::Q8_0 && !whole_sub_blocks;
    static constexpr int sub_blocks = Q::block / Q::sub_block;
    static constexpr int planes = Q::sub_block / 4; ///< of a sub-block
    /// Whether the sums of the activations have a part in the result.
    static constexpr bool has_offsets = Q::has_minimum || zero != 0;
};

/// One vector of the rows of a tile.
template <class Q> struct TileBlock {
    using A = Arithmetic<Q>;
    static constexpr size_t scales_at = size_t{info(Q::type).words()} * plane_bytes;
    const uint8_t* tile;
    size_t row;

    [[nodiscard]] HEXLOOM_INLINE U32 word(size_t i) const {
        return read_as<U32>(tile + plane_of(Q::type, i) * plane_bytes + row * 4);
    }
    [[nodiscard]] HEXLOOM_INLINE const uint8_t* halves(size_t i) const {
        return tile + scales_at + (i * tile_rows + row) * 2;
    }
    [[nodiscard]] HEXLOOM_INLINE F32 half(size_t i) const { return load_finite_half(halves(i)); }
    [[nodiscard]] HEXLOOM_INLINE U32 half_bits(size_t i) const { return Isa::load_u16(halves(i)); }
    [[nodiscard]] HEXLOOM_INLINE U32 byte() const { return Isa::load_u8(tile + scales_at + row); }
    HEXLOOM_INLINE static F32 as_float(U32 word) { return from_bits(word); }

    [[nodiscard]] HEXLOOM_INLINE U32 quants(int plane) const {
        if constexpr (A::as_signed && requires { Q::signed_quants(*this, plane); }) {
            return Q::signed_quants(*this, plane);
        }
        return Q::quants(*this, plane) ^ (A::as_signed ? 0x80808080U : 0);
    }
    /// The scales of two sub-blocks of the same four, as signed 16-bit halves.
    [[nodiscard]] HEXLOOM_INLINE I16 two_scales(int low, int high) const {
        U32 both;
        if constexpr (requires { Q::scales(*this, 0); }) {
            both = Isa::bytes_as_halves(Q::scales(*this, low / 4), low % 4, high % 4);
        } else {
            both = Q::scale(*this, low) | Q::scale(*this, high) << 16;
        }
        return bits_as<I16>(both) - int16_t{Q::scale_zero};
    }
    [[nodiscard]] HEXLOOM_INLINE I32 factor(int sub) const {
        if constexpr (requires { A::Dot::factors_are_halves; }) {
            return bits_as<I32>(two_scales(sub, sub));
        } else {
            return A::Dot::factor(bits_as<I32>(Q::scale(*this, sub)) - Q::scale_zero);
        }
    }
    /// What the activation sums of two sub-blocks are multiplied by, as two 16-bit halves.
    [[nodiscard]] HEXLOOM_INLINE U32 offsets(int pair) const {
        if constexpr (Q::has_minimum) {
            return Isa::bytes_as_halves(Q::minimums(*this, pair / 2), pair % 2 * 2,
                                        pair % 2 * 2 + 1);
        } else {
            return bits_as<U32>(two_scales(2 * pair, 2 * pair + 1) * int16_t{-A::zero});
        }
    }
    [[nodiscard]] HEXLOOM_INLINE F32 d() const { return Q::d(*this); }
    [[nodiscard]] HEXLOOM_INLINE F32 m() const { return Q::m(*this); }
};

/// The tiles of a span.
template <class Q> struct Tiles {
    static constexpr size_t pitch = streamed_pitch(tile_bytes(Q::type));
    static constexpr bool packed = false;
    const uint8_t* data;

    [[nodiscard]] HEXLOOM_INLINE TileBlock<Q> at(size_t block, size_t vector) const {
        return {aligned_in_scratchpad(data + block * pitch), vector * lanes};
    }
    /// A product says how far it has come, so that a source can prefetch a little at a time.
    HEXLOOM_INLINE void reached(size_t /*block*/, size_t /*plane*/) const {}
};

struct Panel {
    U32 quants[span_columns / 4][tile_vectors];
    I32 factors[16][tile_vectors];
    U32 offsets[8][tile_vectors];
    F32 d[8][tile_vectors];
    F32 m[8][tile_vectors];
};
static_assert(sizeof(Panel) == quantised_panel_bytes);

template <class Q> struct PanelBlock {
    const Panel* panel;
    size_t block;
    size_t vector;
    Tiles<Q> tiles;

    [[nodiscard]] HEXLOOM_INLINE U32 quants(size_t plane) const {
        if constexpr (Arithmetic<Q>::in_place) {
            return tiles.at(block, vector).quants(plane);
        }
        return panel->quants[block * (Q::block / 4) + plane][vector];
    }
    [[nodiscard]] HEXLOOM_INLINE I32 factor(int sub) const { return panel->factors[sub][vector]; }
    [[nodiscard]] HEXLOOM_INLINE U32 offsets(int pair) const {
        return panel->offsets[pair][vector];
    }
    [[nodiscard]] HEXLOOM_INLINE F32 d() const { return panel->d[block][vector]; }
    [[nodiscard]] HEXLOOM_INLINE F32 m() const { return panel->m[block][vector]; }
};

template <class Q> struct Packed {
    static constexpr bool packed = true;
    static constexpr int passes = Arithmetic<Q>::passes;
    const Panel* panel;
    const uint8_t* base; ///< a product prefetches from `ahead` of this on
    size_t ahead;
    Tiles<Q> tiles{}; ///< that the panel was packed from

    /// A few tokens are bound by memory, which must not be idle. So packing a block prefetches half
    /// of another, and the passes of one product prefetch the rest.
    static constexpr size_t packing_bytes = Arithmetic<Q>::in_place ? 0 : Tiles<Q>::pitch / 2;
    static constexpr size_t pass_bytes = ceil_div(Tiles<Q>::pitch - packing_bytes, passes);

    HEXLOOM_INLINE void reached(size_t block, size_t plane) const {
        if constexpr (Q::super) { // whose loop is not written out, and takes a sub-block a turn
            constexpr size_t bytes = ceil_div(pass_bytes, Arithmetic<Q>::sub_blocks);
            constexpr size_t planes = Arithmetic<Q>::planes;
            prefetch_share<bytes, planes>(base, ahead + plane / planes * bytes, plane % planes);
        } else {
            prefetch_share<pass_bytes, Q::block / 4>(base, ahead + block * pass_bytes, plane);
        }
    }

    [[nodiscard]] HEXLOOM_INLINE PanelBlock<Q> at(size_t block, size_t vector) const {
        return {panel, block, vector, tiles};
    }
};

template <class Q> void pack_panel(Tiles<Q> tiles, uint32_t blocks, Panel& __restrict panel) {
    using A = Arithmetic<Q>;
    // Arm loads and stores two neighbouring vectors in one instruction.
    constexpr size_t together = A::whole_sub_blocks ? 2 : 1;
    const uint32_t count = Q::block == span_columns ? 1 : blocks; // a panel is one span wide
    for (size_t block = 0; block < count; ++block) {
        for (size_t first = 0; first < tile_vectors; first += together) {
            unrolled<A::in_place ? 0 : Q::block / 8 * together>([&](size_t i) HEXLOOM_LAMBDA {
                const size_t plane = i / together * 2;
                const size_t v = first + i % together;
                constexpr size_t bytes = Packed<Q>::packing_bytes * together / tile_vectors;
                prefetch_share<bytes, Q::block / 8 * together>(
                    tiles.data, bytes_in_flight + (block * tile_vectors + first) / together * bytes,
                    i);
                U32 two[2];
                unrolled<2>([&](int j) HEXLOOM_LAMBDA {
                    two[j] =
                        bits_as<U32>(bits_as<U8>(tiles.at(block, v).quants(plane + j)) - A::centre);
                });
                if constexpr (A::zips) {
                    A::Dot::zip(two[0], two[1]);
                }
                panel.quants[block * (Q::block / 4) + plane][v] = two[0];
                panel.quants[block * (Q::block / 4) + plane + 1][v] = two[1];
            });
            unrolled<together>([&](size_t i) HEXLOOM_LAMBDA {
                const size_t v = first + i;
                const TileBlock<Q> from = tiles.at(block, v);
                panel.d[block][v] = from.d();
                if constexpr (Q::has_minimum) {
                    panel.m[block][v] = from.m();
                }
                if constexpr (Q::super) {
                    unrolled<A::sub_blocks>(
                        [&](int sub) HEXLOOM_LAMBDA { panel.factors[sub][v] = from.factor(sub); });
                    unrolled<A::has_offsets ? A::sub_blocks / 2 : 0>([&](int pair) HEXLOOM_LAMBDA {
                        panel.offsets[pair][v] = from.offsets(pair);
                    });
                }
            });
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
