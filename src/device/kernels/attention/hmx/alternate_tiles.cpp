// From rows of a quantised cache to tiles with alternate columns, for the types whose blocks are a
// scale and its levels. Two rows are interleaved while they are bytes, and two blocks of those are
// a unit, which becomes a vector of each of two tiles.
//
// A unit keeps the permuter and the shifter busy for five packets each. Clang takes seven or eight,
// and a token is then slower than with F16; so each packet is spelled out here, with its work for
// several units.

#include "device/kernels/attention/hmx/cache_rows.h"
#include "device/kernels/products/hmx/interleave.h"
#include "device/kernels/quant/formats.h"
#include "device/simd/npu_extras.h"
#include "device/simd/phase.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Four neighbouring tiles for each 32 rows.
class FourColumns {
public:
    HEXLOOM_INLINE FourColumns(Tile* to, size_t key_pitch, size_t column_pitch)
        : key_pitch_(key_pitch) {
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { tiles_[i] = middle_of(to + i * column_pitch); });
    }

    /// Each two rows have two units.
    HEXLOOM_INLINE void put(int unit, int odd, const Unrounded* products) {
        U32*& tile = tiles_[unit % 2 * 2 + odd];
        tile[unit / 2 % 16 - 8] = pack_pair(products[0], products[1]);
        tile += unit / 2 % 16 == 15 ? key_pitch_ * vectors_per_tile : 0;
    }

private:
    U32* tiles_[4];
    size_t key_pitch_;
};

/// Calls step(now) from `Ahead` before the first unit to one after the last.
template <int Ahead, int Units, class Step> HEXLOOM_INLINE void each_step(const Step& step) {
#if defined(HEXLOOM_SILICON) && __HVX_ARCH__ >= 73
    unrolled<Ahead + Units + 1>([&](int i) HEXLOOM_LAMBDA { step(i - Ahead); });
#else
#pragma GCC unroll 1
    for (int now = -Ahead; now <= Units; ++now) {
        step(now);
    }
#endif
}

/// In two interleaved rows of Q8_0, a block is 17 words: both scales, then two columns of both rows
/// in each. Two blocks' scales are spread over the 16 words of their own.
template <int Words> constexpr int scale_of_word(int byte) {
    return byte / 64 * Words * 4 + byte % 4;
}
/// Up to here, two blocks start within the vector of their own number.
constexpr uint32_t most_byte_columns = 1024;

/// Makes tiles with alternate columns of the `vector`-th 128 columns of `Tall` times 32 rows of
/// Q8_0. Gives the largest scales' bits.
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
    FourColumns tiles(to, key_pitch, column_pitch);
    U16 largest{};

    // Each two blocks start two words later in their vector than the two before.
    const auto window = [&](int u, uint32_t skipped) HEXLOOM_LAMBDA {
        const VectorPair own = unit_of(u & ~1).words;
        const VectorPair two = u % 2 == 0 ? own : VectorPair{own.second, unit_of(u).words.first};
        const uint32_t offset = 16 * vector + u % 2 * 8 + skipped;
        return skipped == 8 ? bytes_from<true>(two.first, two.second, offset)
                            : bytes_from(two.first, two.second, offset);
    };
    each_step<3, units>([&](int now) HEXLOOM_LAMBDA {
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
            on(-1,
               [&](int u, auto& unit) HEXLOOM_LAMBDA { tiles.put(u, odd, unit.products[odd]); });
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
            unit.d = spread_bytes<scale_of_word<17>>(unit.from_scale);
            unit.bytes = in_first_block != 0 ? unit.first : unit.second;
        });
        convert(1);
        load_row(1);
        end_packet(now >= 0);
        on(2, [&](int u, auto& unit) HEXLOOM_LAMBDA { unit.from_scale = window(u, 0); });
        multiply(0);
        put(1);
        end_packet(now >= 0);
    });
    return largest;
}

/// A block of nibbles is nine words. Each but the first has two columns of both rows in its low
/// nibbles, and in its high ones the two that are 16 further on.
constexpr int nibbles_of_word(int byte) { return (byte / 64 * 9 + 1) * 4 + byte % 32; }

