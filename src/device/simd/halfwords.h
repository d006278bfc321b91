#pragma once

// Vectors of 16-bit lanes, for the kernels that feed the matrix unit: fixed-point arithmetic, and
// the conversions and shuffles between it and tiles. Each function has HVX's form and a plain one,
// which give the same bits.

#include "device/simd/finite_halves.h"
#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {

struct VectorPair {
    U32 first;
    U32 second;
};

/// to[i * pitch] = value(i). All are worked out before the first is stored, since no load could
/// move up past a store, and an in-order core would wait for each.
template <int Count, class Vector, class Value>
HEXLOOM_INLINE void store_group(Vector* to, size_t pitch, const Value& value) {
    Vector values[Count];
    unrolled<Count>([&](size_t i) HEXLOOM_LAMBDA { values[i] = value(i); });
    unrolled<Count>([&](size_t i) HEXLOOM_LAMBDA { to[i * pitch] = values[i]; });
}

#ifdef __HVX__

/// a * b / 2^15, rounded and saturated.
HEXLOOM_INLINE I16 multiply_q15(I16 a, I16 b) {
    return bits_as<I16>(Q6_Vh_vmpy_VhVh_s1_rnd_sat(raw(a), raw(b)));
}
HEXLOOM_INLINE I16 add_saturated(I16 a, I16 b) {
    return bits_as<I16>(Q6_Vh_vadd_VhVh_sat(raw(a), raw(b)));
}
/// a / 2^Shift, rounded and saturated, in both halves of each word.
template <int Shift> HEXLOOM_INLINE I16 narrowed_twice(I32 a) {
    return bits_as<I16>(Q6_Vh_vasr_VwVwR_rnd_sat(raw(a), raw(a), Shift));
}
/// Each / 256, rounded and saturated, as the even and the odd bytes.
HEXLOOM_INLINE U32 rounded_bytes(I16 even, I16 odd) {
    return words_of(Q6_Vb_vround_VhVh_sat(raw(odd), raw(even)));
}
/// Adds each word's four signed bytes to its sum.
HEXLOOM_INLINE I32 add_bytes(I32 sums, U32 bytes) {
    return bits_as<I32>(Q6_Vw_vrmpyacc_VwVubVb(raw(sums), Q6_V_vsplat_R(0x01010101), raw(bytes)));
}

HEXLOOM_INLINE VectorPair pair_of(HVX_VectorPair both) {
    return {words_of(Q6_V_lo_W(both)), words_of(Q6_V_hi_W(both))};
}

/// Swaps the odd runs of `Bytes` bytes in `a` with the even ones in `b`.
template <int Bytes> HEXLOOM_INLINE VectorPair swap_runs(U32 a, U32 b) {
    if constexpr (Bytes == 1) {
        return {words_of(Q6_Vb_vshuffe_VbVb(raw(b), raw(a))),
                words_of(Q6_Vb_vshuffo_VbVb(raw(b), raw(a)))};
    } else if constexpr (Bytes == 2) {
        return {words_of(Q6_Vh_vshuffe_VhVh(raw(b), raw(a))),
                words_of(Q6_Vh_vshuffo_VhVh(raw(b), raw(a)))};
    } else {
        return pair_of(Q6_W_vshuff_VVR(raw(b), raw(a), Bytes));
    }
}

/// Elements of `Size` bytes from `a` and `b` in turn.
template <int Size> HEXLOOM_INLINE VectorPair zip(U32 a, U32 b) {
    return pair_of(Q6_W_vshuff_VVR(raw(b), raw(a), -Size));
}
/// The even elements of `a` and then `b`, and the odd ones.
template <int Size> HEXLOOM_INLINE VectorPair unzip(U32 a, U32 b) {
    return pair_of(Q6_W_vdeal_VVR(raw(b), raw(a), -Size));
}

/// a / 2^Shift to the nearest half, ties to even. Up to a shift of 14, none is subnormal.
template <int Shift = 0> HEXLOOM_INLINE U32 halves_of_integers(I16 a) {
#if defined(HEXLOOM_SILICON) && __HVX_ARCH__ >= 73
    const HVX_Vector halves = __builtin_HEXAGON_V6_vconv_hf_h_128B(raw(a));
    // Saturation keeps a zero as it is.
    return words_of(Shift == 0 ? halves
                               : Q6_Vuh_vsub_VuhVuh_sat(halves, Q6_Vh_vsplat_R(Shift << 10)));
#else
    const auto magnitude = bits_as<U16>(Q6_Vh_vabs_Vh(raw(a)));
    const auto zeros = bits_as<U16>(Q6_Vuh_vcl0_Vuh(raw(magnitude | 1)));
    const U16 top = magnitude << zeros;
    const U16 half = ((uint16_t{29 - Shift} - zeros) << 10) + (top >> 5) +
                     (((top & 31) + 15 + (top >> 5 & 1)) >> 5);
    return words_of((a == 0 ? U16{} : half) | (bits_as<U16>(a) & 0x8000));
#endif
}

#else

HEXLOOM_INLINE I32 even_halfwords(I16 a) { return bits_as<I32>(words_of(a) << 16) >> 16; }
HEXLOOM_INLINE I32 odd_halfwords(I16 a) { return bits_as<I32>(a) >> 16; }
HEXLOOM_INLINE I16 saturated(I32 even, I32 odd, int32_t most = 32767) {
    const auto bounded = [&](I32 a) {
        return words_of(lane_larger(lane_smaller(a, I32{} + most), I32{} - most - 1));
    };
    return bits_as<I16>((bounded(even) & 0xFFFFU) | bounded(odd) << 16);
}

