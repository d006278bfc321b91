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

/// Clang moves no instruction across this, and ends a packet at it.
HEXLOOM_INLINE void end_packet([[maybe_unused]] bool wanted) {
#ifdef HEXLOOM_SILICON
    if (wanted) {
        __asm__ volatile("");
    }
#endif
}

/// Makes tiles with alternate columns of the `vector`-th 128 columns of `Tall` times 32 rows of
/// Q8_0. Gives the largest scales' bits.
///
/// A unit is two blocks of two rows, which are interleaved while they are bytes. It keeps the
/// permuter and the shifter busy for five packets each. Clang takes seven or eight, and a token is
/// then slower than with F16; so each packet is spelled out here, with its work for several units.
template <int Tall>
__attribute__((noinline)) U16 unpack_byte_tiles(const U32* __restrict rows, size_t stride,
                                                uint32_t vector, Tile* __restrict to,
                                                size_t key_pitch, size_t column_pitch) {
    constexpr int units = Tall * matrix_side;
    struct {
        U32 rows[2];
        VectorPair words;
        U32 from_scale, first, second, bytes, d;
        VectorPair wide;
        U32 levels[2];
        Unrounded products[2][2];
    } under_way[8];
    const auto unit_of = [&](int u) HEXLOOM_LAMBDA -> auto& { return under_way[u % 8]; };
    const I32 in_first_block = lane_numbers() < 16;
    const U32* from[2] = {rows + vector, rows + vector + stride};
    U32* tiles[4];
    unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { tiles[i] = middle_of(to + i * column_pitch); });
    U16 largest{};

    // Each two blocks start two words later in their vector than the two before.
    const auto window = [&](int u, uint32_t skipped) HEXLOOM_LAMBDA {
        const VectorPair own = unit_of(u & ~1).words;
        const VectorPair two = u % 2 == 0 ? own : VectorPair{own.second, unit_of(u).words.first};
        const uint32_t offset = 16 * vector + u % 2 * 8 + skipped;
        return skipped == 8 ? bytes_from<true>(two.first, two.second, offset)
                            : bytes_from(two.first, two.second, offset);
    };
    const auto step = [&](int now) HEXLOOM_LAMBDA {
        const auto on = [&](int ahead, const auto& work) HEXLOOM_LAMBDA {
            if (now + ahead >= 0 && now + ahead < units) {
                work(now + ahead, unit_of(now + ahead));
            }
        };
        const auto load_row = [&](int side) HEXLOOM_LAMBDA {
            on(3, [&](int u, auto& unit) HEXLOOM_LAMBDA { unit.rows[side] = from[side][u % 2]; });
        };
        const auto convert = [&](int odd) HEXLOOM_LAMBDA {
            on(0, [&](int, auto& unit) HEXLOOM_LAMBDA {
                unit.levels[odd] =
                    halves_of_integers(bits_as<I16>(odd != 0 ? unit.wide.second : unit.wide.first));
            });
        };
        const auto multiply = [&](int odd) HEXLOOM_LAMBDA {
            on(-odd, [&](int, auto& unit) HEXLOOM_LAMBDA {
                unit.products[odd][0] = half_product(unit.levels[odd], unit.d, false);
                unit.products[odd][1] = half_product(unit.levels[odd], unit.d, true);
            });
        };
        const auto put = [&](int odd) HEXLOOM_LAMBDA {
            on(-1, [&](int u, auto& unit) HEXLOOM_LAMBDA {
                U32*& tile = tiles[u % 2 * 2 + odd];
                tile[u / 2 % 16 - 8] = pack_pair(unit.products[odd][0], unit.products[odd][1]);
                tile += u / 2 % 16 == 15 ? key_pitch * vectors_per_tile : 0;
            });
        };
        on(2, [&](int u, auto& unit) HEXLOOM_LAMBDA {
            unit.words = interleave_halves(unit.rows[0], unit.rows[1]);
            if (u % 2 != 0) {
                from[0] += 2 * stride;
                from[1] += 2 * stride;
            }
        });
        multiply(1);
        end_packet(now >= 0);
        on(1, [&](int u, auto& unit) HEXLOOM_LAMBDA { unit.first = window(u, 4); });
        on(0, [&](int, auto& unit) HEXLOOM_LAMBDA { unit.wide = widened_bytes(unit.bytes); });
        put(0);
        end_packet(now >= 0);
        on(1, [&](int u, auto& unit) HEXLOOM_LAMBDA { unit.second = window(u, 8); });
        convert(0);
        load_row(0);
        on(0, [&](int, auto& unit)
                  HEXLOOM_LAMBDA { largest = lane_larger(largest, bits_as<U16>(unit.d)); });
        end_packet(now >= 0);
        on(1, [&](int, auto& unit) HEXLOOM_LAMBDA {
            unit.d = spread_bytes<scale_of_word>(unit.from_scale);
            unit.bytes = in_first_block != 0 ? unit.first : unit.second;
        });
        convert(1);
        load_row(1);
        end_packet(now >= 0);
        on(2, [&](int u, auto& unit) HEXLOOM_LAMBDA { unit.from_scale = window(u, 0); });
        multiply(0);
        put(1);
        end_packet(now >= 0);
    };
#if defined(HEXLOOM_SILICON) && __HVX_ARCH__ >= 73
    unrolled<units + 4>([&](int i) HEXLOOM_LAMBDA { step(i - 3); });
#else
#pragma GCC unroll 1
    for (int now = -3; now <= units; ++now) {
        step(now);
    }
#endif
    return largest;
}

/// As `unpack_tiles`, for Q8_0 in rows of whole vectors of numbers.
bool unpack_alternate_tiles(const CacheRows rows, Tile* to, size_t key_pitch, size_t column_pitch) {
    const size_t stride = rows.piece.stride / vector_bytes;
    U16 largest{};
    in_blocks<2, 1>(ceil_div(rows.piece.rows, matrix_side),
                    [&]<int Tall>(Constant<Tall>, size_t first) HEXLOOM_LAMBDA {
                        const U32* from = reinterpret_cast<const U32*>(rows.piece.data) +
                                          first * matrix_side * stride;
                        Tile* own = to + first * key_pitch;
#pragma GCC unroll 1
                        for (uint32_t vector = 0; vector < rows.columns / vector_bytes;
                             ++vector, own += 4 * column_pitch) {
                            largest = lane_larger(largest,
                                                  unpack_byte_tiles<Tall>(from, stride, vector, own,
                                                                          key_pitch, column_pitch));
                        }
                    });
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
    const bool alternates = type == Type::Q8_0 && columns % vector_bytes == 0 &&
                            columns <= most_byte_columns &&
                            unpack_alternate_tiles(*this, to, key_pitch, column_pitch);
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
            U32* __restrict first = vectors_of(to + tile * column_pitch);
            U32* __restrict second = vectors_of(to + (tile + 1) * column_pitch);
            unrolled<vectors_per_tile>([&](size_t i) HEXLOOM_LAMBDA {
                const VectorPair both =
                    alternate ? unzip<4>(first[i], second[i]) : zip<4>(first[i], second[i]);
                first[i] = both.first;
                second[i] = both.second;
            });
        }
    }
    return factor;
}

} // namespace hexloom::HEXLOOM_ISA
