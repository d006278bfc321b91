#pragma once

// Plain C++ at the NPU's vector width, with a model of its float arithmetic.

#include "device/simd/portable.h"

namespace hexloom::HEXLOOM_ISA {

struct Isa : Portable {
    /// A qfloat has an implied last bit of one where IEEE has a rounded one, and no infinity or
    /// NaN. The model gives every inexact-looking result that bit, and saturates the rest, so a
    /// kernel that leans on exact rounding or on arithmetic with infinities fails here.
    static Floats qfloat(Floats a) {
        const U32 sign = bits_as<U32>(a) & 0x80000000U;
        const U32 magnitude = bits_as<U32>(a) & 0x7FFFFFFFU;
        const U32 jammed = (magnitude & 0xFFU) != 0 ? magnitude | 1U : magnitude;
        return bits_as<Floats>(sign | (magnitude >= 0x7F800000U ? U32{} + 0x7F7FFFFFU : jammed));
    }

    static Floats add(Floats a, Floats b) { return qfloat(a + b); }
    static Floats sub(Floats a, Floats b) { return qfloat(a - b); }
    static Floats mul(Floats a, Floats b) { return qfloat(a * b); }
    static Floats fma(Floats a, Floats b, Floats c) { return add(mul(a, b), c); }
};

} // namespace hexloom::HEXLOOM_ISA
