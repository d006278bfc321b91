#include "device/kernels/attention/hmx/cache_rows.h"

#include "device/kernels/quant/block_pair.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

__attribute__((noinline)) void pack_halves(const Piece& piece, Tile* __restrict to,
                                           size_t key_pitch, size_t column_pitch) {
    const size_t stride = piece.stride / vector_bytes;
    for (size_t top = 0; top < piece.rows; top += matrix_side, to += key_pitch) {
        const U32* rows = reinterpret_cast<const U32*>(piece.data) + top * stride;
#pragma GCC unroll 1
        for (size_t vector = 0; vector < stride; ++vector) {
            const U32* __restrict from = rows + vector;
            U32* first = vectors_of(to + 2 * vector * column_pitch);
            U32* second = vectors_of(to + (2 * vector + 1) * column_pitch);
            // Loads run ahead of stores, so that a packet can hold one of each.
            constexpr size_t ahead = 6;
            U32 loaded[matrix_side];
            const auto fetch = [&](size_t row) HEXLOOM_LAMBDA {
                if (row < matrix_side) {
                    loaded[row] = *from;
                    from += stride;
                }
            };
            unrolled<ahead>(fetch);
            unrolled<vectors_per_tile>([&](size_t i) HEXLOOM_LAMBDA {
                const VectorPair both = interleave_halves(loaded[2 * i], loaded[2 * i + 1]);
                fetch(2 * i + ahead);
                first[i] = both.first;
                fetch(2 * i + ahead + 1);
                second[i] = both.second;
            });
        }
    }
}

/// While d and m are below this, every number of a block is a finite half.
template <class Q> constexpr uint16_t scale_limit = half_power(Q::largest > 31 ? 8 : 10);
/// And divided by this, every number is that has a finite d and m.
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

/// In two interleaved rows of Q8_0, a block is 17 words: both scales, then two columns of both rows
/// in each. Two blocks' scales are spread over the 16 words of their own.
constexpr int scale_of_word(int byte) { return byte / 64 * 17 * 4 + byte % 4; }
/// Up to here, two blocks start within the vector of their own number.
constexpr uint32_t most_byte_columns = 1024;

/// As `unpack_tiles`, for Q8_0 in rows of whole vectors of numbers. Interleaving the rows while
/// they are bytes takes, counted, two thirds of the packets.
__attribute__((noinline)) bool unpack_byte_tiles(const CacheRows& rows, Tile* __restrict to,
                                                 size_t key_pitch, size_t column_pitch) {
    constexpr int some = 4; // pairs of rows
    const size_t stride = rows.piece.stride / vector_bytes;
    const size_t tile_pitch = column_pitch * vectors_per_tile;
    const I32 in_first_block = lane_numbers() < 16;
    U16 largest{};
    for (size_t row = 0; row < align_up(rows.piece.rows, matrix_side); row += size_t{2} * some) {
        const U32* __restrict from = reinterpret_cast<const U32*>(rows.piece.data) + row * stride;
        U32* __restrict tile =
            vectors_of(to + row / matrix_side * key_pitch) + row % matrix_side / 2;
        const auto next_words = [&](size_t i) HEXLOOM_LAMBDA {
            return interleave_halves(from[2 * i * stride], from[(2 * i + 1) * stride]);
        };
        // Each two blocks start two words later in their vector than the two before.
        const auto two_blocks = [&](U32 low, U32 high, uint32_t offset, U32* first) HEXLOOM_LAMBDA {
            const U32 d = spread_bytes<scale_of_word>(bytes_from(low, high, offset));
            const auto [even, odd] =
                widened_bytes(in_first_block != 0 ? bytes_from(low, high, offset + 4)
                                                  : bytes_from<true>(low, high, offset + 8));
            const VectorPair blocks =
                zip<4>(multiply_halves(halves_of_integers(bits_as<I16>(even)), d),
                       multiply_halves(halves_of_integers(bits_as<I16>(odd)), d));
            largest = lane_larger(largest, bits_as<U16>(d));
            first[0] = blocks.first;
            first[tile_pitch] = blocks.second;
        };
        VectorPair words[some];
        unrolled<some>([&](size_t i) HEXLOOM_LAMBDA { words[i] = next_words(i); });
#pragma GCC unroll 1
        for (uint32_t offset = 0; offset < rows.columns / 8; offset += 16, tile += 4 * tile_pitch) {
            ++from;
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                two_blocks(words[i].first, words[i].second, offset, tile + i);
            });
            unrolled<some>([&](size_t i) HEXLOOM_LAMBDA {
                const U32 low = words[i].second;
                words[i] = next_words(i);
                two_blocks(low, words[i].first, offset + 8, tile + 2 * tile_pitch + i);
            });
        }
    }
    return largest_halfword(words_of(largest)) < scale_limit<quant::Q8_0>; // and is not negative
}

} // namespace

uint32_t largest_halfword(U32 halfwords) {
    const uint32_t two = across_words(halfwords, larger_as<U16>)[0];
    return larger(two >> 16, two & 0xFFFFU);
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
    for (uint32_t row = piece.rows; row % matrix_side != 0; ++row) {
        clear(row);
    }
}

bool CacheRows::to_halves(U32* to, size_t pitch) const {
    bool in_range = false;
    quant::CacheFormats::with(
        type, [&]<class Q>(Q) HEXLOOM_LAMBDA { in_range = unpack_rows<Q>(*this, to, pitch); });
    return in_range;
}

float CacheRows::to_tiles(Tile* to, size_t key_pitch, size_t column_pitch) const {
    float factor = 1;
    if (type == Type::Q8_0 && columns % vector_bytes == 0 && columns <= most_byte_columns &&
        unpack_byte_tiles(*this, to, key_pitch, column_pitch)) {
        return factor;
    }
    if (type == Type::F16) {
        pack_halves(piece, to, key_pitch, column_pitch);
    }
    quant::CacheFormats::with(type, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        if (!unpack_tiles<Q, false>(*this, to, key_pitch, column_pitch)) {
            unpack_tiles<Q, true>(*this, to, key_pitch, column_pitch);
            factor = overflow_factor;
        }
    });
    return factor;
}

} // namespace hexloom::HEXLOOM_ISA
