#pragma once

// The layout of a private value that the wide GEMM hands on. It is how the matrix unit gives its
// results, and it crosses memory in half the bytes of F32, with F32's range:
//
//   value[token][column] = half * columns[panel of the token][column] * tokens[token]
//
// The operand keeps the shape and the strides of F32 rows, since DMA cannot take twice those on
// v73. The first half of its rows hold two tokens each:
//
//   [token 0, column 0][token 1, column 0][token 0, column 1][token 1, column 1] ...
//
// Factors are F32, and never negative. That of a column is NaN if its values are not finite. A
// panel whose tokens differ too much for this stays in floats, and says so in its first token's
// factor. Its odd tokens then take rows of the second half.

#include "batch/format.h"

namespace hexloom {

inline constexpr uint32_t halves_panel_tokens = 64;
inline constexpr float panel_in_floats = -1;

/// The row of a token in floats, among so many. An even token's is also that of its pair.
constexpr uint32_t row_among_halves(uint32_t token, uint32_t tokens) {
    return token / 2 + token % 2 * ceil_div(tokens, 2U);
}

/// The operands that hold the factors of another. False if that is in plain rows.
struct HalvesFactors {
    Operand columns = no_operand; ///< [the same columns, panels]
    Operand tokens = no_operand;  ///< [whole panels]

    constexpr explicit operator bool() const { return columns != no_operand; }
};

} // namespace hexloom
