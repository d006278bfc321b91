#include "device/kernels/attention/hmx/cache_rows.h"

#include "device/kernels/products/hmx/interleave.h"
#include "device/kernels/quant/block_pair.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

void pack_halves(const Piece& piece, Tile* to, size_t key_pitch, size_t column_pitch) {
    for (uint32_t top = 0; top < piece.rows; top += matrix_side, to += key_pitch) {
        interleave_rows(piece.row<U32>(top), piece.stride / vector_bytes, to, column_pitch);
    }
}

/// Divided by this, every number that has a finite d and m is a finite half.
constexpr float overflow_factor = 256;

/// As many as leave the compiler no reason to move a qfloat, which from v79 loses bits.
template <class Q> constexpr int rows_at_once = Q::has_minimum ? 2 : 8;

template <class Q> HEXLOOM_INLINE U32 halves_of(quant::BlockPair<Q> pair) {
    const U32 levels = halves_of_integers(pair.levels());
    return Q::has_minimum ? multiply_add_halves(levels, pair.d(), pair.m())
                          : multiply_halves(levels, pair.d());
}

template <class Q> HEXLOOM_INLINE U16 scale_magnitudes(quant::BlockPair<Q> pair, U32 wanted) {
    const auto d = bits_as<U16>(pair.d() & wanted);
    return Q::has_minimum ? lane_larger(d, bits_as<U16>(pair.m() & wanted)) : d;
}

/// The halves divided by `overflow_factor`; NaN if d or m is not finite.
template <class Q> HEXLOOM_INLINE U32 reduced_halves_of(quant::BlockPair<Q> pair) {
    const FloatPair levels = floats_of_halves(halves_of_integers(pair.levels()));
    const FloatPair d = floats_of_halves(pair.d());
    const FloatPair m = floats_of_halves(Q::has_minimum ? pair.m() : U32{});
    const U32 halves =
        scaled_halves({fma(levels.even, d.even, m.even), fma(levels.odd, d.odd, m.odd)},
                      {1 / overflow_factor, 1 / overflow_factor});
    return halves | words_of(scale_magnitudes(pair, U32{} + 0x7FFF7FFFU) >= 0x7C00);
}

/// Calls put(row, vector, halves) for every `Rows` rows of each vector of columns. False if a
/// scale is beyond its limit.
template <class Q, int Rows, bool Reduced, class Put>
HEXLOOM_INLINE bool unpack(const CacheRows& rows, const Put& put) {
    using Pair = quant::BlockPair<Q>;
    const size_t stride = rows.piece.stride;
    const uint32_t count = align_up(rows.piece.rows, matrix_side);
    U16 largest{};
    for (uint32_t vector = 0; vector * 2 * lanes < rows.columns; ++vector) {
        const uint32_t columns = smaller(2 * lanes, rows.columns - vector * 2 * lanes);
        const U32 wanted = first_halves(columns) & 0x7FFF7FFFU;
        const uint32_t bytes = columns / Q::block * Pair::block_bytes;
        const uint8_t* from = rows.piece.data + size_t{vector} * 2 * Pair::block_bytes;
#pragma GCC unroll 1
        for (uint32_t row = 0; row < count; row += Rows, from += Rows * stride) {
            U32 halves[Rows];
            unrolled<Rows>([&](size_t i) HEXLOOM_LAMBDA {
                const Pair pair{load_start(from + i * stride, bytes)};
                largest = lane_larger(largest, scale_magnitudes(pair, wanted));
                halves[i] = Reduced ? reduced_halves_of(pair) : halves_of(pair);
            });
            put(row, vector, halves);
        }
    }
    return largest_halfword(words_of(largest)) < scale_limit<Q>;
}

template <class Q>
__attribute__((noinline)) bool unpack_rows(const CacheRows& rows, U32* __restrict to,
                                           size_t pitch) {
    return unpack<Q, rows_at_once<Q>, false>(
        rows, [&](size_t row, size_t vector, const U32* halves) HEXLOOM_LAMBDA {
            unrolled<rows_at_once<Q>>(
                [&](size_t i) HEXLOOM_LAMBDA { to[(row + i) * pitch + vector] = halves[i]; });
        });
}

