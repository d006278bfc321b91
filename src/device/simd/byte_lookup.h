#pragma once

// HVX's lookups by 128 keys of a byte, and the steps that make such keys. Each has a plain
// definition for the checked target. A vector of a table has 128 bytes or 64 halves: the first half
// of them in its even places, and the second in its odd ones.

#include "device/simd/halfwords.h"

namespace hexloom::HEXLOOM_ISA {

#ifdef __HVX__

/// Looks up those keys that lie from `First` to below `End`, at most 256. With a `First`, the
/// others keep what was `found` before. Each 32 entries take a packet.
template <uint32_t End, uint32_t First = 0>
HEXLOOM_INLINE U32 look_up_bytes(const U32* table, U32 keys, U32 found = U32{}) {
    if constexpr (First == 0) {
        return look_up_bytes<End, 32>(table, keys,
                                      words_of(Q6_Vb_vlut32_VbVbI(raw(keys), raw(table[0]), 0)));
    } else if constexpr (First < End) {
        const HVX_Vector more =
            Q6_Vb_vlut32or_VbVbVbI(raw(found), raw(keys), raw(table[First / 128]), First / 32);
        return look_up_bytes<End, First + 32>(table, keys, words_of(more));
    } else {
        return found;
    }
}

/// In the `part`-th 32 entries, by the low five bits of each key.
HEXLOOM_INLINE U32 look_up_in_part(U32 table, int part, U32 keys) {
    return words_of(Q6_Vb_vlut32_VbVbR_nomatch(raw(keys), raw(table), part));
}

/// Those of the even keys, and of the odd ones. At most 128 entries, of which 16 take a packet.
template <uint32_t Entries> HEXLOOM_INLINE VectorPair look_up_halves(const U32* table, U32 keys) {
    HVX_VectorPair found = Q6_Wh_vlut16_VbVhI(raw(keys), raw(table[0]), 0);
    [&]<int... I>(UpTo<0, I...>) HEXLOOM_LAMBDA {
        ((found = Q6_Wh_vlut16or_WhVbVhI(found, raw(keys), raw(table[(I + 1) / 4]), I + 1)), ...);
    }(UpTo<(Entries - 1) / 16>{});
    return pair_of(found);
}

/// Each byte of `yes` if that of `tested` has one of that byte of `mask`, or else of `no`.
HEXLOOM_INLINE U32 if_bits(U32 tested, uint32_t mask, U32 yes, U32 no) {
    return words_of(Q6_V_vmux_QVV(Q6_Q_vand_VR(raw(tested), mask), raw(yes), raw(no)));
}
/// Sets `bits` in those bytes of `a` that pass the same test.
HEXLOOM_INLINE U32 set_if_bits(U32 tested, uint32_t mask, U32 a, uint8_t bits) {
    return words_of(Q6_V_vandor_VQR(raw(a), Q6_Q_vand_VR(raw(tested), mask), bits * 0x01010101U));
}

HEXLOOM_INLINE U32 bytes_down(U32 a, int places) {
    return words_of(Q6_Vub_vlsr_VubR(raw(a), places));
}

/// Each half by its own low byte of `places`, which is below 16.
HEXLOOM_INLINE U32 halves_down(U32 halves, U32 places) {
    return words_of(Q6_Vh_vlsr_VhVh(raw(halves), raw(places)));
}
HEXLOOM_INLINE U32 bits_in_halves(U32 halves) { return words_of(Q6_Vh_vpopcount_Vh(raw(halves))); }

#else

template <uint32_t End, uint32_t First = 0>
__attribute__((noinline)) U32 look_up_bytes(const U32* table, U32 keys, U32 found = U32{}) {
    return (First == 0 ? U32{} : found) | words_of(vector_of<U8>([&](int i) {
               const uint32_t key = bits_as<U8>(keys)[i];
               const auto* bytes = reinterpret_cast<const uint8_t*>(table + key / 128);
               return key - First < End - First ? bytes[key % 64 * 2 + key / 64 % 2] : 0;
           }));
}

inline U32 look_up_in_part(U32 table, int part, U32 keys) {
    return look_up_bytes<128>(&table, (keys & 0x1F1F1F1FU) | part * 0x20202020U);
}

template <uint32_t Entries>
__attribute__((noinline)) VectorPair look_up_halves(const U32* table, U32 keys) {
    const auto side = [&](int first) {
        return words_of(vector_of<U16>([&](int i) {
            const uint32_t key = bits_as<U8>(keys)[2 * i + first];
            return bits_as<U16>(table[key / 64])[key % 32 * 2 + key / 32 % 2];
        }));
    };
    return {side(0), side(1)};
}

inline U32 if_bits(U32 tested, uint32_t mask, U32 yes, U32 no) {
    return words_of(bits_as<U8>(tested & mask) != 0 ? bits_as<U8>(yes) : bits_as<U8>(no));
}
inline U32 set_if_bits(U32 tested, uint32_t mask, U32 a, uint8_t bits) {
    return if_bits(tested, mask, a | bits * 0x01010101U, a);
}

inline U32 bytes_down(U32 a, int places) { return words_of(bits_as<U8>(a) >> places); }

inline U32 halves_down(U32 halves, U32 places) {
    return words_of(bits_as<U16>(halves) >> (bits_as<U16>(places) & 0xFF));
}
inline U32 bits_in_halves(U32 halves) {
    return words_of(
        vector_of<U16>([&](int i) { return __builtin_popcount(bits_as<U16>(halves)[i]); }));
}

#endif

} // namespace hexloom::HEXLOOM_ISA
