#pragma once

// The micro-kernel of every quantised type: the integer product of one span.

#include "device/kernels/matmul/weight_sources.h"

namespace hexloom::HEXLOOM_ISA {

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
