#pragma once

// A block of 256 has a scale for each sub-block. If each quant is multiplied by its scale first,
// the unit can sum the whole block. That product takes two bytes, so it is split into two digits,
// each of which the unit multiplies by the tokens:
//
//   with a minimum   quant * scale          = quant * (scale % 8) + 8 * (quant * (scale / 8))
//   without          (quant - zero) * scale = low byte + 256 * signed high byte

#include "device/kernels/matmul/micro_kernel.h"

namespace hexloom::HEXLOOM_ISA {

struct Digits {
    U32 planes[2][span_columns / 4][tile_vectors];
};

/// What is left of a format once its quants are digits. Those have taken in its zero.
template <class Q>
using DigitShape =
    quant::Format<Type::Q4_K, 255, 0, Q::has_minimum, Q::has_minimum ? Q::sub_block : 32>;

/// Of the sums of each digit.
template <class Q> HEXLOOM_INLINE I32 join_digits(I32 low, I32 high) {
    return bits_as<I32>(bits_as<U32>(low) + (bits_as<U32>(high) << (Q::has_minimum ? 3 : 8)));
}

/// Each byte of an odd place comes from `odd`, and the others from `even`: byte `Byte` of the same
/// half of that. It is one instruction, where shifts and masks take two.
template <int Byte> HEXLOOM_INLINE U32 bytes_of_halves(U16 even, U16 odd) {
    const U8 places = vector_of<U8>([](int i) HEXLOOM_LAMBDA { return i % 16 / 2 * 2 + Byte; });
    __mmask64 moved = Byte == 0 ? 0xAAAAAAAAAAAAAAAAU : 0x5555555555555555U;
#ifndef HEXLOOM_EMULATED_X86
    __asm__("" : "+k"(moved)); // or the compiler goes back to shifts
#endif
    return bits_as<U32>(_mm512_mask_shuffle_epi8(raw(Byte == 0 ? even : odd), moved,
                                                 raw(Byte == 0 ? odd : even), raw(places)));
}

/// `rows` is a TileBlock or a PanelBlock, with vector `v` of the span's rows.
template <class Q>
HEXLOOM_INLINE void split_into_digits(const auto& rows, size_t v, Digits& __restrict digits,
                                      const auto& after_sub_block) {
    using A = Arithmetic<Q>;
    unrolled<A::sub_blocks>([&](int turn) HEXLOOM_LAMBDA {
        const int sub = Q::sub_block_at(turn);
        const U32 factor = bits_as<U32>(rows.factor(sub));
        const U16 scale = bits_as<U16>(factor << 16 | (factor & 0xFFFFU));
        unrolled<A::planes>([&](int i) HEXLOOM_LAMBDA {
            const int plane = sub * A::planes + i;
            const U32 quants = rows.quants(plane);
            if constexpr (Q::has_minimum) { // no byte's product carries into its neighbour
                static_assert(Q::largest * 7 <= 255 && Q::zero == 0);
                digits.planes[0][plane][v] = bits_as<U32>(bits_as<U16>(quants) * (scale & 7));
                digits.planes[1][plane][v] = bits_as<U32>(bits_as<U16>(quants) * (scale >> 3));
            } else {
                const auto centred = [&](U16 bytes) HEXLOOM_LAMBDA {
                    return bits_as<U16>(Bytes512::multiply_bytes(quants, bits_as<I32>(bytes))) -
                           scale * uint16_t{Q::zero};
                };
                const U16 even = centred(scale & 0xFF);
                const U16 odd = centred(scale << 8);
                digits.planes[0][plane][v] = bytes_of_halves<0>(even, odd);
                digits.planes[1][plane][v] = bytes_of_halves<1>(even, odd);
            }
        });
        after_sub_block(turn);
    });
}

} // namespace hexloom::HEXLOOM_ISA
