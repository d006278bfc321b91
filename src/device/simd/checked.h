#pragma once

// Plain C++ at the NPU's vector width, with a model of its float arithmetic: qfloat as versions 68
// to 75 have it, after the model that Qualcomm publishes in its QEMU. (Later ones round as IEEE.)
//
// A qfloat's last bit is an implied one, and a result is not normalised: its unit comes from the
// operands' exponents. So even an exact result may be off by a unit (1 * 1 is 1 + 2^-23), and a
// difference is only as precise as its larger operand. Zero alone is exact. There is no infinity:
// one that enters or leaves arithmetic gives a large number or NaN, and in this model always NaN.
// Only the executor shows whether a kernel keeps one on a chip.

#include "device/simd/ieee.h"
// after Floats
#include "device/simd/newton.h"

namespace hexloom::HEXLOOM_ISA {

class Qfloat : public Ieee {
public:
    static constexpr bool qfloat = true;

    // Counted in units, a result is never a multiple of four; if it has outgrown the operands'
    // binade it is counted in the next one's, and is odd.
    __attribute__((noinline)) static Floats add(Floats a, Floats b) {
        const Floats sum = a + b;
        const Floats from_b = sum - a;
        const Floats lost = (a - (sum - from_b)) + (b - from_b);
        const Floats top = max(binade(a), binade(b));
        const Floats size = masked(sum, 0x7FFFFFFFU);
        const Floats counted = size < top ? size + top : size;
        const Floats unit = binade(counted) * 0x1p-23F;
        const U32 toward = bits_as<U32>(lost != 0 ? lost : sum) & 0x80000000U;
        const U32 step = avoided(counted, top) & (bits_as<U32>(unit) | toward);
        return finite(sum != 0 ? sum + bits_as<Floats>(step) : sum);
    }
    __attribute__((noinline)) static Floats mul(Floats a, Floats b) {
        const Floats product = a * b;
        const U32 step = avoided(product, binade(a) * binade(b)) & 1U;
        return finite(product != 0 ? bits_as<Floats>(bits_as<U32>(product) | step) : product);
    }
    static Floats sub(Floats a, Floats b) { return add(a, -b); }
    static Floats fma(Floats a, Floats b, Floats c) { return add(mul(a, b), c); }

private:
    static Floats masked(Floats a, uint32_t mask) {
        return bits_as<Floats>(bits_as<U32>(a) & mask);
    }
    static Floats binade(Floats a) { return masked(a, 0x7F800000U); }
    static Floats finite(Floats a) { return a + a * 0.0F; }
    static U32 avoided(Floats result, Floats operands) {
        const U32 last_bits = binade(result) > operands ? U32{} + 1 : U32{} + 3;
        return bits_as<U32>((bits_as<U32>(result) & last_bits) == 0);
    }
};

using Isa = Newton<Qfloat>;

} // namespace hexloom::HEXLOOM_ISA
