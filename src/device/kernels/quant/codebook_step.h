#pragma once

// How the NPU expands the types with a codebook. A packet has one lookup, which bounds the work. So
// it reads the small CodebookTables, and everything stays in bytes, which a lookup takes 128 of.
//
// A step is 32 columns of a tile: four groups of eight, one in each byte of a word. A group is two
// quads of four columns. All four bytes go the same way, so each vector of quants has one column of
// four quads, and not four neighbouring columns as a plane does.

#include "batch/codebook_tables.h"
#include "device/kernels/quant/expanded_formats.h"
#include "device/simd/byte_lookup.h"
#include "device/simd/phase.h"

namespace hexloom::HEXLOOM_ISA::quant {

inline constexpr int step_columns = 32;

/// Of each lane's eight bytes in two vectors, the even ones and the odd ones.
HEXLOOM_INLINE VectorPair unzip_in_lanes(U32 first, U32 second) {
    const VectorPair halves = swap_runs<2>(first, second);
    return swap_runs<1>(halves.first, halves.second);
}

/// The first two bytes of each word, or the last two, each twice.
HEXLOOM_INLINE U32 doubled_bytes(U32 words, bool last) {
    const VectorPair twice = swap_runs<1>(words, words);
    const VectorPair ordered = swap_runs<2>(twice.first, twice.second);
    return last ? ordered.second : ordered.first;
}

/// As `repeat_byte`, but leaves the permute unit to the lookups.
HEXLOOM_INLINE U32 quadrupled_byte(U32 words, int byte) {
    const VectorPair twice = swap_runs<1>(words, words);
    const U32 own = byte % 2 == 0 ? twice.first : twice.second;
    return byte < 2 ? low_halves(own, own) : high_halves(own, own);
}

/// An index in each byte.
struct Indices {
    U32 low;
    U32 high{};         ///< has their ninth bits and any higher ones
    uint32_t ninth = 0; ///< where each byte has the first of those
};

/// `b` gives the words of a tile, which lie as expanded_formats.h says. Where entries are quads,
/// the groups have their first ones in `half` 0.
template <class Q> HEXLOOM_INLINE Indices indices_of(const auto& b, int step, int half) {
    if constexpr (Q::type == Type::IQ1_S) {
        const U32 rest = b.word(8 + step / 2);
        const U32 high = step % 2 == 0 ? low_halves(rest, rest >> 6) : high_halves(rest, rest >> 6);
        return {b.word(step), swap_runs<1>(high, high).first, 0x08010801U};
    } else if constexpr (Q::type == Type::IQ1_M) {
        return {b.word(step), doubled_bytes(b.word(8 + step / 2), step % 2 != 0), 0x10011001U};
    } else if constexpr (Q::type == Type::IQ2_XXS) {
        return {b.word(2 * step)};
    } else if constexpr (Q::type == Type::IQ2_S) {
        return {b.word(step), quadrupled_byte(b.word(16 + step / 4), step % 4), 0x40100401U};
    } else {
        const auto [even, odd] = unzip_in_lanes(b.word(2 * step), b.word(2 * step + 1));
        if constexpr (Q::type == Type::IQ2_XS) {
            return {even, odd, 0x01010101U};
        } else if constexpr (Q::type == Type::IQ3_XXS) {
            return {half == 0 ? even : odd};
        } else {
            return {half == 0 ? even : odd, quadrupled_byte(b.word(16 + step / 4), step % 4),
                    0x40100401U << half};
        }
    }
}

/// A byte for each group. IQ2_XS has seven bits above its indices' ninth, and the XXS types have
/// four times seven with nothing between.
template <class Q> HEXLOOM_INLINE U32 signs_of(const auto& b, int step, U32 high) {
    if constexpr (Q::type == Type::IQ1_S) {
        const U32 last = quadrupled_byte(b.word(8 + step / 2), step % 2 * 2 + 1);
        return set_if_bits(last, 0x80808080U, U32{}, 0xFF);
    } else if constexpr (Q::type == Type::IQ1_M) {
        return set_if_bits(high, 0x80088008U, U32{}, 0xFF);
    } else if constexpr (Q::type == Type::IQ2_XS) {
        return high;
    } else if constexpr (Q::type == Type::IQ2_XXS) {
        return b.word(2 * step + 1);
    } else {
        return b.word((Q::type == Type::IQ2_S ? 8 : (Q::type == Type::IQ3_XXS ? 16 : 18)) + step);
    }
}

/// Copies a type's tables, if it has any, to where vectors are aligned.
HEXLOOM_INLINE const U32* stage_tables(Type type, const CodebookEntry* codebook, void* room) {
    auto* tables = static_cast<U32*>(room);
    const uint32_t entries = info(type).entries;
    for (size_t i = 0; entries > 0 && i < CodebookTables(type).vectors; ++i) {
        tables[i] = read_as<U32>(codebook + entries + i * 2 * lanes);
    }
    return tables;
}

/// A table for `look_up_in_part`.
struct alignas(vector_bytes) FourParts {
    uint8_t at[vector_bytes] = {};

