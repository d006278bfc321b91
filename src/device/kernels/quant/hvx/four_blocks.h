#pragma once

// What the NPU's writers of a quantised cache share. They take up to 32 blocks at a time: a vector
// of statistics has a lane for each, and a vector of bytes has the levels of four.

#include "batch/types.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint32_t most_fours = lanes / 4;

HEXLOOM_INLINE U32 larger_words(U32 a, U32 b) { return larger_as<I32>(a, b); }

/// Combines neighbouring lanes until `Count` vectors are one.
template <int Count, class Combine>
HEXLOOM_INLINE U32 fold_lanes(const U32* vectors, const Combine& combine) {
    if constexpr (Count == 1) {
        return vectors[0];
    } else {
        const VectorPair apart = unzip<4>(fold_lanes<Count / 2>(vectors, combine),
                                          fold_lanes<Count / 2>(vectors + Count / 2, combine));
        return combine(apart.first, apart.second);
    }
}

/// The same for a vector of each four blocks. Lanes past the last block repeat the last four.
template <class Combine>
HEXLOOM_INLINE U32 fold_fours(const U32* of_fours, uint32_t fours, const Combine& combine) {
    U32 all[most_fours];
    unrolled<most_fours>([&](uint32_t i)
                             HEXLOOM_LAMBDA { all[i] = of_fours[smaller(i, fours - 1)]; });
    return fold_lanes<most_fours>(all, combine);
}

/// The bits of each block's largest magnitude, in which a NaN wins.
HEXLOOM_INLINE U32 largest_of_blocks(const float* from, uint32_t fours) {
    U32 of_fours[most_fours];
    in_blocks<4, 1>(fours, [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
        store_group<N>(of_fours + first, 1, [&](size_t four) HEXLOOM_LAMBDA {
            U32 sizes[4];
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                sizes[i] = bits(abs(load(from + (4 * (first + four) + i) * lanes)));
            });
            return fold_lanes<4>(sizes, larger_words);
        });
    });
    return fold_fours(of_fours, fours, larger_words);
}

/// Writes neighbouring blocks of a type that has a half and then its bytes.
template <Type T> class BlockWriter {
public:
    /// Each word of `scales` has a block's in its low half.
    HEXLOOM_INLINE BlockWriter(uint8_t* to, U32 scales) : to_(to), scales_(scales) {}

    /// Two blocks' bytes are at the start and at the end of each half of a vector.
    template <int Fours> HEXLOOM_INLINE void put(const U32* quants) {
        const auto is_scale = bits_as<U8>(
            vector_of<U16>([](int i) HEXLOOM_LAMBDA { return 2 * i % bytes == 0 ? 0xFFFF : 0; }));
        unrolled<2 * Fours>([&](int pair) HEXLOOM_LAMBDA {
            const U32 own = pair % 2 == 0 ? spread_bytes<quant_of<0>>(quants[pair / 2])
                                          : spread_bytes<quant_of<1>>(quants[pair / 2]);
            const U32 both = words_of(is_scale != 0 ? bits_as<U8>(spread_bytes<scale_of>(scales_))
                                                    : bits_as<U8>(own));
            scales_ = bytes_from(scales_, scales_, 8);
            // What follows two blocks in their vector is overwritten by the next ones.
            if ((2 * Fours - pair) * 2 * bytes >= int{vector_bytes}) {
                write_as(to_, both);
            } else {
                store_start(to_, both, 2 * bytes);
            }
            to_ += ptrdiff_t{2} * bytes;
        });
    }

private:
    static constexpr int bytes = info(T).bytes;

    /// Byte i of two neighbouring blocks: from the quants of four, or from the scales.
    template <int Pair> static constexpr int quant_of(int i) {
        return i >= 2 * bytes || i % bytes < 2
                   ? any_byte
                   : Pair * 64 + i / bytes * (66 - bytes) + i % bytes - 2;
    }
    static constexpr int scale_of(int i) {
        return i >= 2 * bytes || i % bytes >= 2 ? any_byte : i / bytes * 4 + i % bytes;
    }

    uint8_t* to_;
    U32 scales_;
};

} // namespace hexloom::HEXLOOM_ISA
