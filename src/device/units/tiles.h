#pragma once

// A run of products on the matrix unit, written over a few tile operations. hmx.h has them as
// instructions, and model.h in plain C++.
//
// The unit sums in a wide accumulator, but hands out nothing better than a half or a byte. So a
// result may come in several planes:
//
//   Halves         the sum times the conversion's factor, rounded to 11 bits
//   ExactHalves    that, and from a second pass what the rounding lost: 22 bits together
//   SplitHalves    the same for operands of 22 bits: a run of halves, and one of what those leave
//                  over. The products of two such remainders are left out
//   Bytes          three bytes of an integer sum, the lowest first
//   SplitIntegers  operands of 16 bits come as a run of high bytes and a run of low ones. Three
//                  bytes of the sum of high by high, and then three of the sum of high by low and
//                  low by high. The products of two low bytes are left out
//   Wide           as Bytes, but a right tile is two of bytes, for 64 columns, and so gives two
//                  results

#include "batch/plans/hmx.h"

namespace hexloom {

/// Rows come in pairs, each pair in one vector:
///
///   [row 0, column 0][row 1, column 0][row 0, column 1][row 1, column 1] ... [row 2, column 0] ...
///
/// Bytes lie the same way, with four rows in a vector. A left tile and a result then have 64 rows,
/// and a right tile, with its 32, is half as large.
struct alignas(matrix_tile_bytes) Tile {
    uint16_t halves[matrix_side / 2][matrix_side][2];

    [[nodiscard]] uint16_t& at(uint32_t row, uint32_t column) {
        return halves[row / 2][column][row % 2];
    }
    [[nodiscard]] uint16_t at(uint32_t row, uint32_t column) const {
        return halves[row / 2][column][row % 2];
    }
};

/// The offset of an element in a run of tiles of bytes.
constexpr size_t byte_at(size_t row, size_t column) {
    return (row / 4 * matrix_side + column) * 4 + row % 4;
}

inline Tile* first_tile_from(uint8_t* scratch) {
    const size_t skipped = -reinterpret_cast<uintptr_t>(scratch) % matrix_tile_bytes;
    return reinterpret_cast<Tile*>(scratch + skipped);
}

/// The half 2^exponent, from -14 to 15.
constexpr uint16_t half_power(int exponent) { return static_cast<uint16_t>((exponent + 15) << 10); }

/// What the unit does to each column of a result as it stores it.
struct alignas(256) Conversion {
    uint32_t control[matrix_side]; ///< halves: the factor. Bytes: see `byte_control`.
    int32_t bias[matrix_side];     ///< bytes: added to the sum first

    void set(uint32_t word) {
        for (uint32_t column = 0; column < matrix_side; ++column) {
            control[column] = word;
            bias[column] = 0;
        }
    }
};

/// Byte sums drop this many low bits, so that 2,048 products fit three planes.
inline constexpr uint32_t dropped_sum_bits = 2;
/// The mixed products of split integers are twice as many.
inline constexpr uint32_t dropped_mixed_bits = dropped_sum_bits + 1;
inline constexpr uint32_t byte_planes = planes_of(TileFormat::Bytes);
/// Selects one plane of a sum.
constexpr uint32_t byte_control(uint32_t plane, uint32_t dropped_bits) {
    return (24 - dropped_bits - 8 * plane) << 10;
}

struct TileConstants {
    /// Turns a stored result back into minus the sum that it came from.
    Tile undo;
    Conversion conversions[16];

    /// Makes conversions[0] multiply by 2^-shift. A unit that has no factor takes no shift, and
    /// wants zero in its place.
    void write(int shift, TileFormat format, bool has_factor) {
        conversions[0].set(has_factor ? half_power(-shift) : 0);
        if (has_exact_sums(format)) {
            __builtin_memset(&undo, 0, sizeof undo);
            for (uint32_t i = 0; i < matrix_side; ++i) {
                undo.at(i, i) = half_power(shift) | 0x8000U;
            }
        }
    }
};
static_assert(sizeof(TileConstants) == constant_tiles * sizeof(Tile));

inline TileConstants& constants_in(Tile* tiles) { return *reinterpret_cast<TileConstants*>(tiles); }

/// Runs of tiles, evenly spaced or wherever a list says.
struct TileRuns {
    const Tile* first = nullptr;
    size_t pitch = 0;
    const Tile* const* list = nullptr;