    consteval explicit FourParts(int (*entry)(int part, int key)) {
        for (int i = 0; i < int{vector_bytes}; ++i) {
            at[CodebookTables::place_of(i)] = static_cast<uint8_t>(entry(i / 32, i % 32));
        }
    }
    [[nodiscard]] HEXLOOM_INLINE U32 look_up(int part, U32 keys) const {
        return look_up_in_part(*reinterpret_cast<const U32*>(at), part, keys);
    }
};

HEXLOOM_INLINE constexpr uint32_t each_byte(uint32_t a) { return a * 0x01010101U; }

/// Of each byte.
struct Masks {
    U32 nibble = kept_constant(each_byte(0x0F));
    U32 bits_0_1 = kept_constant(each_byte(0x03));
    U32 bits_2_to_4 = kept_constant(each_byte(0x1C));
    U32 bit_2 = kept_constant(each_byte(0x04));
    U32 bit_3 = kept_constant(each_byte(0x08));
};

/// Some of the eight lookups in a page of 256 entries.
template <uint32_t First, uint32_t Last> struct Parts {};
template <uint32_t First, uint32_t Last = First> inline constexpr Parts<First, Last> parts{};

/// The work on a step, in pieces of an instruction or two. Those with a `part` are a chain of such.
/// A `half` of 0 is the groups' first quads, and 1 their second.
template <class Q> class Step {
public:
    /// Whether a group stores seven signs, and the eighth makes its negative weights even.
    static constexpr bool has_parity =
        Q::type == Type::IQ2_XXS || Q::type == Type::IQ2_XS || Q::type == Type::IQ3_XXS;

    HEXLOOM_INLINE Made read_indices(const auto& b, int step, int half) {
        const Indices own = indices_[half] = indices_of<Q>(b, step, half);
        return {own.low, last_page > 0 ? own.high : own.low};
    }

    // Which 16 or 8 entries an index is among.

    HEXLOOM_INLINE Made locate(int half) {
        return places_[half] = bytes_down(indices_[half].low, __builtin_ctz(together));
    }
    HEXLOOM_INLINE Made add_page(int half) {
        const Indices& own = indices_[half];
        unrolled<__builtin_ctz(last_page + 1)>([&](int bit) HEXLOOM_LAMBDA {
            places_[half] =
                set_if_bits(own.high, own.ninth << bit, places_[half], 256 / together << bit);
        });
        return places_[half];
    }

    // The table `firsts`, from its last page to its first.

    template <uint32_t First, uint32_t Last>
    HEXLOOM_INLINE Made search(const U32* tables, int half, int page,
                               Parts<First, Last> /*parts*/) {
        U32& found =
            page == last_page ? codes_[half] : (page % 2 == 0 ? in_even_page_ : in_odd_page_);
        return found = look_up_bytes<32 * Last + 32, 32 * First>(tables + layout.firsts + 2 * page,
                                                                 indices_[half].low, found);
    }
    /// An index gets what was found if it has no bit that the page lacks. Its own is the last such.
    HEXLOOM_INLINE Made choose(int half, int page) {
        if (page == last_page) {
            return {};
        }
        return codes_[half] = if_bits(places_[half], each_byte((last_page - page) * 256 / together),
                                      codes_[half], page % 2 == 0 ? in_even_page_ : in_odd_page_);
    }

    // The rest of an entry.

    template <uint32_t First, uint32_t Last>
    HEXLOOM_INLINE Made find_runs(const U32* tables, int half, Parts<First, Last> /*parts*/) {
        return runs_[half] = look_up_bytes<32 * Last + 32, 32 * First>(
                   tables + (of_groups ? layout.runs : layout.rises), places_[half], runs_[half]);
    }
    HEXLOOM_INLINE Made find_ends(const U32* tables) {
        const VectorPair found =
            look_up_halves<entries / together>(tables + layout.ends, places_[0]);
        return {ends_[0] = found.first, ends_[1] = found.second};
    }
    /// Where an index is among its 16. Even and odd bytes go apart, as their `ends` do.
    HEXLOOM_INLINE Made split_index(const Masks& masks, int part) {
        return within_[part] = part == 0 ? indices_[0].low & masks.nibble
                                         : swap_runs<1>(within_[0], within_[0]).second;
    }
    /// Takes off the runs that end at an index or behind it.
    HEXLOOM_INLINE Made count_ends(int part) {
        switch (part) {
        case 0:
        case 1: return ends_[part] = halves_down(ends_[part], within_[part]);
        case 2:
        case 3: return ends_[part - 2] = bits_in_halves(ends_[part - 2]);
        case 4: return ends_[0] = swap_runs<1>(ends_[0], ends_[1]).first;
        default: return runs_[0] = words_of(bits_as<U8>(runs_[0]) - bits_as<U8>(ends_[0]));
        }
    }
    template <uint32_t Part>
    HEXLOOM_INLINE Made find_seconds(const U32* tables, Parts<Part, Part> /*part*/) {
        static_assert(32 * Part < CodebookTables::most_runs);
        return codes_[1] = look_up_bytes<32 * Part + 32, 32 * Part>(tables + layout.seconds,
                                                                    runs_[0], codes_[1]);
    }
    /// Entries that are quads need only this, after `find_runs`.
    HEXLOOM_INLINE Made add_rises(int half, int part) {
        return part == 0 ? runs_[half] =
                               words_of(bits_as<U8>(runs_[half]) + bits_as<U8>(indices_[half].low))
                         : lasts_[half] = bytes_down(runs_[half], 4);
    }

    // The signs, until each half has its own in the low nibbles.

    HEXLOOM_INLINE Made read_signs(const auto& b, int step) {
        return signs_[0] = signs_of<Q>(b, step, indices_[0].high);
    }
    /// Into bytes, whose eighth bits may be anything.
    HEXLOOM_INLINE Made spread_signs(int part) {
        if (Q::type == Type::IQ2_XS && part == 2) {
            return signs_[0] >>= 1;
        }
        if (Q::type == Type::IQ2_XS || !has_parity) {
            return {};
        }
        switch (part) {
        case 0: return signs_[1] = signs_[0] >> 14;
        case 1: return signs_[0] = low_halves(signs_[0], signs_[1]);
        case 2: return signs_[1] = signs_[0] >> 7;
        default: return signs_[0] = swap_runs<1>(signs_[0], signs_[1]).first;
        }
    }
    HEXLOOM_INLINE Made split_signs() {
        return signs_[1] = Q::levels.drop != 0 ? signs_[0] : signs_[0] >> 4;
    }
    /// Whatever is in the eighth sign's place comes in twice.
    HEXLOOM_INLINE Made add_parity(int part) {
        if (!has_parity) {
            return {};
        }
        switch (part) {
        case 0: return parity_ = signs_[0] ^ signs_[1];
        case 1: return parity_ = parities.look_up(0, parity_);
        default: return signs_[1] ^= parity_;
        }
    }

    // From codes and signs to quants. The key of column j has its sign in bit j, and its code in
    // other bits below the sixth.

    HEXLOOM_INLINE Made split_codes(int half) {
        return uppers_[half] = codes_[half] >> (of_groups ? 4 : 3);
    }
    /// These make the halves the first 16 columns and the last: quads 0, 2, 1 and 3 of each.
    HEXLOOM_INLINE Made sort_signs() {
        sort_by_sixteens(signs_);
        return {signs_[0], signs_[1]};
    }
    HEXLOOM_INLINE Made sort_codes() {
        sort_by_sixteens(codes_);
        sort_by_sixteens(uppers_);
        return {codes_[0], codes_[1], uppers_[0], uppers_[1]};
    }
    /// Codes and signs swap their two lowest bits.
    HEXLOOM_INLINE Made make_keys(const Masks& masks, int half, int part) {
        switch (part) {
        case 0:
            return {keys_[2] = codes_[half] ^ signs_[half],
                    keys_[3] = uppers_[half] ^ signs_[half]};
        case 1: return {keys_[2] &= masks.bits_0_1, keys_[3] &= masks.bits_0_1};
        case 2: return {keys_[0] = keys_[2] ^ codes_[half], keys_[1] = keys_[3] ^ uppers_[half]};
        default: return {keys_[2] ^= signs_[half], keys_[3] ^= signs_[half]};
        }
    }
    /// For entries that are quads.
    HEXLOOM_INLINE Made make_keys(const Masks& masks, int half) {
        const U32 signs = signs_[half];
        return {keys_[0] = (codes_[half] & masks.bits_2_to_4) | (signs & masks.bits_0_1),
                keys_[1] = (uppers_[half] & masks.bits_2_to_4) | (signs & masks.bits_0_1),
                keys_[2] = (codes_[half] & masks.bits_0_1) | (runs_[half] & masks.bit_3) |
                           (signs & masks.bit_2),
                keys_[3] = lasts_[half] | (signs & masks.bit_3)};
    }
    HEXLOOM_INLINE Made find_quants(int column) {
        return keys_[column] = quants.look_up(column, keys_[column]);
    }
    /// Of four quads.
    [[nodiscard]] HEXLOOM_INLINE U32 column(int number) const { return keys_[number]; }

private:
    static constexpr uint32_t entries = info(Q::type).entries;
    static constexpr int last_page = entries / 256 - 1;
    /// Whether an entry is a group, and not a quad.
    static constexpr bool of_groups = Q::words == 1;
    static constexpr CodebookTables layout{Q::type};
    static constexpr uint32_t together =
        of_groups ? CodebookTables::run_group : CodebookTables::rise_group;

    static constexpr FourParts parities{
        [](int /*part*/, int key) { return __builtin_popcount(key & 15) % 2 * 8; }};
    static constexpr FourParts quants{[](int column, int key) {
        const int codes = Q::levels.codes();
        const int code = column < 2 ? key >> 2 : (column == 2 ? (key & 3) | (key & 8) >> 1 : key);
        return Q::levels.of_nibble(code % codes + (key >> column & 1) * codes) + Q::Shape::zero;
    }};

    HEXLOOM_INLINE static void sort_by_sixteens(U32 (&halves)[2]) {
        const VectorPair runs = swap_runs<2>(halves[0], halves[1]);
        halves[0] = runs.first;
        halves[1] = runs.second;
    }

    Indices indices_[2] = {};
    U32 places_[2] = {};
    U32 in_even_page_{};
    U32 in_odd_page_{};
    U32 within_[2] = {};
    U32 ends_[2] = {};
    U32 runs_[2] = {};  ///< the run's number, or the sums with `rises`
    U32 lasts_[2] = {}; ///< the codes of the last of four columns
    U32 codes_[2] = {};
    U32 uppers_[2] = {};
    U32 signs_[2] = {};
    U32 parity_{};
    U32 keys_[4] = {}; ///< of one half, and then its quants
};

} // namespace hexloom::HEXLOOM_ISA::quant
