// HVX's float instructions, with the meaning that the two models in Qualcomm's QEMU give them
// (target/hexagon/mmvec/mmvec_qfloat.c): one for v68 to v75, and one from v79.
//
// A qf32 is [24 bits of a signed mantissa][8 bits of exponent]. It is not normalised: a result's
// unit in the last place is 2^-23 of a power that follows from the operands' exponents.

#include <array>

#include "isa/floats.h"

namespace hexloom::executor {
namespace {

constexpr uint32_t lanes = vector_bytes / 4;

struct Number {
    double value;
    int32_t exponent;
    /// Where the true value lies, by its sign, if `value` had to be rounded.
    double rest = 0;
};

struct Qfloat {
    uint32_t word;
    uint8_t extra;
};

Number negated(Number a) { return {-a.value, a.exponent}; }

/// The exponent is the larger operand's once that is normalised, less `guard`, but not below the
/// other's.
Number sum_of(Number a, Number b, int32_t guard) {
    const double sum = a.value + b.value;
    const double from_b = sum - a.value;
    const int32_t top = exponent_of(a.exponent > b.exponent ? a.value : b.value);
    return {sum, std::max(top - guard, std::min(a.exponent, b.exponent)),
            (a.value - (sum - from_b)) + (b.value - from_b)};
}

/// Up to v75. A mantissa has an implied last bit of one, so no result is exact, not even zero.
/// The highest exponent is a number's, in IEEE patterns too.
struct EarlyUnit {
    static constexpr int32_t beyond_single = Single::all_ones;
    static constexpr int32_t beyond_half = Half::all_ones;

    template <class Format> static Number from_ieee(uint32_t bits) {
        return {Format::finite_value(bits), Format::exponent(bits)};
    }

    static Number from_qfloat(Qfloat a) {
        const int32_t exponent = static_cast<int32_t>(a.word & 0xFF) - 127;
        return {(static_cast<int32_t>(a.word) >> 7 | 1) * power_of_two(exponent - 23), exponent};
    }

    static double for_conversion(Qfloat a) { return from_qfloat(a).value; }

    /// To the nearest odd number of units, or to twice one; a tie goes down. With `by_magnitude`
    /// it goes towards zero.
    [[gnu::always_inline]] static Qfloat rounded(Number exact, bool by_magnitude) {
        const double sign = by_magnitude ? -1 : 1;
        const double units = sign * exact.value * power_of_two(23 - exact.exponent);
        const bool carries = units >= 0x1p24 || units < -0x1p24;
        const bool halved = carries || exact.exponent == -128;
        const double halves = halved ? units : 2 * units;
        const double whole = std::floor(halves);
        const double rest = whole == halves ? sign * exact.rest : 1;
        const int32_t count = static_cast<int32_t>(whole) - (rest < 0 ? 1 : 0);
        const int32_t quarters = 2 * (count & 7) + (rest != 0 ? 1 : 0);
        const bool doubles = !halved && exact.exponent < 128 && quarters > 6 && quarters <= 10;
        const int32_t exponent = exact.exponent + (halved || doubles ? 1 : 0);
        const int32_t near = doubles ? count >> 3 : (count >> 3) * 2 + (quarters > 8 ? 1 : 0);
        const int32_t below_zero = units < 0 ? -1 : 0;
        const bool vanishes = exponent < -127 || (exact.value == 0 && exact.rest == 0);
        const uint32_t word = exponent > 128 ? (below_zero ^ 0x7FFFFF) << 8 | 0xFF
                              : vanishes     ? below_zero << 8
                                             : near << 8 | (exponent + 127);
        return {by_magnitude ? word ^ 0xFFFFFF00 : word, Extended::by_default};
    }

    [[gnu::always_inline]] static Qfloat add(Number a, Number b, bool both_ieee) {
        const bool negative = both_ieee && is_negative(a.value) && is_negative(b.value);
        return rounded(sum_of(a, b, 0), negative);
    }

