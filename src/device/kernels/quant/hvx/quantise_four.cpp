// Q8_0 on the NPU, four blocks at a time and each in a quarter of the lanes. Counted, that takes a
// quarter of the packets of quantise.cpp, whose scalar divisions give IEEE's last bit. Here that
// bit is unknown, so blocks in which it could matter are left to that file.

#include "device/kernels/quant/convert.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr int block_bytes = info(Type::Q8_0).bytes;
/// How far qfloat's scale, and a value on its way to a level, may be from IEEE's, in last places.
constexpr uint32_t margin = 6;

/// Byte i of two neighbouring blocks, within the lanes of four.
template <int Pair, bool Scales> constexpr int source_of(int i) {
    const int within = i % block_bytes;
    return i >= 2 * block_bytes || (within < 2) != Scales
               ? any_byte
               : (2 * Pair + i / block_bytes) * 32 + within - (Scales ? 0 : 2);
}

/// 127 / a. Read as an integer, a float is nearly its logarithm; Newton's steps do the rest.
HEXLOOM_INLINE F32 factor_for(F32 a) {
    F32 inverse = from_bits(0x7EF311C7U - bits(a));
    unrolled<2>([&](int) HEXLOOM_LAMBDA { inverse = inverse * (2.0F - a * inverse); });
    const F32 rough = inverse * 127.0F;
    return fma(127.0F - rough * a, inverse, rough);
}

/// Returns the lanes that are in doubt.
HEXLOOM_INLINE I32 quantise_four(const float* values, uint8_t* to) {
    const auto two = [&](size_t at) HEXLOOM_LAMBDA {
        return unzip<4>(bits(load(values + at)), bits(load(values + at + lanes)));
    };
    const VectorPair front = two(0);
    const VectorPair back = two(size_t{2} * lanes);
    const VectorPair even = unzip<4>(front.first, back.first);
    const VectorPair odd = unzip<4>(front.second, back.second);
    const U32 columns[4] = {even.first, odd.first, even.second, odd.second}; // a word's four bytes

    U32 largest{};
    const auto see = [&](U32 sizes) HEXLOOM_LAMBDA { largest = larger_as<I32>(largest, sizes); };
    unrolled<4>([&](int i) HEXLOOM_LAMBDA { see(columns[i] & 0x7FFFFFFFU); });
    see(bits(exchange<1>(from_bits(largest))));
    see(bits(exchange<2>(from_bits(largest))));
    see(bits(exchange<4>(from_bits(largest))));
    I32 doubtful = largest - bits(F32(0x1p-20F)) >= 42U << 23;

    // The scale as a half, which may be subnormal.
    const U32 scale = bits(from_bits(largest) * (1.0F / 127));
    const U32 exponent = lane_smaller(lane_larger(scale >> 23, U32{} + 99), U32{} + 113);
    const U32 places = 126 - exponent;
    const U32 raised = scale - ((exponent - 1) << 23) + ((U32{} + 1) << (places - 1));
    const U32 half = (raised + margin) >> places;
    doubtful |= half != (raised - margin) >> places;

    // From 256 to 512, a float has 15 bits after the point, and before it a level plus 128.
    const F32 factor = factor_for(from_bits(largest));
    U32 levels[4];
    U16 fractions = ~U16{};
    unrolled<4>([&](int i) HEXLOOM_LAMBDA {
        const U32 level = bits(fma(from_bits(columns[i]), factor, 384.5F + margin * 0x1p-15F));
        levels[i] = level + level;
        fractions = lane_smaller(fractions, bits_as<U16>(levels[i]));
    });
    doubtful |= (words_of(fractions) & 0xFFFFU) <= 4 * margin;
    const U32 offset = swap_runs<1>(swap_runs<2>(levels[0], levels[2]).second,
                                    swap_runs<2>(levels[1], levels[3]).second)
                           .first;

    const U32 scales = words_of(
        vector_of<U16>([](int i) HEXLOOM_LAMBDA { return 2 * i % block_bytes == 0 ? 0xFFFF : 0; }));
    const auto put = [&]<int Pair>(Constant<Pair>) HEXLOOM_LAMBDA {
        const U32 quants = spread_bytes<source_of<Pair, false>>(offset ^ 0x80808080U);
        const U32 both = (spread_bytes<source_of<Pair, true>>(half) & scales) | (quants & ~scales);
        store_start(to + Pair * 2 * block_bytes, both, 2 * block_bytes);
    };
    put(Constant<0>{});
    put(Constant<1>{});
    return doubtful;
}

} // namespace

uint32_t quantise_fours(const float* from, uint32_t count, uint8_t* to) {
    uint32_t done = 0;
    for (; done + 4 * lanes <= count; done += 4 * lanes, to += ptrdiff_t{4} * block_bytes) {
        if (any_lane(quantise_four(from + done, to))) {
            break;
        }
    }
    return done;
}

} // namespace hexloom::HEXLOOM_ISA