    [[nodiscard]] const Tile* operator[](size_t i) const {
        return list != nullptr ? list[i] : first + i * pitch;
    }
};

/// The operands of one instruction: runs of the same size, which cross no boundary of the unit.
struct TileStep {
    const Tile* left;
    const Tile* right;
    uint32_t last_byte;
    uint32_t is_last; ///< of its sum
};

/// For right tiles that lie in pages, as attention's keys and values do. The list of `right` has
/// the pages, and no run of either side may cross the unit's boundary within a page.
struct TilePages {
    static constexpr uint32_t length = 8;

    /// Each page has `length` of the right runs, or else that many terms of every run.
    bool has_terms;
    uint32_t first; ///< run or term, counted through the pages
    /// With terms: the last right run, which is the same for each page. Its results come after all
    /// the others of their plane. With runs: the tile by which the addends are multiplied.
    const Tile* constants;
    uint32_t offset = 0;           ///< with terms: of the other runs, in their page
    uint32_t sums_pitch = 0;       ///< with runs: from row to row
    const Tile* addends = nullptr; ///< with runs, if given: one for all results of each row
};

/// Every run of `left` by every run of `right`. Counts are of tiles, and all tiles and conversions
/// lie in the scratchpad.
struct TileProduct {
    TileFormat format;
    TileRuns left;
    TileRuns right;
    Tile* sums; ///< [plane][row][column]
    uint32_t rows;
    uint32_t columns;
    uint32_t depth;
    const Conversion* conversions; ///< one; for integers, [column][plane]
    const Tile* undo = nullptr;    ///< for ExactHalves
    // For the split formats: the tiles from a run's high parts to its low ones.
    uint32_t left_low = 0;
    uint32_t right_low = 0;
    /// For Bytes: each result has a right run of its own, and two conversions. The runs lie in
    /// `sums`, [column][row], and each starts with its result's two planes afterwards. They are at
    /// most eight tiles deep, and neither they nor the left ones cross the unit's boundary.
    bool in_place = false;
    /// For Wide, and perhaps for Halves: in place of runs, the steps of one row after another.
    /// Their `sums` are [row][column][plane].
    const TileStep* steps = nullptr;
    /// For Halves and ExactHalves. The second plane then has a conversion of its own.
    const TilePages* pages = nullptr;
    /// Runs straight afterwards, and may read these results.
    const TileProduct* next = nullptr;

