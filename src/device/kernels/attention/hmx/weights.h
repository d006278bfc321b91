#pragma once

// A prompt's softmax in 16 bits: from scores to weights, in the tiles where they lie.

#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// Up to here, a half is within a half of the score that it was rounded from.
inline constexpr int16_t score_limit = 1024;
/// The unit multiplies a score's distance from the highest by 2 to this power.
inline constexpr int distance_exponent = 10;
/// A score that equals the highest gets a weight of minus 2 to this power.
inline constexpr float top_weight_exponent = 11.5F;

/// Turns such distances into weights. False if one is over 4 above the highest; the tiles then hold
/// nothing of use. It reads, and ignores, a part of the tile after them.
[[nodiscard]] bool weigh_distances(Tile* tiles, uint32_t count);

/// The same in three quarters of the time, but only within 0.3%, which is less than quantising a
/// key to eight bits does. It takes `highest` off itself, whose word i is for a tile's vector i.
[[nodiscard]] bool weigh_roughly(Tile* tiles, uint32_t count, I16 highest);
/// The range of that. Beyond it, a score that counts might not fit 16 bits.
inline constexpr int16_t least_rough_highest = -5;
inline constexpr int16_t most_rough_highest = 26;

} // namespace hexloom::HEXLOOM_ISA
