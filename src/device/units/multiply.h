#pragma once

// The loops that turn a TileProduct into a unit's instructions. hmx.h has the real unit, and
// model.h one in plain C++.

#include "device/units/tiles.h"

namespace hexloom {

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
