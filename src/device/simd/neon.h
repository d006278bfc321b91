#pragma once

// Arm's NEON with the dot product extension, and with HEXLOOM_I8MM its 8-bit matrix product too.

#include <arm_neon.h>

#include "device/simd/ieee.h"

namespace hexloom::HEXLOOM_ISA {

struct NeonDot : Portable::Dot<0> {
    using Activations = int8x16_t;

    HEXLOOM_INLINE static Activations activations(const int8_t* four) {
        return bits_as<int8x16_t>(vdupq_n_u32(read_as<uint32_t>(four)));
    }
    HEXLOOM_INLINE static I32 step(I32 sum, U32 weights, Activations four) {
        return vdotq_s32(sum, bits_as<int8x16_t>(weights), four);
    }

#ifdef HEXLOOM_I8MM
    static constexpr bool takes_token_pairs = true;

    /// sums[t][v] = the product of planes weights(v, 0) onwards with the bytes from bytes(t) on.
    /// smmla multiplies two tokens by two rows over eight columns; two planes, zipped, are such
    /// rows.
    template <int Planes, int Tokens, int Vectors, class Weights, class Bytes>
    HEXLOOM_INLINE static void token_pairs(I32 (&sums)[Tokens][Vectors], const Weights& weights,
                                           const Bytes& bytes) {
        int32x4_t squares[Tokens / 2][Vectors][2] = {};
        unrolled<Planes / 2 * Vectors>([&](int i) HEXLOOM_LAMBDA {
            const int plane = i / Vectors * 2;
            const int v = i % Vectors;
            const uint32x4x2_t rows = vzipq_u32(weights(v, plane), weights(v, plane + 1));
            unrolled<Tokens / 2>([&](int pair) HEXLOOM_LAMBDA {
                const int8x16_t tokens =
                    vcombine_s8(read_as<int8x8_t>(bytes(2 * pair) + plane * 4),
                                read_as<int8x8_t>(bytes(2 * pair + 1) + plane * 4));
                unrolled<2>([&](int half) HEXLOOM_LAMBDA {
                    int32x4_t& square = squares[pair][v][half];
                    square = vmmlaq_s32(square, tokens, bits_as<int8x16_t>(rows.val[half]));
                });
            });
        });
        unrolled<Tokens / 2 * Vectors>([&](int i) HEXLOOM_LAMBDA {
            const auto& [upper, lower] = squares[i / Vectors][i % Vectors];
            sums[i / Vectors * 2][i % Vectors] =
                vcombine_s32(vget_low_s32(upper), vget_low_s32(lower));
            sums[i / Vectors * 2 + 1][i % Vectors] =
                vcombine_s32(vget_high_s32(upper), vget_high_s32(lower));
        });
    }
#endif
};

struct Isa : Ieee {
    static constexpr bool signed_weights = true;
    template <int Largest> using Dot = NeonDot;

    HEXLOOM_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
    HEXLOOM_INLINE static Floats sqrt(Floats a) { return vsqrtq_f32(a); }
    HEXLOOM_INLINE static I32 round(Floats a) { return vcvtnq_s32_f32(a); }

    HEXLOOM_INLINE static Floats load_half(const void* from) {
        return vcvt_f32_f16(read_as<float16x4_t>(from));
    }
    HEXLOOM_INLINE static void store_half(void* to, Floats a) { write_as(to, vcvt_f16_f32(a)); }

    HEXLOOM_INLINE static U32 lookup(const uint8_t* table, U32 indices) {
        return bits_as<U32>(vqtbl1q_u8(read_as<uint8x16_t>(table), bits_as<uint8x16_t>(indices)));
    }
    HEXLOOM_INLINE static int32_t sum_16_bytes(const int8_t* bytes) {
        return vaddlvq_s8(read_as<int8x16_t>(bytes));
    }
};

} // namespace hexloom::HEXLOOM_ISA
