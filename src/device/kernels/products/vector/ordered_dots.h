#pragma once

// Float dot products that have the same bits whether a kernel for few vectors works them out, or
// one for many. Column c goes to partial sum c % 4, in the order of the columns, and the four
// partial sums are then added to the result one after another.
//
// With a lane for each result that is four passes. With a row in each 128 bits of a vector it is
// one, and the rows need only be transposed in runs of four. The NPU's vectors are too wide for
// that, so there the two kernels keep their own orders.

#include "device/kernels/products/vector/products.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint32_t partial_sums = has_hexagon_loops ? 1 : 4;

/// For each row r below `rows`, and each vector v of a panel's row, the sum over k of
/// scalars(r)[k] * panel[k][v] goes to place(r, v). It is added to what is there if `Adds`.
template <bool Adds, class Scalars, class Place>
HEXLOOM_INLINE void ordered_outer_products(uint32_t rows, uint32_t depth, const Scalars& scalars,
                                           const float* panel, const Place& place) {
    const auto block = [&]<int Rows>(Constant<Rows>, uint32_t top) HEXLOOM_LAMBDA {
        const auto each = [](const auto& body)
                              HEXLOOM_LAMBDA { unrolled_grid<Rows, panel_vectors>(body); };
        const float* from[Rows];
        unrolled<Rows>([&](uint32_t r) HEXLOOM_LAMBDA { from[r] = scalars(top + r); });
#pragma GCC unroll 1
        for (size_t partial = 0; partial < partial_sums; ++partial) {
            F32 sums[Rows][panel_vectors];
            each([&](uint32_t r, uint32_t v) HEXLOOM_LAMBDA { sums[r][v] = 0.0F; });
#pragma GCC unroll 2
            for (size_t k = partial; k < depth; k += partial_sums) {
                each([&](uint32_t r, size_t v) HEXLOOM_LAMBDA {
                    sums[r][v] =
                        fma(from[r][k], load(panel + k * panel_width + v * lanes), sums[r][v]);
                });
            }
            if (Adds || partial > 0) {
                each([&](uint32_t r, uint32_t v)
                         HEXLOOM_LAMBDA { sums[r][v] = load(place(top + r, v)) + sums[r][v]; });
            }
            each([&](uint32_t r, uint32_t v)
                     HEXLOOM_LAMBDA { store(place(top + r, v), sums[r][v]); });
        }
    };
    in_blocks<outer_product_rows, 4, 1>(rows, block);
}

#ifdef HEXLOOM_SCRATCHPAD