HEXLOOM_INLINE I16 multiply_q15(I16 a, I16 b) {
    return saturated((even_halfwords(a) * even_halfwords(b) + 0x4000) >> 15,
                     (odd_halfwords(a) * odd_halfwords(b) + 0x4000) >> 15);
}
HEXLOOM_INLINE I16 add_saturated(I16 a, I16 b) {
    return saturated(even_halfwords(a) + even_halfwords(b), odd_halfwords(a) + odd_halfwords(b));
}
template <int Shift> HEXLOOM_INLINE I16 narrowed_twice(I32 a) {
    const I32 rounded = (a >> Shift) + (a >> (Shift - 1) & 1);
    return saturated(rounded, rounded);
}
HEXLOOM_INLINE U32 rounded_bytes(I16 even, I16 odd) {
    const auto bytes = [](I16 a) {
        return words_of(
                   saturated((even_halfwords(a) + 128) >> 8, (odd_halfwords(a) + 128) >> 8, 127)) &
               0x00FF00FFU;
    };
    return bytes(even) | bytes(odd) << 8;
}
HEXLOOM_INLINE I32 add_bytes(I32 sums, U32 bytes) {
    for (int shift = 0; shift < 32; shift += 8) {
        sums += bits_as<I32>(bytes << shift) >> 24;
    }
    return sums;
}

template <int Bytes> HEXLOOM_INLINE VectorPair swap_runs(U32 a, U32 b) {
    if constexpr (Bytes < 4) {
        constexpr uint32_t even = Bytes == 1 ? 0x00FF00FFU : 0xFFFFU;
        return {(a & even) | (b & even) << 8 * Bytes, (a >> 8 * Bytes & even) | (b & ~even)};
    } else {
        return {shuffle<pattern::low<Bytes / 4>>(a, b), shuffle<pattern::high<Bytes / 4>>(a, b)};
    }
}

template <int Size> HEXLOOM_INLINE VectorPair zip(U32 a, U32 b) {
    if constexpr (Size < 4) {
        const VectorPair swapped = swap_runs<Size>(a, b);
        return zip<2 * Size>(swapped.first, swapped.second);
    } else {
        static_assert(Size == 4);
        return {shuffle<pattern::zip<0>>(a, b), shuffle<pattern::zip<lanes / 2>>(a, b)};
    }
}

template <int Size> HEXLOOM_INLINE VectorPair unzip(U32 a, U32 b) {
    if constexpr (Size < 4) {
        const VectorPair apart = unzip<2 * Size>(a, b);
        return swap_runs<Size>(apart.first, apart.second);
    } else {
        static_assert(Size == 4);
        return {shuffle<pattern::unzip<0>>(a, b), shuffle<pattern::unzip<1>>(a, b)};
    }
}

template <int Shift = 0> HEXLOOM_INLINE U32 halves_of_integers(I16 a) {
    const auto halves = [](I32 whole) {
        const U32 word = bits(to_float(whole));
        const U32 half =
            ((word & 0x7FFFFFFFU) - ((112U + Shift) << 23) + 0xFFFU + (word >> 13 & 1U)) >> 13;
        return whole == 0 ? U32{} : half | (word >> 16 & 0x8000U);
    };
    return halves(even_halfwords(a)) | halves(odd_halfwords(a)) << 16;
}

#endif

HEXLOOM_INLINE U16 magnitudes(I16 a) {
#ifdef __HVX__
    return bits_as<U16>(Q6_Vh_vabs_Vh(raw(a)));
#else
    return a < 0 ? -bits_as<U16>(a) : bits_as<U16>(a);
#endif
}

/// Two rows of 64 halves as a vector of each of two tiles.
HEXLOOM_INLINE VectorPair interleave_halves(U32 even, U32 odd) { return zip<2>(even, odd); }

/// Towards zero, for finite halves below 2^15.
HEXLOOM_INLINE I16 integers_of_halves(U16 a) {
#if defined(HEXLOOM_SILICON) && __HVX_ARCH__ >= 73
    return bits_as<I16>(__builtin_HEXAGON_V6_vconv_h_hf_128B(raw(a)));
#else
    const U16 places = lane_smaller<U16>(29 - (a >> 10 & 31), U16{} + 15);
    const auto magnitude = bits_as<I16>((((a & 0x3FF) | 0x400) << 4) >> places);
    return bits_as<I16>(a) < 0 ? -magnitude : magnitude;
#endif
}

/// For halves that are not NaN.
HEXLOOM_INLINE U16 larger_halves(U16 a, U16 b) {
#ifdef HEXLOOM_SILICON
    return bits_as<U16>(Q6_Vhf_vmax_VhfVhf(raw(a), raw(b)));
#else
    const auto ordered = [](U16 half) HEXLOOM_LAMBDA {
        return bits_as<I16>(half) ^ (bits_as<I16>(half) >> 15 & 0x7FFF);
    };
    return ordered(a) > ordered(b) ? a : b;
#endif
}

/// 1 + f - 2^f, for f from 0 to 1, both with 15 bits after the point; within 1.5e-4. A number with
/// the fraction f, less this, has the bits of the float that is 2 to its power.
/// Given f once more with fewer bits after the point, the result has as many as that.
HEXLOOM_INLINE I16 exp2_correction(I16 f, I16 coarse) {
    return multiply_q15(coarse - multiply_q15(coarse, f), multiply_q15(f, I16{} + 2591) + 9962);
}
HEXLOOM_INLINE I16 exp2_correction(I16 f) { return exp2_correction(f, f); }

} // namespace hexloom::HEXLOOM_ISA
