#pragma once

// The tile operations in plain C++: exact products, summed in F32 or in 32-bit integers. Where the
// unit would fault, the model notes it, and stores nothing but ones from then on: NaN, as halves.

#include "device/units/multiply.h"
#include "device/units/tiles.h"

namespace hexloom::model {

inline float from_half(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFU;
    const uint32_t word = (half & 0x8000U) << 16 | magnitude << 13;
    return __builtin_bit_cast(float, magnitude >= 0x7C00U ? word | 0x7F800000U : word) * 0x1p112F;
}

/// To the nearest, ties to even. What is out of range becomes infinite.
inline uint16_t to_half(float value) {
    const auto word = __builtin_bit_cast(uint32_t, value);
    const float size = __builtin_fabsf(value);
    const uint32_t magnitude = word & 0x7FFFFFFFU;
    const uint32_t half = size < 0x1p-14F
                              ? __builtin_bit_cast(uint32_t, size + 0.5F) - 0x3F000000U
                              : (magnitude - (112U << 23) + 0xFFFU + (word >> 13 & 1U)) >> 13;
    const uint32_t beyond = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    return static_cast<uint16_t>((size < 65520 ? half : beyond) | (word >> 16 & 0x8000U));
}

/// The scratchpad, as a list of parts of one size that ends in null. With no list, all memory
/// counts.
struct Scratchpad {
    const uint8_t* const* parts = nullptr;
    size_t part_bytes = 0;

    [[nodiscard]] bool holds(uintptr_t first, size_t bytes) const {
        bool found = parts == nullptr;
        for (size_t i = 0; !found && parts[i] != nullptr; ++i) {
            const uintptr_t offset = first - reinterpret_cast<uintptr_t>(parts[i]);
            found = offset < part_bytes && bytes <= part_bytes - offset;
        }
        return found;
    }
};

class Unit {
public:
    static constexpr uint32_t deepest_byte_step = deepest_step;

    explicit Unit(Scratchpad scratchpad = {}) : scratchpad_(scratchpad) {}

    [[nodiscard]] bool faulted() const { return faulted_; }

    void convert_by(const Conversion& conversion) {
        check(&conversion, sizeof conversion, sizeof conversion);
        conversion_ = conversion;
    }

    void clear() { __builtin_memset(sums_, 0, sizeof sums_); }

    void accumulate(const Tile* left, const Tile* right, uint32_t depth) {
        check_step(left, right, depth, sizeof(Tile));
        for (uint32_t tile = 0; tile < depth; ++tile) {
            Floats factors;
            Floats across;
            widen(left[tile], factors);
            widen(right[tile], across);
            for (uint32_t row = 0; row < matrix_side; ++row) {
                for (uint32_t k = 0; k < matrix_side; ++k) {
                    for (uint32_t column = 0; column < matrix_side; ++column) {
                        sums_[row][column] += factors[row][k] * across[k][column];
                    }
                }
            }
        }
    }

    void accumulate_one(const Tile& left, const Tile& right) { accumulate(&left, &right, 1); }

    void store(Tile& to) {
        store_and_keep(to);
        clear();
    }

    void store_and_keep(Tile& to) {
        for (uint32_t column = 0; column < matrix_side; ++column) {
            const auto control = static_cast<uint16_t>(conversion_.control[column]);
            const float factor = control != 0 ? from_half(control) : 1; // for a unit that has none
            for (uint32_t row = 0; row < matrix_side; ++row) {
                to.at(row, column) = to_half(sums_[row][column] * factor);
            }
        }
        finish(to);
    }

    void clear_integers() { __builtin_memset(integers_, 0, sizeof integers_); }

    void accumulate_bytes(const Tile* left, const uint8_t* right, uint32_t depth) {
        check_step(left, right, depth, sizeof(Tile) / 2);
        for (size_t tile = 0; tile < depth; ++tile) {
            add_product(left[tile], right + tile * sizeof(Tile) / 2, integers_[side_]);
        }
    }

