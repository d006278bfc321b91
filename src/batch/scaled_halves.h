#pragma once

// The layout of a private value that the wide GEMM hands on. It is how the matrix unit gives its
// results, and it crosses memory in half the bytes of F32, with F32's range:
//
//   value[token][column] = half * columns[panel of the token][column] * tokens[token]
//
// The operand keeps the shape and the strides of F32 rows. Each even row holds two tokens, and the
// odd rows are not used:
//
//   [token 0, column 0][token 1, column 0][token 0, column 1][token 1, column 1] ...
//
// Factors are F32, and never negative. That of a column is NaN if its values are not finite. A
// panel whose tokens differ too much for this stays in F32 rows, and says so in its first token's
// factor.

#include "batch/format.h"

namespace hexloom {

inline constexpr uint32_t halves_panel_tokens = 64;
inline constexpr float panel_in_floats = -1;

/// The operands that hold the factors of another. False if that is in plain rows.
struct HalvesFactors {
    Operand columns = no_operand; ///< [the same columns, panels]
    Operand tokens = no_operand;  ///< [whole panels]

    constexpr explicit operator bool() const { return columns != no_operand; }
};

} // namespace hexloom
