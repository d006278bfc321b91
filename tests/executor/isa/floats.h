#pragma once

// IEEE bit patterns as doubles and back, without branches, so that loops over lanes vectorise.

#include <cmath>

#include "isa/form.h"

namespace hexloom::executor {

inline double power_of_two(int32_t exponent) {
    return as<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

/// Of the highest bit, and very low for zero.
inline int32_t exponent_of(double value) {
    return static_cast<int32_t>(as<uint64_t>(value) >> 52 & 0x7FF) - 1023;
}

inline bool is_negative(double value) { return as<int64_t>(value) < 0; }

template <int FractionBits, int ExponentBits> struct Ieee {
    static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
    static constexpr int32_t sign_at = FractionBits + ExponentBits;
    static constexpr int32_t all_ones = (1U << sign_at) - 1;
    static constexpr int32_t infinity = all_ones >> FractionBits << FractionBits;

    static int32_t exponent(uint32_t bits) {
        return std::max<int32_t>((bits & all_ones) >> FractionBits, 1) - bias;
    }

    /// Takes the highest exponent for one like any other.
    static double finite_value(uint32_t bits) {
        const int32_t magnitude = bits & all_ones;
        const int32_t digits = magnitude - ((exponent(bits) + bias - 1) << FractionBits);
        const double size = digits * power_of_two(exponent(bits) - FractionBits);
        return (bits >> sign_at & 1) != 0 ? -size : size;
    }

    static double value(uint32_t bits) {
        const int32_t magnitude = bits & all_ones;
        const double finite = finite_value(bits);
        return magnitude < infinity ? finite
                                    : std::copysign(magnitude > infinity ? NAN : INFINITY, finite);
    }

    /// To the nearest, ties to even. `largest` is the pattern for all that is beyond it.
    static uint32_t rounded(double value, int32_t largest) {
        const int32_t top = std::clamp(exponent_of(value), 1 - bias, bias + 1);
        const double scaled = std::fabs(value) * power_of_two(FractionBits - top);
        const double limit = 2 << FractionBits;
        const auto digits = static_cast<int32_t>(std::rint(scaled < limit ? scaled : limit));
        const uint32_t magnitude = (static_cast<uint32_t>(top + bias - 1) << FractionBits) + digits;
        return (std::isnan(value) ? all_ones : std::min<uint32_t>(magnitude, largest)) |
               (is_negative(value) ? 1U << sign_at : 0);
    }
};

using Single = Ieee<23, 8>;
using Half = Ieee<10, 5>;

} // namespace hexloom::executor
