#pragma once

// Arm's NEON with the dot product extension, and with HEXLOOM_I8MM its 8-bit matrix product too.

#include <arm_neon.h>

#include "device/simd/ieee.h"

#define HEXLOOM_NEON

namespace hexloom::HEXLOOM_ISA {

template <int Largest> struct NeonDot : Portable::Dot<0> {
    using Activations = int8x16_t;

    HEXLOOM_INLINE static Activations activations(const int8_t* four) {
        return bits_as<int8x16_t>(vdupq_n_u32(read_as<uint32_t>(four)));
    }
    HEXLOOM_INLINE static I32 step(I32 sum, U32 weights, Activations four) {
        return vdotq_s32(sum, bits_as<int8x16_t>(weights), four);
    }

#ifdef HEXLOOM_I8MM
    /// smmla multiplies two tokens by two rows over eight columns. Two planes, zipped, are such
    /// rows: the first vector has rows 0 and 1.
    HEXLOOM_INLINE static void zip(U32& first, U32& second) {
        const uint32x4x2_t rows = vzipq_u32(first, second);
        first = rows.val[0];
        second = rows.val[1];
        __asm__("" : "+w"(first), "+w"(second)); // or they are stored by the slower st2
    }
#endif

    static constexpr bool takes_sub_blocks = true;

    /// No later load starts before this result is there. Clang otherwise begins all the vectors of
    /// a block at once, and spills them.
    template <class Vector> HEXLOOM_INLINE static void settle(Vector& result) {
        __asm__ volatile("" : "+w"(result) : : "memory");
    }

    /// `a` gets the low halves of both, and `b` the high ones. Clang would take three instructions.
    template <class Vector> HEXLOOM_INLINE static void trade_halves(Vector& a, Vector& b) {
        Vector low;
        __asm__("zip1 %0.2d, %1.2d, %2.2d" : "=w"(low) : "w"(a), "w"(b));
        __asm__("zip2 %0.2d, %1.2d, %2.2d" : "=w"(b) : "w"(a), "w"(b));
        a = low;
    }

    /// The bits of 1.5 * 2^23. A sum below 2^22 that starts from them is a float as it stands, and
    /// a subtraction converts it exactly. On Arm's large cores scvtf costs as much as two of those,
    /// and has only half of the pipes.
    static constexpr I32 bias = {0x4B400000, 0x4B400000, 0x4B400000, 0x4B400000};
    /// One for each sum of four tokens and a tile's rows.
    static constexpr struct Biases {
        I32 all[32];
    } biases = [] {
        Biases filled{};
        for (I32& one : filled.all) {
            one = bias;
        }
        return filled;
    }();
    HEXLOOM_INLINE static Floats unbiased(I32 sum) {
        return bits_as<Floats>(sum) - bits_as<Floats>(bias);
    }

    /// Some tokens' activations for one sub-block, in registers. sdot can take a lane of one.
    template <int Planes, int Tokens, bool Zipped, bool Biased> class SubBlock {
    public:
        /// With one token, the weights may be too large by `zero`.
        template <class Bytes> HEXLOOM_INLINE SubBlock(const Bytes& bytes, int zero) {
            unrolled<held * loads>([&](int i) HEXLOOM_LAMBDA {
                const int token = smaller(i / loads, Tokens - 1);
                values_[i / loads][i % loads] =
                    read_as<int8x16_t>(bytes(token) + i % loads * size_t{16});
            });
            if (zero != 0) {
                unrolled<loads>([&](int i) HEXLOOM_LAMBDA {
                    start_ =
                        vdotq_s32(start_, vdupq_n_s8(static_cast<int8_t>(-zero)), values_[0][i]);
                });
                start_ = vpaddq_s32(start_, start_);
                start_ = vpaddq_s32(start_, start_);
            }
            start_ += Biased ? bias : I32{};
            __asm__("" : "+r"(biases_)); // so that the compiler does not know what they are
            // The first of a pair gets both tokens' first eight of each 16, the second the others.
            unrolled<in_pairs ? held / 2 * loads : 0>([&](int i) HEXLOOM_LAMBDA {
                trade_halves(values_[i / loads * 2][i % loads],
                             values_[i / loads * 2 + 1][i % loads]);
            });
        }

        /// Calls take(token, its product with planes weights(0) onwards).
        template <class Weights, class Take>
        HEXLOOM_INLINE void times(const Weights& weights, const Take& take) const {
            U32 planes[Planes];
            unrolled<Planes>([&](int i) HEXLOOM_LAMBDA { planes[i] = weights(i); });
            const auto plane = [&](int i) HEXLOOM_LAMBDA { return bits_as<int8x16_t>(planes[i]); };
            unrolled<in_pairs ? 0 : Tokens>([&](int t) HEXLOOM_LAMBDA {
                I32 sum = start_;
                unrolled<loads>([&](int i) HEXLOOM_LAMBDA {
                    sum = vdotq_laneq_s32(sum, plane(4 * i), values_[t][i], 0);
                    sum = vdotq_laneq_s32(sum, plane(4 * i + 1), values_[t][i], 1);
                    sum = vdotq_laneq_s32(sum, plane(4 * i + 2), values_[t][i], 2);
                    sum = vdotq_laneq_s32(sum, plane(4 * i + 3), values_[t][i], 3);
                });
                take(t, sum);
            });
#ifdef HEXLOOM_I8MM
            unrolled<in_pairs && !Zipped ? Planes / 2 : 0>(
                [&](size_t i) HEXLOOM_LAMBDA { zip(planes[2 * i], planes[2 * i + 1]); });
            unrolled<in_pairs ? held / 2 : 0>([&](int pair) HEXLOOM_LAMBDA {
                int32x4_t squares[2] = {start(), start()};
                unrolled<Planes>([&](int i) HEXLOOM_LAMBDA {
                    squares[i % 2] =
                        vmmlaq_s32(squares[i % 2], values_[2 * pair + i / 2 % 2][i / 4], plane(i));
                });
                trade_halves(squares[0], squares[1]);
                unrolled<smaller(Tokens, 2)>(
                    [&](int t) HEXLOOM_LAMBDA { take(2 * pair + t, squares[t]); });
            });
#endif
        }

    private:
        /// Cores with smmla have loads to spare, and copying a register would take a vector pipe.
        [[nodiscard]] HEXLOOM_INLINE I32 start() const { return Biased ? *biases_++ : I32{}; }

#ifdef HEXLOOM_I8MM
        static constexpr bool in_pairs = Zipped || Tokens % 2 == 0;
#else
        static constexpr bool in_pairs = false;
#endif
        static constexpr int held = in_pairs ? align_up(Tokens, 2) : Tokens;
        static constexpr int loads = Planes / 4;
        static_assert(!Biased || Tokens <= 4, "there are no more biases");

        int8x16_t values_[held][loads];
        I32 start_{};
        mutable const I32* biases_ = biases.all;
    };
};

struct Isa : Ieee {
    static constexpr bool signed_weights = true;
    static constexpr bool shifts_bytes = true;
    template <int Largest> using Dot = NeonDot<Largest>;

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
    HEXLOOM_INLINE static I32 dot_pairs(U32 halves, uint32_t pair) {
        const auto a = bits_as<int16x8_t>(halves);
        const auto b = bits_as<int16x8_t>(vdupq_n_u32(pair));
        return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
    }
    HEXLOOM_INLINE static int32_t sum_16_bytes(const int8_t* bytes) {
        return vaddlvq_s8(read_as<int8x16_t>(bytes));
    }
};

} // namespace hexloom::HEXLOOM_ISA
