// The scalar unit's float instructions, which follow IEEE and round to nearest.

#include <cmath>
#include <limits>

#include "isa/form.h"

namespace hexloom::executor {
namespace {

/// The unit has one NaN.
uint32_t result(float value) { return std::isnan(value) ? UINT32_MAX : as<uint32_t>(value); }

/// Minus zero is below zero.
bool is_below(float a, float b) { return a < b || (a == b && std::signbit(a)); }

int biased_exponent(float value) { return static_cast<int>(as<uint32_t>(value) >> 23 & 0xFF); }

/// The start of a division by Newton steps: operands that are scaled away from the ends of the
/// range, and the power of two that the last step must undo.
struct Division {
    float numerator;
    float denominator;
    float reciprocal = 1; ///< to eight bits
    int8_t scale = 0;

    Division(float n, float d) : numerator(n / d), denominator(1) {
        if (n == 0 || d == 0 || !std::isfinite(n) || !std::isfinite(d)) {
            denominator = reciprocal = std::isnan(numerator) ? numerator : 1;
            return;
        }
        const int quotient = biased_exponent(n) - biased_exponent(d) + 127;
        const auto [up, down] = quotient <= 23             ? std::pair(64, -64)
                                : quotient > 230           ? std::pair(-32, 32)
                                : biased_exponent(n) <= 25 ? std::pair(64, 64)
                                : biased_exponent(d) <= 1  ? std::pair(32, 32)
                                : biased_exponent(d) > 252 ? std::pair(-32, -32)
                                                           : std::pair(0, 0);
        numerator = std::ldexp(n, up);
        denominator = std::ldexp(d, down);
        scale = static_cast<int8_t>(down - up);
        const auto bits = as<uint32_t>(denominator);
        const double middle = 1 + ((bits >> 16 & 0x7F) + 0.5) / 128;
        const auto fraction = static_cast<uint32_t>(std::lround(512 / middle) - 256);
        reciprocal = as<float>((bits & 0x80000000U) | (253U - biased_exponent(denominator)) << 23 |
                               fraction << 15 | 1);
    }
};

/// A step of a division, which never overflows, and takes infinity less infinity for zero.
uint32_t library_step(float sum, float a, float b) {
    const float exact = std::fma(a, b, sum);
    if (std::isinf(sum) && std::isinf(a * b) && (std::isinf(a) || std::isinf(b)) &&
        std::isnan(exact)) {
        return 0;
    }
    if (sum == 0 && (a == 0 || b == 0) && exact == 0) {
        return result(sum);
    }
    const bool overflows =
        std::isinf(exact) && !std::isinf(sum) && !std::isinf(a) && !std::isinf(b);
    return result(exact) - (overflows ? 1 : 0);
}

template <class T> T truncated(float value) {
    return std::isnan(value) ? static_cast<T>(-1) : saturated<T, double>(value);
}

/// If bits are lost, the last one is set, so that a later rounding meets no false tie.
long double sum_rounded_to_odd(long double a, long double b) {
    const long double sum = a + b;
    const long double lost = std::abs(a) > std::abs(b) ? b - (sum - a) : a - (sum - b);
    if (!std::isfinite(sum) || lost == 0) {
        return sum;
    }
    const int last_bit = std::ilogb(sum) + 1 - std::numeric_limits<long double>::digits;
    const bool is_odd = std::fmod(std::scalbn(sum, -last_bit), 2) != 0;
    return is_odd ? sum : std::nextafter(sum, lost * INFINITY);
}

} // namespace

Forms scalar_float_forms() {
    return {
        {"R=sfadd(R,R)", [](float a, float b) { return result(a + b); }},
        {"R=sfsub(R,R)", [](float a, float b) { return result(a - b); }},
        {"R=sfmpy(R,R)", [](float a, float b) { return result(a * b); }},
        {"R+=sfmpy(R,R)", [](float sum, float a, float b) { return result(std::fma(a, b, sum)); }},
        {"R-=sfmpy(R,R)", [](float sum, float a, float b) { return result(std::fma(-a, b, sum)); }},
        {"R=sfmax(R,R)",
         [](float a, float b) { return result(std::isnan(a) || is_below(a, b) ? b : a); }},
        {"R=sfmin(R,R)",
         [](float a, float b) { return result(std::isnan(a) || is_below(b, a) ? b : a); }},
        {"P=sfcmp.eq(R,R)", [](float a, float b) { return a == b; }},
        {"P=sfcmp.ge(R,R)", [](float a, float b) { return a >= b; }},
        {"P=sfcmp.gt(R,R)", [](float a, float b) { return a > b; }},
        {"P=sfcmp.uo(R,R)", [](float a, float b) { return std::isunordered(a, b); }},
        {"R=convert_w2sf(R)", [](int32_t a) { return static_cast<float>(a); }},
        {"R=convert_uw2sf(R)", [](uint32_t a) { return static_cast<float>(a); }},
        {"R=convert_d2sf(D)", [](int64_t a) { return static_cast<float>(a); }},
        {"R=convert_ud2sf(D)", [](uint64_t a) { return static_cast<float>(a); }},
        {"R=convert_sf2w(R):chop", [](float a) { return truncated<int32_t>(a); }},
        {"R=convert_sf2uw(R):chop", [](float a) { return truncated<uint32_t>(a); }},

        {"R=sffixupn(R,R)", [](float n, float d) { return result(Division(n, d).numerator); }},
        {"R=sffixupd(R,R)", [](float n, float d) { return result(Division(n, d).denominator); }},
        {"R=sfrecipa(R,R)", [](float n, float d) { return result(Division(n, d).reciprocal); }},
        {"P=sfrecipa(R,R)", [](float n, float d) { return Division(n, d).scale & 0xFF; }},
        {"R+=sfmpy(R,R):lib", [](float sum, float a, float b) { return library_step(sum, a, b); }},
        {"R-=sfmpy(R,R):lib", [](float sum, float a, float b) { return library_step(sum, -a, b); }},
        {"R+=sfmpy(R,R,P):scale",
         [](float sum, float a, float b, uint32_t scale) {
             const long double exact = sum_rounded_to_odd(static_cast<long double>(a) * b, sum);
             return result(sum == 0 && exact == 0
                               ? sum
                               : static_cast<float>(std::ldexp(exact, static_cast<int8_t>(scale))));
         }},
    };
}

} // namespace hexloom::executor