    void accumulate_wide(const Tile* left, const Tile* right, uint32_t last_byte) {
        const uint32_t depth = (last_byte + 1) / matrix_tile_bytes;
        check_step(left, right, depth, sizeof(Tile));
        for (size_t half = 0; half < size_t{2} * depth; ++half) {
            add_product(left[half / 2],
                        reinterpret_cast<const uint8_t*>(right) + half * sizeof(Tile) / 2,
                        integers_[(side_ + half) % 2]);
        }
    }

    void store_bytes(Tile& to, bool keep_sums) {
        for (uint32_t row = 0; row < 2 * matrix_side; ++row) {
            for (uint32_t column = 0; column < matrix_side; ++column) {
                const uint32_t sum = static_cast<uint32_t>(integers_[side_][row][column]) +
                                     static_cast<uint32_t>(conversion_.bias[column]);
                reinterpret_cast<uint8_t*>(&to)[byte_at(row, column)] =
                    static_cast<uint8_t>(sum << (conversion_.control[column] >> 10 & 31U) >> 24);
            }
        }
        if (!keep_sums) {
            __builtin_memset(integers_[side_], 0, sizeof(Integers));
            side_ ^= 1;
        }
        finish(to);
    }

    static void synchronise() {}

private:
    using Floats = float[matrix_side][matrix_side];
    using Integers = int32_t[2 * matrix_side][matrix_side];

    /// One tile's sums are exact in floats, which a host multiplies faster.
    static void add_product(const Tile& left, const uint8_t* right, Integers& to) {
        const auto* factors = reinterpret_cast<const uint8_t*>(&left);
        Floats across;
        for (uint32_t k = 0; k < matrix_side; ++k) {
            for (uint32_t column = 0; column < matrix_side; ++column) {
                across[k][column] = static_cast<float>((right[byte_at(k, column)] ^ 128) - 128);
            }
        }
        for (uint32_t row = 0; row < 2 * matrix_side; ++row) {
            float sums[matrix_side] = {};
            for (uint32_t k = 0; k < matrix_side; ++k) {
                const float factor = factors[byte_at(row, k)];
                for (uint32_t column = 0; column < matrix_side; ++column) {
                    sums[column] += factor * across[k][column];
                }
            }
            for (uint32_t column = 0; column < matrix_side; ++column) {
                to[row][column] += static_cast<int32_t>(sums[column]);
            }
        }
    }

    static void widen(const Tile& tile, Floats& to) {
        for (size_t pair = 0; pair < matrix_side / 2; ++pair) {
            for (size_t column = 0; column < matrix_side; ++column) {
                to[2 * pair][column] = from_half(tile.halves[pair][column][0]);
                to[2 * pair + 1][column] = from_half(tile.halves[pair][column][1]);
            }
        }
    }

    void check(const void* operand, size_t bytes, size_t alignment) {
        const auto first = reinterpret_cast<uintptr_t>(operand);
        faulted_ = faulted_ || first % alignment != 0 ||
                   first % operand_boundary + bytes > operand_boundary ||
                   !scratchpad_.holds(first, bytes);
    }

    void check_step(const Tile* left, const void* right, size_t depth, size_t right_bytes) {
        faulted_ = faulted_ || depth == 0 || depth > deepest_step;
        check(left, depth * sizeof(Tile), sizeof(Tile));
        check(right, depth * right_bytes, right_bytes);
    }

    void finish(Tile& stored) {
        check(&stored, sizeof stored, sizeof stored);
        if (faulted_) {
            __builtin_memset(&stored, 0xFF, sizeof stored);
        }
    }

    Conversion conversion_;
    Floats sums_;
    Integers integers_[2];
    uint32_t side_ = 0;
    Scratchpad scratchpad_;
    bool faulted_ = false;
};

/// False if the unit would have faulted.
inline bool multiply(const TileProduct& product, Scratchpad scratchpad = {}) {
    Unit unit(scratchpad);
    multiply_on(unit, product);
    return !unit.faulted();
}

} // namespace hexloom::model