/// Four rows against `count` F32 vectors, all `columns` long, a multiple of `lanes`. The product of
/// row r and vector i goes to place(i)[r * step], and is added to what is there if `Adds`. The
/// partial sums start afresh every `span` columns. Meanwhile it prefetches what lies `ahead` bytes
/// from the rows.
template <Type T, bool Adds, class Vectors, class Place>
HEXLOOM_INLINE void ordered_dots(const uint8_t* const (&rows)[4], uint32_t columns,
                                 uint32_t /*span*/, uint32_t count, const Vectors& vectors,
                                 const Place& place, size_t step, size_t ahead) {
    const auto block = [&]<int Count>(Constant<Count>, uint32_t first) HEXLOOM_LAMBDA {
        F32 sums[Count][4];
        const float* from[Count];
        unrolled<Count>([&](uint32_t i) HEXLOOM_LAMBDA {
            from[i] = vectors(first + i);
            unrolled<4>([&](int r) HEXLOOM_LAMBDA { sums[i][r] = 0.0F; });
        });
        along_rows<T>(rows, columns, ahead, [&](size_t at) HEXLOOM_LAMBDA {
            unrolled<4>([&](int r) HEXLOOM_LAMBDA {
                const F32 row = load_as<T>(rows[r], at);
                unrolled<Count>([&](int i) HEXLOOM_LAMBDA {
                    sums[i][r] = fma(row, load(from[i] + at), sums[i][r]);
                });
            });
        });
        unrolled<Count>([&](uint32_t i) HEXLOOM_LAMBDA {
            const F32 four = four_lane_sums(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
            unrolled<4>([&](size_t r) HEXLOOM_LAMBDA {
                float& result = place(first + i)[r * step];
                result = Adds ? result + four.v[r] : four.v[r];
            });
        });
    };
    in_blocks<4, 2, 1>(count, block);
}

/// Of `count` floats, after which there are zeros up to a whole vector.
HEXLOOM_INLINE F32 ordered_sum(const float* values, uint32_t count) {
    F32 sum = load(values);
    for (uint32_t at = lanes; at < count; at += lanes) {
        sum = sum + load(values + at);
    }
    return lane_sum(sum);
}

#else

using Quad = float __attribute__((vector_size(16)));
inline constexpr uint32_t quads = lanes / 4;

HEXLOOM_INLINE F32 ordered_sum(const float* values, uint32_t count) {
    Quad sums{};
    for (uint32_t at = 0; at < count; at += 4) {
        sums += read_as<Quad>(values + at);
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
}

template <uint32_t Bytes> struct Elements;
template <> struct Elements<1> {
    using Vector = LaneU8;
};
template <> struct Elements<2> {
    using Vector = LaneU16;
};
template <> struct Elements<4> {
    using Vector = U32;
};

template <int... Lane> HEXLOOM_INLINE F32 repeated(const float* four, UpTo<0, Lane...> /*all*/) {
    const auto quad = read_as<Quad>(four);
    return Floats{__builtin_shufflevector(quad, quad, (Lane % 4)...)};
}

/// Keeps later loads behind a sum. Clang otherwise loads all of a step's operands first, and
/// spills.
HEXLOOM_INLINE void settle([[maybe_unused]] F32& sum) {
#ifdef __AVX512F__
    __asm__ volatile("" : "+v"(sum.v) : : "memory");
#endif
}

/// Adds the partial sums of each row to its total, which is the first of its four lanes.
HEXLOOM_INLINE F32 with_partials(F32 total, F32 partials) {
    return total + partials + exchange<1>(partials) + exchange<2>(partials) + exchange<3>(partials);
}

template <Type T, bool Adds, class Vectors, class Place>
HEXLOOM_INLINE void ordered_dots(const uint8_t* const (&rows)[4], uint32_t columns, uint32_t span,
                                 uint32_t count, const Vectors& vectors, const Place& place,
                                 size_t step, size_t ahead) {
    using Raw = typename Elements<info(T).bytes>::Vector;
    constexpr uint32_t squares = 4 / quads;
    const auto block = [&]<int Count>(Constant<Count>, uint32_t first) HEXLOOM_LAMBDA {
        const auto each = [&](const auto& body)
                              HEXLOOM_LAMBDA { unrolled_grid<Count, squares>(body); };
        F32 totals[Count][squares];
        each([&](uint32_t i, size_t s) HEXLOOM_LAMBDA {
            totals[i][s] = 0.0F;
            unrolled<Adds ? quads : 0>([&](size_t r) HEXLOOM_LAMBDA {
                totals[i][s].v[4 * r] = place(first + i)[(s * quads + r) * step];
            });
        });
#pragma GCC unroll 1
        for (size_t left = 0; left < columns; left += span) {
            F32 sums[Count][squares];
            const float* from[Count];
            const uint8_t* starts[4];
            each([&](uint32_t i, size_t s) HEXLOOM_LAMBDA { sums[i][s] = 0.0F; });
            unrolled<Count>([&](uint32_t i)
                                HEXLOOM_LAMBDA { from[i] = vectors(first + i) + left; });
            unrolled<4>([&](int r) HEXLOOM_LAMBDA { starts[r] = rows[r] + row_bytes(T, left); });
            const auto add_vector = [&](size_t at) HEXLOOM_LAMBDA {
                Raw raw[4];
                unrolled<4>([&](int r) HEXLOOM_LAMBDA {
                    raw[r] = read_as<Raw>(starts[r] + row_bytes(T, at));
                });
                unrolled<squares>([&](size_t s) HEXLOOM_LAMBDA { transpose<4>(raw + s * quads); });
                unrolled<quads>([&](size_t quad) HEXLOOM_LAMBDA {
                    each([&](uint32_t i, size_t s) HEXLOOM_LAMBDA {
                        const auto* weights =
                            reinterpret_cast<const uint8_t*>(raw + s * quads + quad);
                        sums[i][s] = fma(repeated(from[i] + at + 4 * quad, UpTo<lanes>{}),
                                         load_as<T>(weights, 0), sums[i][s]);
                    });
                    each([&](uint32_t i, size_t s) HEXLOOM_LAMBDA { settle(sums[i][s]); });
                });
            };
            along_rows<T>(starts, smaller<size_t>(span, columns - left), ahead, add_vector);
            each([&](uint32_t i, size_t s)
                     HEXLOOM_LAMBDA { totals[i][s] = with_partials(totals[i][s], sums[i][s]); });
        }
        each([&](uint32_t i, size_t s) HEXLOOM_LAMBDA {
            unrolled<quads>([&](size_t r) HEXLOOM_LAMBDA {
                place(first + i)[(s * quads + r) * step] = totals[i][s].v[4 * r];
            });
        });
    };
    // Where a vector has one chain of sums, it takes more of them to fill the pipes.
    if constexpr (quads == 4) {
        in_blocks<8, 4, 2, 1>(count, block);
    } else {
        in_blocks<4, 2, 1>(count, block);
    }
}

#endif

} // namespace hexloom::HEXLOOM_ISA
