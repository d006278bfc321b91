#pragma once

// Primitives with which the NPU's kernels read quantised blocks. Each is an HVX instruction or a
// few, and has a plain definition for the checked target.

#include "device/simd/halfwords.h"

namespace hexloom::HEXLOOM_ISA {

template <class T> HEXLOOM_INLINE T read_aligned(const void* from) {
    return read_as<T>(__builtin_assume_aligned(from, sizeof(T)));
}

template <class T> HEXLOOM_INLINE void write_aligned(void* to, T value) {
    write_as(__builtin_assume_aligned(to, sizeof(T)), value);
}

/// The same address. A vector access reaches only eight vectors either way from its register, and
/// clang would add each larger offset anew; those that start from here share one addition.
template <class T> HEXLOOM_INLINE T* rebased(T* base, size_t offset) {
#ifdef __hexagon__
    if (offset != 0) {
        __asm__("" : "+r"(offset));
    }
#endif
    return reinterpret_cast<T*>(const_cast<char*>(reinterpret_cast<const char*>(base)) + offset);
}

/// vectors[i], for an `i` that is a constant.
template <class Vector> HEXLOOM_INLINE Vector& nth(Vector* vectors, size_t i) {
    const size_t near = (i + 8) / 16 * 16;
    return rebased(vectors, near * sizeof(Vector))[static_cast<ptrdiff_t>(i - near)];
}

#ifdef __hexagon__

HEXLOOM_INLINE U32 repeat_byte(U32 words, uint32_t byte) {
    return bits_as<U32>(
        Q6_V_vdelta_VV(raw(words), raw(U32{} + (0x03020100U ^ byte * 0x01010101U))));
}
HEXLOOM_INLINE I32 dot_bytes(U32 weights, uint32_t four) {
    return bits_as<I32>(Q6_Vw_vrmpy_VubRb(raw(weights), four));
}
HEXLOOM_INLINE I32 add_shifted(I32 sum, I32 a, int down) {
    return bits_as<I32>(down >= 0 ? Q6_Vw_vasracc_VwVwR(raw(sum), raw(a), down)
                                  : Q6_Vw_vaslacc_VwVwR(raw(sum), raw(a), -down));
}
HEXLOOM_INLINE I32 add_times_low_half(I32 sum, I32 a, U32 factors) {
    return bits_as<I32>(Q6_Vw_vmpyieacc_VwVwVh(raw(sum), raw(a), raw(factors)));
}
HEXLOOM_INLINE I32 add_dot_pairs(I32 sum, U32 halves, uint32_t pair) {
    return bits_as<I32>(Q6_Vw_vdmpyacc_VwVhRh_sat(raw(sum), raw(halves), pair));
}
HEXLOOM_INLINE I32 dot_halves(U32 a, U32 b) {
    return bits_as<I32>(Q6_Vw_vdmpy_VhVh_sat(raw(a), raw(b)));
}
template <bool Signed> HEXLOOM_INLINE I32 dot_fours(U32 a, U32 b) {
    return bits_as<I32>(Signed ? Q6_Vw_vrmpy_VbVb(raw(a), raw(b))
                               : Q6_Vw_vrmpy_VubVb(raw(a), raw(b)));
}
HEXLOOM_INLINE U32 multiply_q15(U32 halves, uint32_t pair) {
    return words_of(Q6_Vh_vmpy_VhRh_s1_rnd_sat(raw(halves), pair));
}

#else

/// One byte of each word, four times.
inline U32 repeat_byte(U32 words, uint32_t byte) {
    return (words >> 8 * byte & 0xFFU) * 0x01010101U;
}

/// The first step of a Dot.
inline I32 dot_bytes(U32 weights, uint32_t four) {
    return Isa::Dot<255>::step(I32{}, weights, four);
}

/// sum + a / 2^down
inline I32 add_shifted(I32 sum, I32 a, int down) {
    return sum + (down >= 0 ? a >> down : a * (1 << -down));
}

inline I32 add_dot_pairs(I32 sum, U32 halves, uint32_t pair) {
    return sum + Isa::dot_pairs(halves, pair);
}

/// sum + a * the signed low half of each word of `factors`
inline I32 add_times_low_half(I32 sum, I32 a, U32 factors) {
    return sum + a * (bits_as<I32>(factors << 16) >> 16);
}

/// Of the two signed halves of each word. No sum may leave 32 bits.
inline I32 dot_halves(U32 a, U32 b) {
    const auto x = bits_as<I16>(a);
    const auto y = bits_as<I16>(b);
    return even_halfwords(x) * even_halfwords(y) + odd_halfwords(x) * odd_halfwords(y);
}

/// Of the four bytes of each word. Those of `b` are signed, and those of `a` only with `Signed`.
template <bool Signed> I32 dot_fours(U32 a, U32 b) {
    I32 sums{};
    for (int shift = 0; shift < 32; shift += 8) {
        const I32 left = Signed ? bits_as<I32>(a << shift) >> 24 : bits_as<I32>(a << shift >> 24);
        sums += left * (bits_as<I32>(b << shift) >> 24);
    }
    return sums;
}

/// The low half of each word by that of `pair`, and the high one likewise.
inline U32 multiply_q15(U32 halves, uint32_t pair) {
    return words_of(multiply_q15(bits_as<I16>(halves), bits_as<I16>(U32{} + pair)));
}

#endif

/// In a pattern: a byte whose value does not matter.
inline constexpr int any_byte = -1;

/// The settings of HVX's delta network, whose stages move a byte by 64 places, then by 32, and so
/// on. It routes the patterns that only spread bytes, and repeat them.
struct DeltaControls {
    alignas(vector_bytes) uint8_t bytes[vector_bytes] = {};
    bool routed = true;