    [[nodiscard]] size_t plane_tiles() const { return size_t{rows} * columns; }
};

/// One instruction takes at most this many tiles from each side.
inline constexpr uint32_t deepest_step = 32;
/// And neither operand may cross a multiple of this address.
inline constexpr uint32_t operand_boundary = 256 << 10;

/// The bytes from an address to the next of those.
inline uint32_t room_from(const void* at) {
    return operand_boundary -
           static_cast<uint32_t>(reinterpret_cast<uintptr_t>(at) % operand_boundary);
}

/// Lists the steps for two runs of up to `deepest_step` tiles, three at most, and returns their
/// end.
inline TileStep* cut_into_steps(const Tile* left, const Tile* right, uint32_t depth, TileStep* to) {
    while (depth > 0) {
        const uint32_t step =
            smaller(depth, smaller(room_from(left), room_from(right)) / matrix_tile_bytes);
        *to++ = {left, right, step * matrix_tile_bytes - 1, 0};
        left += step;
        right += step;
        depth -= step;
    }
    return to;
}

/// Adds one product of runs to the accumulator, in steps that the unit allows.
template <bool Bytes, class Unit>
HEXLOOM_INLINE void accumulate_run(Unit& unit, const Tile* left, const Tile* right_tiles,
                                   uint32_t depth) {
    constexpr uint32_t right_bytes = Bytes ? matrix_tile_bytes / 2 : matrix_tile_bytes;
    const auto* right = reinterpret_cast<const uint8_t*>(right_tiles);
    while (depth > 0) {
        const uint32_t step =
            smaller(smaller(depth, Bytes ? Unit::deepest_byte_step : deepest_step),
                    smaller(room_from(left) / matrix_tile_bytes, room_from(right) / right_bytes));
        if constexpr (Bytes) {
            unit.accumulate_bytes(left, right, step);
        } else {
            unit.accumulate(left, reinterpret_cast<const Tile*>(right), step);
        }
        left += step;
        right += size_t{step} * right_bytes;
        depth -= step;
    }
}

/// Calls body(left, right, column, its first plane's tile) for each result.
template <class Body>
HEXLOOM_INLINE void each_result(const TileProduct& product, const Body& body) {
    // In locals, since the unit's instructions may write any memory.
    const TileRuns lefts = product.left;
    const TileRuns rights = product.right;
    const size_t rows = product.rows;
    const size_t columns = product.columns;
    Tile* sum = product.sums;
    for (size_t row = 0; row < rows; ++row) {
        const Tile* left = lefts[row];
        for (size_t column = 0; column < columns; ++column) {
            body(left, rights[column], column, sum++);
        }
    }
}

template <TileFormat Format, class Unit>
__attribute__((noinline)) void multiply_integers(Unit& unit, const TileProduct& product) {
    const size_t plane_tiles = product.plane_tiles();
    const uint32_t depth = product.depth;
    const uint32_t left_low = product.left_low;
    const uint32_t right_low = product.right_low;
    each_result(product, [&](const Tile* left, const Tile* right, size_t column, Tile* sum) {
        const Conversion* conversion = product.conversions + column * planes_of(Format);
        const auto store_planes = [&] {
            for (uint32_t plane = 0; plane < byte_planes; ++plane, sum += plane_tiles) {
                unit.convert_by(*conversion++);
                unit.store_bytes(*sum, plane + 1 < byte_planes);
            }
        };
        unit.clear_integers();
        accumulate_run<true>(unit, left, right, depth);
        store_planes();
        if constexpr (Format == TileFormat::SplitIntegers) {
            unit.clear_integers();
            accumulate_run<true>(unit, left, right + right_low, depth);
            accumulate_run<true>(unit, left + left_low, right, depth);
            store_planes();
        }
    });
}

template <class Unit>
__attribute__((noinline)) void multiply_in_place(Unit& unit, const TileProduct& product) {
    const Tile* const* lefts = product.left.list;
    const uint32_t rows = product.rows;
    const uint32_t depth = product.depth;
    const Conversion* conversion = product.conversions;
    Tile* run = product.sums;
    unit.clear_integers(); // as each result's last store does
    for (uint32_t columns = product.columns; columns > 0; --columns) {
#pragma GCC unroll 1
        for (uint32_t row = 0; row < rows; ++row, run += depth / 2) {
            unit.accumulate_bytes(lefts[row], reinterpret_cast<const uint8_t*>(run), depth);
            unit.convert_by(*conversion++);
            unit.store_bytes(run[0], true);
            unit.convert_by(*conversion++);
            unit.store_bytes(run[1], false);
        }
    }
}

template <bool Wide, class Unit>
__attribute__((noinline)) void multiply_in_steps(Unit& unit, const TileProduct& product) {
    const TileStep* step = product.steps;
    const Conversion* conversions = product.conversions;
    Tile* sum = product.sums;
    if constexpr (Wide) {
        unit.clear_integers(); // as each result's last store does, for its own accumulator
    }
#pragma GCC unroll 1
    for (uint32_t rows = product.rows; rows > 0; --rows) {
        if constexpr (!Wide) {
            unit.clear();
        }
        for (bool more = true; more; ++step) {
            more = step->is_last == 0;
            if constexpr (Wide) {
                unit.accumulate_wide(step->left, step->right, step->last_byte);
            } else {
                unit.accumulate(step->left, step->right, step->last_byte / matrix_tile_bytes + 1);
            }
        }
#pragma GCC unroll 6
        for (uint32_t i = 0; i < (Wide ? 2 * byte_planes : 1); ++i) {
            unit.convert_by(conversions[i]);
            Wide ? unit.store_bytes(*sum++, (i + 1) % byte_planes != 0) : unit.store(*sum++);
        }
    }
}

/// Halves that take one step, by evenly spaced right runs, as attention's do. Counted, this loop
/// has a third of the general one's packets.
template <class Unit>
__attribute__((noinline)) void multiply_shallow(Unit& unit, const TileProduct& product) {
    const TileProduct own = product;
    const uint32_t run_bytes = own.depth * matrix_tile_bytes;
    unit.convert_by(*own.conversions);
    Tile* sum = own.sums;
    for (size_t row = 0; row < own.rows; ++row) {
        const Tile* left = own.left[row];
        const Tile* right = own.right.first;
        const uint32_t needed = room_from(left) >= run_bytes ? run_bytes : UINT32_MAX;
        for (const Tile* end = sum + own.columns; sum != end;) {
#ifdef __clang__ // GCC refuses it before a loop with two conditions
#pragma GCC unroll 1
#endif
            for (; sum != end && room_from(right) >= needed; right += own.right.pitch) {
                unit.clear();
                unit.accumulate(left, right, own.depth);
                unit.store(*sum++);
            }
            if (sum != end) {
                unit.clear();
                accumulate_run<false>(unit, left, right, own.depth);
                unit.store(*sum++);
                right += own.right.pitch;
            }
        }
    }
}

template <bool Adds, class Unit>
__attribute__((noinline)) void multiply_paged_runs(Unit& unit, const TileProduct& product) {
    constexpr uint32_t length = TilePages::length;
    const TileProduct own = product;
    const TilePages pages = *own.pages;
    unit.convert_by(*own.conversions);
#pragma GCC unroll 1
    for (size_t row = 0; row < own.rows; ++row) {
        const Tile* left = own.left.first + row * own.left.pitch;
        const Tile* const* page = own.right.list + pages.first / length;
        Tile* sum = own.sums + row * pages.sums_pitch;
        for (uint32_t skipped = pages.first % length, rest = own.columns; rest > 0; skipped = 0) {
            const Tile* right = *page++ + skipped * own.right.pitch;
            const uint32_t some = smaller(rest, length - skipped);
            rest -= some;
#pragma GCC unroll 1
            for (uint32_t i = 0; i < some; ++i, right += own.right.pitch) {
                unit.clear();
                if constexpr (Adds) {
                    unit.accumulate_one(pages.addends[row], *pages.constants);
                }
                unit.accumulate(left, right, own.depth);
                unit.store(*sum++);
            }
        }
    }
}

/// Such sums are long, so the accumulator keeps them for the second plane.
template <class Unit>
__attribute__((noinline)) void multiply_paged_terms(Unit& unit, const TileProduct& product) {
    constexpr uint32_t length = TilePages::length;
    const TileProduct own = product;
    const TilePages pages = *own.pages;
    const uint32_t skipped = pages.first % length;
    const uint32_t leading = smaller(own.depth, length - skipped);
    const uint32_t whole = (own.depth - leading) / length;
    const uint32_t trailing = (own.depth - leading) % length;
    const auto sum_run = [&](const Tile* left, Tile* sum, const auto& run_in) HEXLOOM_LAMBDA {
        const Tile* const* page = own.right.list + pages.first / length;
        unit.clear();
        unit.accumulate(left, run_in(page++) + skipped, leading);
        left += leading;
#pragma GCC unroll 1
        for (uint32_t i = 0; i < whole; ++i, left += length) {
            unit.accumulate(left, run_in(page++), length);
        }
        if (trailing > 0) {
            unit.accumulate(left, run_in(page), trailing);
        }
        unit.convert_by(own.conversions[0]);
        if (own.format == TileFormat::ExactHalves) {
            unit.store_and_keep(*sum);
            unit.synchronise();
            unit.accumulate_one(*sum, *own.undo);
            unit.convert_by(own.conversions[1]);
            sum += own.plane_tiles();
        }
        unit.store(*sum);
    };
    Tile* sum = own.sums;
    Tile* last_sums = sum + size_t{own.rows} * (own.columns - 1);
#pragma GCC unroll 1
    for (size_t row = 0; row < own.rows; ++row) {
        const Tile* left = own.left.first + row * own.left.pitch;
#pragma GCC unroll 1
        for (size_t column = 0; column + 1 < own.columns; ++column) {
            const size_t offset = pages.offset + column * length;
            sum_run(left, sum++,
                    [&](const Tile* const* page) HEXLOOM_LAMBDA { return *page + offset; });
        }
        sum_run(left, last_sums + row,
                [&](const Tile* const*) HEXLOOM_LAMBDA { return pages.constants; });
    }
}

template <bool Split, class Unit> void multiply_halves_on(Unit& unit, const TileProduct& product) {
    const size_t plane_tiles = product.plane_tiles();
    const uint32_t depth = product.depth;
    const auto sum_runs = [&](const Tile* left, const Tile* right) HEXLOOM_LAMBDA {
        unit.clear();
        if constexpr (Split) {
            accumulate_run<false>(unit, left, right + product.right_low, depth);
            accumulate_run<false>(unit, left + product.left_low, right, depth);
        }
        accumulate_run<false>(unit, left, right, depth);
    };
    unit.convert_by(*product.conversions);
    each_result(product,
                [&](const Tile* left, const Tile* right, size_t, Tile* sum) HEXLOOM_LAMBDA {
                    sum_runs(left, right);
                    unit.store(*sum);
                });
    if (has_exact_sums(product.format)) {
        unit.synchronise();
        each_result(product,
                    [&](const Tile* left, const Tile* right, size_t, Tile* sum) HEXLOOM_LAMBDA {
                        sum_runs(left, right);
                        unit.accumulate(sum, product.undo, 1);
                        unit.store(sum[plane_tiles]);
                    });
    }
}

template <class Unit> HEXLOOM_INLINE void multiply_one(Unit& unit, const TileProduct& product) {
    if (product.pages != nullptr && product.pages->has_terms) {
        multiply_paged_terms(unit, product);
    } else if (product.pages != nullptr) {
        product.pages->addends != nullptr ? multiply_paged_runs<true>(unit, product)
                                          : multiply_paged_runs<false>(unit, product);
    } else if (product.in_place) {
        multiply_in_place(unit, product);
    } else if (product.format == TileFormat::Bytes) {
        multiply_integers<TileFormat::Bytes>(unit, product);
    } else if (product.format == TileFormat::SplitIntegers) {
        multiply_integers<TileFormat::SplitIntegers>(unit, product);
    } else if (product.format == TileFormat::Wide) {
        multiply_in_steps<true>(unit, product);
    } else if (product.steps != nullptr) {
        multiply_in_steps<false>(unit, product);
    } else if (product.format == TileFormat::SplitHalves) {
        multiply_halves_on<true>(unit, product);
    } else if (product.format == TileFormat::Halves && product.depth <= deepest_step &&
               product.right.list == nullptr) {
        multiply_shallow(unit, product);
    } else {
        multiply_halves_on<false>(unit, product);
    }
}

template <class Unit> void multiply_on(Unit& unit, const TileProduct& first) {
    for (const TileProduct* product = &first; product != nullptr; product = product->next) {
        unit.synchronise();
        multiply_one(unit, *product);
    }
    unit.synchronise();
}

} // namespace hexloom