/// As `unpack_byte_tiles`. `table` has the half for each nibble.
template <int Tall>
__attribute__((noinline)) U16 unpack_nibble_tiles(const U32* __restrict rows, size_t row_bytes,
                                                  uint32_t vector, U32 table, Tile* __restrict to,
                                                  size_t key_pitch, size_t column_pitch) {
    constexpr int units = Tall * matrix_side;
    constexpr uint32_t four_blocks = 4 * info(Type::Q4_0).bytes;
    struct {
        U32 loaded[2][2], rows[2]; ///< in the first unit of two rows
        VectorPair words, levels;
        U32 blocks, both_nibbles, nibbles, d;
        U16 size;
        Unrounded products[2][2];
    } under_way[8];
    const U32 shifts =
        words_of(vector_of<U16>([](int i) HEXLOOM_LAMBDA { return i / 16 % 2 * 4; }));
    const uint32_t offset = vector * four_blocks;
    // Of the two vectors that have a row's blocks. Each step goes on a row, and the second lags.
    uintptr_t from[2] = {
        reinterpret_cast<uintptr_t>(rows + offset / vector_bytes) - row_bytes,
        reinterpret_cast<uintptr_t>(rows + (offset + four_blocks - 1) / vector_bytes) -
            2 * row_bytes};
    FourColumns tiles(to, key_pitch, column_pitch);
    U16 largest{};

    each_step<6, units>([&](int now) HEXLOOM_LAMBDA {
        const auto on = [&](int ahead, const auto& work) HEXLOOM_LAMBDA {
            if (now + ahead >= 0 && now + ahead < units) {
                work(now + ahead, under_way[(now + ahead) % 8]);
            }
        };
        const auto on_rows = [&](int ahead, const auto& work) HEXLOOM_LAMBDA {
            if ((now + ahead) % 2 == 0) {
                on(ahead, work);
            }
        };
        const auto load = [&](int ahead, int row, int side) HEXLOOM_LAMBDA {
            on_rows(ahead, [&](int, auto& unit) HEXLOOM_LAMBDA {
                unit.loaded[row][side] = *reinterpret_cast<const U32*>(from[side]);
            });
        };
        const auto align = [&](int row) HEXLOOM_LAMBDA {
            on_rows(4, [&](int, auto& unit) HEXLOOM_LAMBDA {
                unit.rows[row] =
                    bytes_from(unit.loaded[row][0], unit.loaded[row][1], offset % vector_bytes);
            });
        };
        const auto multiply = [&](int odd) HEXLOOM_LAMBDA {
            on(-odd, [&](int, auto& unit) HEXLOOM_LAMBDA {
                const U32 levels = odd != 0 ? unit.levels.second : unit.levels.first;
                unit.products[odd][0] = half_product(levels, unit.d, false);
                unit.products[odd][1] = half_product(levels, unit.d, true);
            });
        };
        const auto put = [&](int odd) HEXLOOM_LAMBDA {
            on(-odd,
               [&](int u, auto& unit) HEXLOOM_LAMBDA { tiles.put(u, odd, unit.products[odd]); });
        };
        on(0, [&](int, auto& unit)
                  HEXLOOM_LAMBDA { unit.levels = look_up_nibbles(table, unit.nibbles); });
        multiply(1);
        from[0] += row_bytes;
        from[1] += row_bytes;
        __asm__ volatile("" : "+r"(from[0]), "+r"(from[1])); // ends the packet, with those in it
        on(1, [&](int, auto& unit) HEXLOOM_LAMBDA {
            unit.d = spread_bytes<scale_of_word<9>>(unit.blocks);
            unit.nibbles = words_of(bits_as<U16>(unit.both_nibbles) >> bits_as<U16>(shifts));
        });
        on(0, [&](int, auto& unit) HEXLOOM_LAMBDA { unit.size = bits_as<U16>(unit.d) & 0x7FFF; });
        load(5, 0, 1);
        load(4, 1, 1);
        end_packet(now >= 0);
        align(0);
        on_rows(3, [&](int, auto& unit) HEXLOOM_LAMBDA {
            unit.words = interleave_halves(unit.rows[0], unit.rows[1]);
            unit.blocks = unit.words.first;
        });
        multiply(0);
        end_packet(now >= 0);
        on(2, [&](int, auto& unit) HEXLOOM_LAMBDA {
            unit.both_nibbles = spread_bytes<nibbles_of_word>(unit.blocks);
        });
        put(1);
        on(0, [&](int, auto& unit) HEXLOOM_LAMBDA { largest = lane_larger(largest, unit.size); });
        end_packet(now >= 0);
        load(6, 0, 0);
        load(5, 1, 0);
        align(1);
        on_rows(3, [&](int u, auto& unit) HEXLOOM_LAMBDA {
            under_way[(u + 1) % 8].blocks =
                bytes_from(unit.words.first, unit.words.second, four_blocks);
        });
        put(0);
        end_packet(now >= 0);
    });
    return largest;
}

template <class Q> U32 halves_of_nibbles() {
    U32 quants = lane_numbers<U32>() % 16;
    if constexpr (Q::type == Type::IQ4_NL) {
        quants = quant::lookup(quant::iq4_levels, quants) & 0xFF;
    }
    return halves_of_integers(bits_as<I16>(quants) - int16_t{Q::zero});
}

} // namespace

bool CacheRows::to_alternate_tiles(Tile* to, size_t key_pitch, size_t column_pitch) const {
    const bool has_nibbles = type == Type::Q4_0 || type == Type::IQ4_NL;
    if (columns % vector_bytes != 0 ||
        !(has_nibbles || (type == Type::Q8_0 && columns <= most_byte_columns))) {
        return false;
    }
    const U32 table = !has_nibbles         ? U32{}
                      : type == Type::Q4_0 ? halves_of_nibbles<quant::Q4_0>()
                                           : halves_of_nibbles<quant::IQ4_NL>();
    const size_t stride = piece.stride / vector_bytes;
    U16 largest{};
    in_blocks<2, 1>(ceil_div(piece.rows, matrix_side), [&]<int Tall>(Constant<Tall>,
                                                                     size_t first) HEXLOOM_LAMBDA {
        const U32* from = reinterpret_cast<const U32*>(piece.data) + first * matrix_side * stride;
        Tile* own = to + first * key_pitch;
#pragma GCC unroll 1
        for (uint32_t vector = 0; vector < columns / vector_bytes;
             ++vector, own += 4 * column_pitch) {
            largest = lane_larger(
                largest, has_nibbles ? unpack_nibble_tiles<Tall>(from, piece.stride, vector, table,
                                                                 own, key_pitch, column_pitch)
                                     : unpack_byte_tiles<Tall>(from, stride, vector, own, key_pitch,
                                                               column_pitch));
        }
    });
    // A negative scale of Q8_0 is above the limit too.
    return largest_halfword(words_of(largest)) <
           (type == Type::Q4_0 ? scale_limit<quant::Q4_0> : scale_limit<quant::Q8_0>);
}

} // namespace hexloom::HEXLOOM_ISA