    [[gnu::always_inline]] static Qfloat multiply(Number a, Number b, bool both_ieee) {
        const double product = a.value * b.value;
        return rounded({product, a.exponent + b.exponent}, both_ieee && is_negative(product));
    }
};

/// From v79. The extra bits are a last bit of the mantissa (L), an increment that rounding still
/// owes (R), a ninth bit of the exponent (E), and one that differs from R if the result was inexact
/// (Q). With them, a result is rounded as IEEE rounds. The patterns for infinity and NaN are this
/// model's own.
struct LateUnit {
    static constexpr int32_t beyond_single = Single::infinity;
    static constexpr int32_t beyond_half = Half::infinity;
    static constexpr int32_t highest = 256;
    static constexpr int32_t lowest = -255;
    static constexpr int32_t infinite = 0xFFFFFF;
    static constexpr int32_t not_a_number = 0xC00000;

    template <class Format> static Number from_ieee(uint32_t bits) {
        return {Format::value(bits), Format::exponent(bits)};
    }

    static Number from_qfloat(Qfloat a) {
        const int32_t field = static_cast<int32_t>(a.word & 0xFF) | (a.extra & 2) << 7;
        const int32_t exponent = ((field - 128) & 0x1FF) + lowest;
        const int32_t mantissa = (static_cast<int32_t>(a.word) >> 7 & ~1) | a.extra >> 3;
        const int32_t increment = a.extra >> 2 & 1;
        const int32_t size = mantissa < 0 ? ~mantissa : mantissa;
        const double finite = std::abs(mantissa + increment) * power_of_two(exponent - 23);
        const double magnitude = exponent < highest ? finite : size == infinite ? INFINITY : NAN;
        return {mantissa < 0 ? -magnitude : magnitude, exponent,
                static_cast<double>((a.extra & 1) - increment)};
    }

    /// A little towards the true value, so that a second rounding does not take it for a tie.
    static double for_conversion(Qfloat a) {
        const Number number = from_qfloat(a);
        return number.value * (1 + (is_negative(number.value) ? -1 : 1) * number.rest * 0x1p-40);
    }

    [[gnu::always_inline]] static Qfloat rounded(Number exact) {
        const double magnitude = std::fabs(exact.value);
        const bool finite = magnitude < INFINITY;
        const int32_t needed = std::max(exact.exponent, exponent_of(exact.value));
        const int32_t exponent = std::clamp(needed, lowest, highest);
        const double units = exponent < highest ? magnitude * power_of_two(23 - exponent) : 0;
        const double rest = is_negative(exact.value) ? -exact.rest : exact.rest;
        // The rest decides only at a whole number or a tie. Elsewhere a nudge could pass one.
        const double nudge = 2 * units == std::floor(2 * units) ? 0x1p-28 : 0;
        const double nudged = units + (rest > 0 ? nudge : rest < 0 ? -nudge : 0);
        const double whole = finite && nudged > 0 ? std::floor(nudged) : 0;
        const int32_t increment = std::rint(nudged) > whole ? 1 : 0;
        const int32_t inexact = nudged != whole ? 1 : 0;
        const int32_t size = exponent < highest        ? static_cast<int32_t>(whole)
                             : std::isnan(exact.value) ? not_a_number
                                                       : infinite;
        const int32_t flip = is_negative(exact.value) ? -1 : 0;
        const int32_t field = exponent + 383;
        const int32_t extra = (size & 1) << 3 | increment << 2 | (increment ^ inexact);
        return {static_cast<uint32_t>((size ^ flip) >> 1 << 8 | (field & 0xFF)),
                static_cast<uint8_t>(((extra ^ flip) & 0b1101) | (field >> 7 & 2))};
    }

    [[gnu::always_inline]] static Qfloat add(Number a, Number b, bool /*both_ieee*/) {
        return rounded(sum_of(a, b, is_negative(a.value) != is_negative(b.value) ? 1 : 0));
    }

