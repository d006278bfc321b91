#pragma once

// The micro-kernel of every quantised type: the integer product of one span. A GEMV decodes the
// weights from the tiles, in registers. A GEMM packs them into a panel once, for many tokens.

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

/// `Vectors` vectors of rows by `Tokens` tokens, held in registers.
template <class Q, int Vectors, int Tokens, class Source> class MicroKernel {
public:
    using A = Arithmetic<Q>;
    using Integers = I32[Tokens][Vectors];
    using Totals = F32[Tokens][Vectors];

    /// The products are added to sums[token * stride + row].
    HEXLOOM_INLINE MicroKernel(Source source, size_t first_vector, const uint8_t* const* records,
                               float* sums, size_t stride)
        : source_(source), first_vector_(first_vector), records_(records), sums_(sums),
          stride_(stride) {}

    HEXLOOM_INLINE void add_span(uint32_t blocks) const {
        if constexpr (Q::super) {
            Integers whole = {};
            if constexpr (Source::packed) {
#pragma GCC unroll 1
                for (int sub = 0; sub < A::sub_blocks; ++sub) {
                    add_sub_block(sub, whole);
                }
            } else {
                unrolled<A::sub_blocks>([&](int sub) HEXLOOM_LAMBDA { add_sub_block(sub, whole); });
            }
            finish_super_block(whole);
        } else {
            add_blocks(0, blocks);
        }
    }

    /// For blocks below 256.
    HEXLOOM_INLINE void add_blocks(uint32_t first, uint32_t end) const {
        if constexpr (A::whole_sub_blocks) {
            constexpr int held = Tokens == 1 ? Vectors : 0; // one token's totals fit in registers
            Totals totals;
            unrolled<held>([&](int v) HEXLOOM_LAMBDA { totals[0][v] = load(place(0, v)); });
            for (uint32_t block = first; block < end; ++block) {
                unrolled<A::sub_blocks>([&](int sub)
                                            HEXLOOM_LAMBDA { add_whole_32(block, sub, totals); });
            }
            unrolled<held>([&](int v) HEXLOOM_LAMBDA { store(place(0, v), totals[0][v]); });
        } else if constexpr (!totals_fit) {
            for (uint32_t block = first; block < end; ++block) {
                unrolled<A::sub_blocks>([&](int sub) HEXLOOM_LAMBDA {
                    add_32(block, sub, [&](int t, int v, const auto& add) HEXLOOM_LAMBDA {
                        store(place(t, v), add(load(place(t, v))));
                    });
                });
            }
        } else {
            Totals totals;
            each([&](int t, int v) HEXLOOM_LAMBDA { totals[t][v] = load(place(t, v)); });
            for (uint32_t block = first; block < end; ++block) {
                unrolled<A::sub_blocks>([&](int sub) HEXLOOM_LAMBDA {
                    add_32(block, sub, [&](int t, int v, const auto& add) HEXLOOM_LAMBDA {
                        totals[t][v] = add(totals[t][v]);
                    });
                });
            }
            each([&](int t, int v) HEXLOOM_LAMBDA { store(place(t, v), totals[t][v]); });
        }
    }

    /// For blocks of 256: each sub-block, then `finish_super_block`.
    HEXLOOM_INLINE void add_sub_block(int turn, Integers& whole) const {
        const int sub = Source::packed ? turn : Q::sub_block_at(turn);
        const auto add = [&](int t, int v, I32 sum) HEXLOOM_LAMBDA {
            whole[t][v] += Dot::widen(sum, rows(0, v).factor(sub));
            if constexpr (in_order) {
                Dot::template in_order<Vectors != 1>(whole[t][v]);
            }
        };
        if constexpr (A::whole_sub_blocks) {
            whole_sub_block(0, sub, turn, [&](int v, const auto& sums) HEXLOOM_LAMBDA {
                each<2>([&](int t, int i) HEXLOOM_LAMBDA { add(t, v + i, sums[t][i]); });
                each<2>([&](int t, int i) HEXLOOM_LAMBDA { Dot::settle(whole[t][v + i]); });
            });
        } else {
            dots(0, sub, turn, add);
        }
    }

    HEXLOOM_INLINE void finish_super_block(const Integers& whole) const {
        each([&](int t, int v) HEXLOOM_LAMBDA {
            const auto& record = *reinterpret_cast<const SuperBlockRecord*>(records_[t]);
            const int16_t* sums = Q::sub_block == 16 ? record.sums_of_16 : record.sums_of_32;
            I32 offset{};
            unrolled<A::has_offsets ? A::sub_blocks / 2 : 0>([&](size_t pair) HEXLOOM_LAMBDA {
                offset +=
                    Isa::dot_pairs(rows(0, v).offsets(pair), read_as<uint32_t>(sums + 2 * pair));
            });
            F32 total =
                to_float(Q::has_minimum ? whole[t][v] : whole[t][v] + offset) * rows(0, v).d();
            if constexpr (Q::has_minimum) {
                total = fma(to_float(offset), rows(0, v).m(), total);
            }
            store(place(t, v), fma(total, record.scale, load(place(t, v))));
        });
    }

private:
    using Dot = typename A::Dot;

    /// Whether there are registers for the totals beside the sums of a sub-block and their
    /// operands. If not, the totals stay in memory, since a compiler spills them to unaligned
    /// places.
    static constexpr bool totals_fit = 2 * Tokens * Vectors + 4 <= Isa::registers;
    /// With few registers, a compiler must not put off sums or keep several vectors' words of a
    /// tile.
    static constexpr bool in_order = !Source::packed && Isa::registers <= 16;

    [[nodiscard]] HEXLOOM_INLINE float* place(size_t t, size_t v) const {
        return aligned_in_scratchpad(sums_ + t * stride_ + (first_vector_ + v) * lanes);
    }

    /// Calls body(token, vector) for so many vectors.
    template <int Some = Vectors, class Body> HEXLOOM_INLINE static void each(const Body& body) {
        unrolled_grid<Tokens, Some>(body);
    }

    [[nodiscard]] HEXLOOM_INLINE auto rows(size_t block, size_t v) const {
        return source_.at(block, first_vector_ + v);
    }

    /// Calls take(v, sums[token][2]) with a sub-block's products for each two vectors.
    template <class Take>
    HEXLOOM_INLINE void whole_sub_block(size_t block, int sub, int turn, const Take& take) const {
        static_assert(Source::packed || Tokens == 1);
        const auto bytes = [&](int t) HEXLOOM_LAMBDA {
            return records_[t] + block * Q::block + sub * Q::sub_block;
        };
        const typename Dot::template SubBlock<A::planes, Tokens, Source::packed && A::zips,
                                              !Q::super>
            values(bytes, Source::packed ? 0 : A::centre);
        unrolled<A::planes>(
            [&](int step) HEXLOOM_LAMBDA { source_.reached(block, turn * A::planes + step); });
        unrolled<Vectors / 2>([&](int pair) HEXLOOM_LAMBDA {
            I32 sums[Tokens][2];
            unrolled<2>([&](int i) HEXLOOM_LAMBDA {
                values.times(
                    [&](int plane) HEXLOOM_LAMBDA {
                        return rows(block, 2 * pair + i).quants(sub * A::planes + plane);
                    },
                    [&](int t, I32 sum) HEXLOOM_LAMBDA { sums[t][i] = sum; });
            });
            take(2 * pair, sums);
        });
    }

    /// Calls take(token, vector, narrow sum) for each chain of steps in a sub-block.
    template <class Take>
    HEXLOOM_INLINE void dots(size_t block, int sub, int turn, const Take& take) const {
        if constexpr (requires { source_.known_dots(0, 0, 0); }) {
            each([&](int t, int v) HEXLOOM_LAMBDA {
                take(t, v, source_.known_dots(block * A::sub_blocks + sub, t, first_vector_ + v));
            });
        } else {
            constexpr int chain = smaller(Dot::chain, A::planes);
            unrolled<A::planes / chain>([&](int link) HEXLOOM_LAMBDA {
                Integers sums = {};
                unrolled<chain>([&](int step) HEXLOOM_LAMBDA {
                    const int plane = sub * A::planes + link * chain + step;
                    source_.reached(block, plane + (turn - sub) * A::planes);
                    typename Dot::Weights weights[Vectors];
                    unrolled<Vectors>([&](int v) HEXLOOM_LAMBDA {
                        weights[v] = Dot::weights(rows(block, v).quants(plane));
                    });
                    unrolled<Tokens>([&](int t) HEXLOOM_LAMBDA {
                        const auto* values = reinterpret_cast<const int8_t*>(records_[t]);
                        const auto four = Dot::activations(values + block * Q::block + plane * 4);
                        unrolled<Vectors>([&](int v) HEXLOOM_LAMBDA {
                            sums[t][v] = Dot::step(sums[t][v], weights[v], four);
                        });
                    });
                    if constexpr (in_order && Vectors > 1) {
                        each([&](int t, int v)
                                 HEXLOOM_LAMBDA { Dot::template in_order<true>(sums[t][v]); });
                    }
                });
                each([&](int t, int v) HEXLOOM_LAMBDA { take(t, v, sums[t][v]); });
            });
        }
    }

    struct Scales {
        float scale;
        float scaled_sum;
    };

    [[nodiscard]] HEXLOOM_INLINE Scales scales_of(int token, size_t block, int sub) const {
        const auto& record = *reinterpret_cast<const BlockRecord*>(records_[token]);
        const size_t group = block * A::sub_blocks + sub;
        return {record.scale[group], record.scaled_sum[group]};
    }

    /// A total, after 32 more columns whose dot product is `product`.
    HEXLOOM_INLINE static F32 added(F32 total, F32 product, Scales token, const auto& weights) {
        const F32 sum = token.scaled_sum;
        const F32 centred =
            A::zero == 0 ? product * token.scale : fma(product, token.scale, sum * float{-A::zero});
        total = fma(centred, weights.d(), total);
        if constexpr (Q::has_minimum) {
            total = fma(sum, weights.m(), total);
        }
        return total;
    }

    /// Calls update(token, vector, a function that adds these 32 columns to its total).
    template <class Update>
    HEXLOOM_INLINE void add_32(size_t block, int sub, const Update& update) const {
        Integers whole = {};
        dots(block, sub, sub,
             [&](int t, int v, I32 sum) HEXLOOM_LAMBDA { whole[t][v] += Dot::widen(sum); });
        unrolled<Tokens>([&](int t) HEXLOOM_LAMBDA {
            const Scales scales = scales_of(t, block, sub);
            unrolled<Vectors>([&](int v) HEXLOOM_LAMBDA {
                update(t, v, [&](F32 total) HEXLOOM_LAMBDA {
                    return added(total, to_float(whole[t][v]), scales, rows(block, v));
                });
            });
        });
    }

    /// The same by whole sub-blocks. Several tokens' totals are in memory, and only pass through.
    HEXLOOM_INLINE void add_whole_32(size_t block, int sub, Totals& totals) const {
        Scales scales[Tokens];
        unrolled<Tokens>([&](int t) HEXLOOM_LAMBDA { scales[t] = scales_of(t, block, sub); });
        whole_sub_block(block, sub, sub, [&](int v, const auto& sums) HEXLOOM_LAMBDA {
            each<2>([&](int t, int i) HEXLOOM_LAMBDA {
                F32& total = totals[t][v + i];
                total = added(Tokens == 1 ? total : load(place(t, v + i)),
                              Dot::unbiased(sums[t][i]), scales[t], rows(block, v + i));
            });
            each<2>([&](int t, int i) HEXLOOM_LAMBDA {
                Tokens == 1 ? Dot::settle(totals[t][v + i].v)
                            : store(place(t, v + i), totals[t][v + i]);
            });
        });
    }

    Source source_;
    size_t first_vector_;
    const uint8_t* const* records_;
    float* sums_;
    size_t stride_;
};

} // namespace hexloom::HEXLOOM_ISA