    consteval explicit DeltaControls(int (*pattern)(int)) {
        uint8_t taken[vector_bytes] = {};
        for (int to = 0; to < int{vector_bytes}; ++to) {
            const int from = pattern(to);
            for (int at = to, step = 1; from != any_byte && step < int{vector_bytes}; step *= 2) {
                const int crosses = (at ^ from) & step;
                routed = routed && (taken[at] & step & (bytes[at] ^ crosses)) == 0;
                taken[at] |= step;
                bytes[at] |= crosses;
                at ^= crosses;
            }
        }
    }
};

/// Byte i is byte Pattern(i) of `a`.
template <int (*Pattern)(int)> HEXLOOM_INLINE U32 spread_bytes(U32 a) {
    static constexpr DeltaControls controls(Pattern);
    static_assert(controls.routed);
#ifdef __HVX__
    return words_of(Q6_V_vdelta_VV(raw(a), *reinterpret_cast<const HVX_Vector*>(controls.bytes)));
#else
    U8 spread;
    for (int i = 0; i < int{vector_bytes}; ++i) {
        spread[i] = Pattern(i) == any_byte ? 0xA5 : bits_as<U8>(a)[Pattern(i)];
    }
    return words_of(spread);
#endif
}

/// A vector that starts with 1 to 128 bytes from any address. The others may be anything. Only
/// with `Local` may they be those of a local variable.
template <bool Local = false> HEXLOOM_INLINE U32 load_start(const uint8_t* from, uint32_t bytes) {
#ifdef __HVX__
    return words_of(Local ? Isa::load_bytes(from, bytes) : Isa::load_bulk_bytes(from, bytes));
#else
    U32 loaded = ~U32{};
    __builtin_memcpy(&loaded, from, bytes);
    return loaded;
#endif
}

/// The 128 bytes from `offset` on, of `low` followed by `high`. `Late` is for offsets from 1 to
/// 128, in place of 0 to 127.
template <bool Late = false> HEXLOOM_INLINE U32 bytes_from(U32 low, U32 high, uint32_t offset) {
#ifdef __HVX__
    return words_of(Late ? Q6_V_vlalign_VVR(raw(high), raw(low), vector_bytes - offset)
                         : Q6_V_valign_VVR(raw(high), raw(low), offset));
#else
    const U32 both[2] = {low, high};
    return read_as<U32>(reinterpret_cast<const uint8_t*>(both) + offset);
#endif
}

/// The even and the odd signed bytes, as 16-bit numbers.
HEXLOOM_INLINE VectorPair widened_bytes(U32 a) {
#ifdef __HVX__
    return pair_of(Q6_Wh_vsxt_Vb(raw(a)));
#else
    return {words_of(bits_as<I16>(bits_as<U16>(a) << 8) >> 8), words_of(bits_as<I16>(a) >> 8)};
#endif
}

/// Writes the first 1 to 128 bytes of a vector to any address.
HEXLOOM_INLINE void store_start(uint8_t* to, U32 a, uint32_t bytes) {
#ifdef __HVX__
    Isa::store_bytes(to, raw(a), bytes);
#else
    __builtin_memcpy(to, &a, bytes);
#endif
}

} // namespace hexloom::HEXLOOM_ISA
