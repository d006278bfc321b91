#pragma once

// Hexagon's vector unit. HvxFloats is all that differs between silicon and the emulator, which has
// no vector floats.

#include "device/simd/hvx_exact.h"
// after Floats
#include "device/simd/newton.h"

namespace hexloom::HEXLOOM_ISA {

#ifdef HEXLOOM_SILICON

/// Arithmetic gives qfloats, which checked.h describes. They go back to IEEE form before anything
/// else sees them: later chips keep bits of a qfloat that a store or a move would drop.
struct HvxFloats : HvxExact {
    static constexpr bool qfloat = true;

    HEXLOOM_INLINE static Floats add(Floats a, Floats b) {
        return ieee(Q6_Vqf32_vadd_VsfVsf(raw(a), raw(b)));
    }
    HEXLOOM_INLINE static Floats sub(Floats a, Floats b) {
        return ieee(Q6_Vqf32_vsub_VsfVsf(raw(a), raw(b)));
    }
    HEXLOOM_INLINE static Floats mul(Floats a, Floats b) {
        return ieee(Q6_Vqf32_vmpy_VsfVsf(raw(a), raw(b)));
    }
    HEXLOOM_INLINE static Floats fma(Floats a, Floats b, Floats c) {
        return ieee(Q6_Vqf32_vadd_Vqf32Vsf(Q6_Vqf32_vmpy_VsfVsf(raw(a), raw(b)), raw(c)));
    }
    HEXLOOM_INLINE static I32 less(Floats a, Floats b) {
        return bits_as<I32>(Q6_V_vand_QR(Q6_Q_vcmp_gt_VsfVsf(raw(b), raw(a)), -1));
    }
    HEXLOOM_INLINE static Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
        return bits_as<Floats>(
            Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VsfVsf(raw(b), raw(a)), raw(yes), raw(no)));
    }
#if __HVX_ARCH__ >= 73
    HEXLOOM_INLINE static Floats to_float(I32 a) {
        return bits_as<Floats>(__builtin_HEXAGON_V6_vconv_sf_w_128B(raw(a)));
    }
#endif
    HEXLOOM_INLINE static Floats ieee(HVX_Vector qfloats) {
        return bits_as<Floats>(Q6_Vsf_equals_Vqf32(qfloats));
    }
};

#else

/// The scalar unit does each lane.
struct HvxFloats : HvxExact {
    HEXLOOM_INLINE static Floats add(Floats a, Floats b) {
        return by_lane([](float x, float y) HEXLOOM_LAMBDA { return x + y; }, a, b);
    }
    HEXLOOM_INLINE static Floats sub(Floats a, Floats b) { return add(a, {b.words ^ 0x80000000U}); }
    HEXLOOM_INLINE static Floats mul(Floats a, Floats b) {
        return by_lane([](float x, float y) HEXLOOM_LAMBDA { return x * y; }, a, b);
    }
    HEXLOOM_INLINE static Floats fma(Floats a, Floats b, Floats c) {
        return by_lane([](float x, float y, float z)
                           HEXLOOM_LAMBDA { return __builtin_HEXAGON_F2_sffma(z, x, y); },
                       a, b, c);
    }
    HEXLOOM_INLINE static Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
        return {less(a, b) != 0 ? yes.words : no.words};
    }

private:
    /// qemu takes twice as long to store a vector as to do all of this. So lanes are extracted,
    /// and there is no call, around which vectors would be stored.
    template <class Operation, class... Operands>
    HEXLOOM_INLINE static Floats by_lane(Operation operation, Operands... operands) {
        alignas(vector_bytes) float results[lanes];
#pragma nounroll
        for (int lane = 0; lane < int{lanes}; ++lane) {
            results[lane] = operation(bits_as<float>(Q6_R_vextract_VR(raw(operands), 4 * lane))...);
        }
        return aligned<Floats>(results);
    }
};

#endif

struct Isa : Newton<HvxFloats> {
    HEXLOOM_INLINE static Floats max(Floats a, Floats b) { return if_less(b, a, a, b); }
    HEXLOOM_INLINE static Floats min(Floats a, Floats b) { return if_less(a, b, a, b); }
};

} // namespace hexloom::HEXLOOM_ISA
