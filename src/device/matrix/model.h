#pragma once

// The tile operations in plain C++: exact products of halves, summed in F32.

#include "device/matrix/tiles.h"

namespace hexloom::model {

inline float from_half(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFU;
    const uint32_t word = (half & 0x8000U) << 16 | magnitude << 13;
    return __builtin_bit_cast(float, magnitude >= 0x7C00U ? word | 0x7F800000U : word) * 0x1p112F;
}

/// To the nearest, ties to even. What is out of range becomes NaN.
inline uint16_t to_half(float value) {
    const auto word = __builtin_bit_cast(uint32_t, value);
    const float size = __builtin_fabsf(value);
    const uint32_t magnitude = word & 0x7FFFFFFFU;
    const uint32_t half = size < 0x1p-14F
                              ? __builtin_bit_cast(uint32_t, size + 0.5F) - 0x3F000000U
                              : (magnitude - (112U << 23) + 0xFFFU + (word >> 13 & 1U)) >> 13;
    return static_cast<uint16_t>(size < 65520 ? half | (word >> 16 & 0x8000U) : 0x7E00U);
}

class Unit {
public:
    void clear() { __builtin_memset(sums_, 0, sizeof sums_); }

    void accumulate(const HalfTile* left, const HalfTile* right, uint32_t depth) {
        for (uint32_t k = 0; k < depth * matrix_side; ++k) {
            float across[matrix_side];
            for (uint32_t column = 0; column < matrix_side; ++column) {
                across[column] = from_half(right[k / matrix_side].at(k % matrix_side, column));
            }
            for (uint32_t row = 0; row < matrix_side; ++row) {
                const float factor = from_half(left[k / matrix_side].at(row, k % matrix_side));
                for (uint32_t column = 0; column < matrix_side; ++column) {
                    sums_[row][column] += factor * across[column];
                }
            }
        }
    }

    void store(HalfTile& to) const {
        for (uint32_t row = 0; row < matrix_side; ++row) {
            for (uint32_t column = 0; column < matrix_side; ++column) {
                to.at(row, column) = to_half(sums_[row][column]);
            }
        }
    }

    static void synchronise() {}

private:
    float sums_[matrix_side][matrix_side];
};

inline void multiply(const TileProduct& product) {
    Unit unit;
    multiply_on(unit, product);
}

} // namespace hexloom::model
