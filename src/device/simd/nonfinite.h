#pragma once

// Arithmetic on values straight from a graph. They may be infinite, as a mask is; and if they have
// few digits, as halves do, a result that lies exactly between two halves must stay there. Qfloat
// sees to neither. With IEEE floats these are the plain operations.

#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr float not_a_number = __builtin_nanf("");

HEXLOOM_INLINE I32 is_nonfinite(F32 a) { return bits(abs(a)) >= 0x7F800000U; }

/// Up to v75, qfloat takes infinity and NaN for large numbers, and a small factor makes them
/// ordinary. So a kernel that sums looks for them among its inputs, and writes NaN itself.
inline bool has_nonfinite(const float* values, uint32_t count) {
    I32 found{};
    for_vectors(count, [&](uint32_t at, uint32_t some)
                           HEXLOOM_LAMBDA { found |= is_nonfinite(load(values + at, some)); });
    return any_lane(found);
}

/// For a `result` that was worked out from `source`.
HEXLOOM_INLINE F32 keep_nonfinite(F32 source, F32 result) {
    return Isa::qfloat ? select(is_nonfinite(source), not_a_number, result) : result;
}

/// `sign` is that of an infinite result; `undefined` says where an infinite operand gives NaN.
HEXLOOM_INLINE F32 restore_nonfinite(F32 result, F32 a, F32 b, U32 sign, I32 undefined) {
    constexpr uint32_t infinite = 0x7F800000U;
    const U32 top = bits(abs(a)) > bits(abs(b)) ? bits(abs(a)) : bits(abs(b));
    const I32 few_digits = ((bits(a) | bits(b)) & 0x1FFFU) == 0;
    const F32 finite = select(few_digits, from_bits((bits(result) + 4U) & ~7U), result);
    const F32 endless = select((top > infinite) | ((top == infinite) & undefined), not_a_number,
                               from_bits((sign & 0x80000000U) | infinite));
    return select((top >= infinite) | (bits(abs(result)) >= infinite), endless, finite);
}

HEXLOOM_INLINE F32 add_any(F32 a, F32 b) {
    if constexpr (Isa::qfloat) {
        const U32 larger = bits(abs(a)) > bits(abs(b)) ? bits(a) : bits(b);
        return restore_nonfinite(a + b, a, b, larger, bits(a) == bits(-b));
    }
    return a + b;
}

HEXLOOM_INLINE F32 multiply_any(F32 a, F32 b) {
    if constexpr (Isa::qfloat) {
        return restore_nonfinite(a * b, a, b, bits(a) ^ bits(b),
                                 (bits(abs(a)) == 0) | (bits(abs(b)) == 0));
    }
    return a * b;
}

/// For a quotient or a root of `a` and `b`. If it is exact, as 6 / 3 is, it stays so, and a `floor`
/// that follows is right.
HEXLOOM_INLINE F32 restore_exact(F32 result, F32 a, F32 b) {
    if constexpr (!Isa::exact_division) {
        const U32 raised = bits(result) + 4U;
        const I32 few_digits = (((bits(a) | bits(b)) & 0x1FFFU) | (raised & 0x1FF8U)) == 0;
        return select(few_digits, from_bits(raised & ~7U), result);
    }
    return result;
}

HEXLOOM_INLINE F32 fma_any(F32 a, F32 b, F32 c) {
    return Isa::qfloat ? add_any(multiply_any(a, b), c) : fma(a, b, c);
}

} // namespace hexloom::HEXLOOM_ISA