    [[gnu::always_inline]] static Qfloat multiply(Number a, Number b, bool /*both_ieee*/) {
        return rounded({a.value * b.value, a.exponent + b.exponent});
    }
};

template <class Each> Extended each_qfloat(const Each& each) {
    Extended result;
    for (uint32_t i = 0; i < lanes; ++i) {
        const Qfloat lane = each(i);
        result.words[i] = lane.word;
        result.extra[i] = lane.extra;
    }
    return result;
}

Qfloat lane_of(const Extended& a, uint32_t i) { return {a.words[i], a.extra[i]}; }

enum class Operation : uint8_t { Add, Subtract, Multiply };

template <class Unit, Operation Kind, bool FirstIeee, bool SecondIeee> struct Arithmetic {
    template <bool IsIeee> static Number number(const Extended& a, uint32_t i) {
        return IsIeee ? Unit::template from_ieee<Single>(a.words[i])
                      : Unit::from_qfloat(lane_of(a, i));
    }

    Extended operator()(const Extended& a, const Extended& b) const {
        return each_qfloat([&](uint32_t i) __attribute__((always_inline)) {
            const Number x = number<FirstIeee>(a, i);
            const Number y = number<SecondIeee>(b, i);
            return Kind == Operation::Multiply
                       ? Unit::multiply(x, y, FirstIeee)
                       : Unit::add(x, Kind == Operation::Add ? y : negated(y), FirstIeee);
        });
    }
};

template <class Unit> Forms forms_of() {
    using enum Operation;
    using Words = const std::array<uint32_t, lanes>&;
    using Halves = const std::array<uint16_t, 2 * lanes>&;
    static constexpr auto single = [](uint32_t bits) {
        return Unit::template from_ieee<Single>(bits).value;
    };
    static constexpr auto half = [](uint32_t bits) { return Unit::template from_ieee<Half>(bits); };
    return {
        {"V.qf32=vadd(V.sf,V.sf)", Arithmetic<Unit, Add, true, true>{}},
        {"V.qf32=vadd(V.qf32,V.sf)", Arithmetic<Unit, Add, false, true>{}},
        {"V.qf32=vadd(V.qf32,V.qf32)", Arithmetic<Unit, Add, false, false>{}},
        {"V.qf32=vsub(V.sf,V.sf)", Arithmetic<Unit, Subtract, true, true>{}},
        {"V.qf32=vsub(V.qf32,V.qf32)", Arithmetic<Unit, Subtract, false, false>{}},
        {"V.qf32=vmpy(V.sf,V.sf)", Arithmetic<Unit, Multiply, true, true>{}},
        {"V.qf32=vmpy(V.qf32,V.qf32)", Arithmetic<Unit, Multiply, false, false>{}},
        {"W.qf32=vmpy(V.hf,V.hf)",
         [](Words a, Words b) {
             const auto side = [&](int shift) {
                 return each_qfloat([&](uint32_t i) __attribute__((always_inline)) {
                     return Unit::multiply(half(a[i] >> shift), half(b[i] >> shift), true);
                 });
             };
             return Pair<Extended>{side(0), side(16)};
         }},
        {"V.sf=V.qf32",
         [](const Extended& a) {
             return lanewise<uint32_t>([&](uint32_t i) {
                 return Single::rounded(Unit::for_conversion(lane_of(a, i)), Unit::beyond_single);
             });
         }},
        {"V.hf=W.qf32",
         [](const Pair<Extended>& a) {
             return lanewise<uint32_t>([&](uint32_t i) {
                 const auto narrow = [&](const Extended& side) {
                     return Half::rounded(Unit::for_conversion(lane_of(side, i)),
                                          Unit::beyond_half);
                 };
                 return narrow(a.low) | narrow(a.high) << 16;
             });
         }},
        {"V.sf=V.w", [](I32 a) { return __builtin_convertvector(a, Lanes<float>); }},
        {"V.hf=V.h",
         [](Halves a) {
             return lanewise<uint16_t>([&](uint32_t i) {
                 return Half::rounded(static_cast<int16_t>(a[i]), Unit::beyond_half);
             });
         }},
        {"V.h=V.hf",
         [](Halves a) {
             return lanewise<int16_t>([&](uint32_t i) {
                 return saturated<int16_t>(static_cast<int32_t>(Half::finite_value(a[i])));
             });
         }},
        {"Q=vcmp.gt(V.sf,V.sf)",
         [](Words a, Words b) {
             return lanewise<int32_t>([&](uint32_t i) { return -(single(a[i]) > single(b[i])); });
         }},
        {"V.hf=vmax(V.hf,V.hf)",
         [](Halves a, Halves b) {
             return lanewise<uint16_t>([&](uint32_t i) {
                 const double x = half(a[i]).value;
                 const double y = half(b[i]).value;
                 return y > x || std::isnan(y) || (x == y && is_negative(x)) ? b[i] : a[i];
             });
         }},
    };
}

} // namespace

Forms qfloat_forms(uint32_t version) {
    return version >= 79 ? forms_of<LateUnit>() : forms_of<EarlyUnit>();
}

} // namespace hexloom::executor