template <class Q, bool Reduced>
__attribute__((noinline)) bool unpack_tiles(const CacheRows& rows, Tile* __restrict to,
                                            size_t key_pitch, size_t column_pitch) {
    constexpr int some = Reduced ? 2 : rows_at_once<Q>;
    return unpack<Q, some, Reduced>(rows, [&](size_t row, size_t vector,
                                              const U32* halves) HEXLOOM_LAMBDA {
        U32* first = vectors_of(to + row / matrix_side * key_pitch + 2 * vector * column_pitch) +
                     row % matrix_side / 2;
        U32* second = first + column_pitch * vectors_per_tile;
        unrolled<some / 2>([&](size_t i) HEXLOOM_LAMBDA {
            const VectorPair both = interleave_halves(halves[2 * i], halves[2 * i + 1]);
            first[i] = both.first;
            second[i] = both.second;
        });
    });
}

} // namespace

uint32_t largest_halfword(U32 halfwords) {
    const uint32_t two = across_words(halfwords, larger_as<U16>)[0];
    return larger(two >> 16, two & 0xFFFFU);
}

void reorder_columns(Tile& first, Tile& second, bool alternate) {
    constexpr int some = vectors_per_tile / 2;
    const auto each = [&](const auto& reorder) HEXLOOM_LAMBDA {
        for (size_t at = 0; at < vectors_per_tile; at += some) {
            U32* low = vectors_of(&first) + at;
            U32* high = vectors_of(&second) + at;
            VectorPair both[some];
            unrolled<some>([&](int i) HEXLOOM_LAMBDA { both[i] = reorder(low[i], high[i]); });
            unrolled<some>([&](int i) HEXLOOM_LAMBDA {
                low[i] = both[i].first;
                high[i] = both[i].second;
            });
        }
    };
    alternate ? each(unzip<4>) : each(zip<4>);
}

void CacheRows::clear(uint32_t row) const {
    auto* vectors = reinterpret_cast<U32*>(const_cast<uint8_t*>(piece.data) + row * piece.stride);
#pragma GCC unroll 1
    for (size_t i = 0; i < piece.stride / vector_bytes; ++i) {
        vectors[i] = U32{};
        __asm__ volatile(""); // or this becomes a call of the scalar memset
    }
}

void CacheRows::pad() const {
    auto* vectors =
        reinterpret_cast<U32*>(const_cast<uint8_t*>(piece.data) + piece.rows * piece.stride);
    in_blocks<8, 1>(-piece.rows % matrix_side * (piece.stride / vector_bytes),
                    [&]<int N>(Constant<N>, size_t at) HEXLOOM_LAMBDA {
                        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA { vectors[at + i] = U32{}; });
                        __asm__ volatile(""); // as above
                    });
}

bool CacheRows::to_halves(U32* to, size_t pitch) const {
    bool in_range = false;
    quant::CacheFormats::with(
        type, [&]<class Q>(Q) HEXLOOM_LAMBDA { in_range = unpack_rows<Q>(*this, to, pitch); });
    return in_range;
}

float CacheRows::to_tiles(Tile* to, size_t key_pitch, size_t column_pitch, bool alternate) const {
    float factor = 1;
    const bool alternates = to_alternate_tiles(to, key_pitch, column_pitch);
    if (type == Type::F16) {
        pack_halves(piece, to, key_pitch, column_pitch);
    } else if (!alternates) {
        quant::CacheFormats::with(type, [&]<class Q>(Q) HEXLOOM_LAMBDA {
            if (!unpack_tiles<Q, false>(*this, to, key_pitch, column_pitch)) {
                unpack_tiles<Q, true>(*this, to, key_pitch, column_pitch);
                factor = overflow_factor;
            }
        });
    }
    for (uint32_t top = 0; alternates != alternate && top < piece.rows;
         top += matrix_side, to += key_pitch) {
        for (size_t tile = 0; tile < columns / matrix_side; tile += 2) {
            reorder_columns(to[tile * column_pitch], to[(tile + 1) * column_pitch], alternate);
        }
    }
    return factor;
}

} // namespace hexloom::HEXLOOM_ISA
