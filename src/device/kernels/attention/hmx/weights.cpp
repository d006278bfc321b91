// A distance is a fixed-point number with ten bits after the point. Moved down until it is
// negative, its bits are nearly those of its weight as a negative half: the whole part is the
// exponent, and the fraction f only has to become 2^f - 1. The lowest number, at which each step
// saturates, is minus zero.

#include "device/kernels/attention/hmx/weights.h"

#include "device/kernels/products/hmx/interleave.h"
#include "device/simd/npu_extras.h"
#include "device/simd/phase.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr int16_t headroom = 4 << distance_exponent;
constexpr int16_t depth = 88; ///< of the parabola in `weigh_tiles`
/// It has a fraction of one half, so a distance's own fraction, with its sign, is 2f - 1.
constexpr auto top_weight_bits =
    static_cast<int16_t>((top_weight_exponent + 15) * (1 << distance_exponent) + INT16_MIN);

HEXLOOM_INLINE I16 saturated_integers(U16 halves) {
#if defined(HEXLOOM_SILICON) && __HVX_ARCH__ >= 73
    return integers_of_halves(halves);
#else
    return (halves & 0x7FFF) >= half_power(15) ? (bits_as<I16>(halves) >> 15) ^ INT16_MAX
                                               : integers_of_halves(halves);
#endif
}

/// With u = 2f - 1, 2^f - 1 - f is (u * u - 1) * (88 + 10u) / 1,024; roughly, the 10u is left out.
/// That makes twelve instructions for a vector, or nine. Each is for another vector than those
/// around it, so that any four fill a packet. A distance is moved by the `offsets` of its vector in
/// the tile.
template <bool Rough>
HEXLOOM_INLINE bool weigh_tiles(Tile* tiles, uint32_t count, const I16* offsets) {
    constexpr int ahead = 7;
    struct {
        U16 half;
        I16 whole, u, moved, square, slope, parabola, line, correction, weight;
    } under_way[ahead + 1] = {};
    I16 highest = I16{} + int16_t{INT16_MIN};
    U32* to = middle_of(tiles);
    const U32* from = to;
    int instructions = 0;
    const auto step = [&](int now) HEXLOOM_LAMBDA {
        const auto on = [&](int stage, const auto& work) HEXLOOM_LAMBDA {
            if (now + stage >= 0) {
                work(under_way[(now + stage) % (ahead + 1)]);
            }
            end_packet(now >= 0 && ++instructions % 4 == 0);
        };
        on(ahead, [&](auto& v) HEXLOOM_LAMBDA {
            v.half = bits_as<U16>(from[now - 8 + (now < 0 ? ahead : 0)]);
        });
        on(0, [&](auto& v) HEXLOOM_LAMBDA { to[now - 8] = words_of(v.weight); });
        on(6, [&](auto& v) HEXLOOM_LAMBDA { v.whole = saturated_integers(v.half); });
        on(4, [&](auto& v) HEXLOOM_LAMBDA { v.square = multiply_q15(v.u, v.u); });
        on(3, [&](auto& v) HEXLOOM_LAMBDA {
            v.moved = add_saturated(v.whole, offsets[Rough ? (now + 3) % vectors_per_tile : 0]);
        });
        on(0, [&](auto& v) HEXLOOM_LAMBDA { highest = lane_larger(highest, v.weight); });
        on(5, [&](auto& v) HEXLOOM_LAMBDA { v.u = bits_as<I16>(bits_as<U16>(v.whole) << 6); });
        if constexpr (Rough) {
            on(3, [&](auto& v) HEXLOOM_LAMBDA {
                v.correction = bits_as<I16>(multiply_q15(words_of(v.square), 0x10001U * depth));
            });
        } else {
            on(4, [&](auto& v) HEXLOOM_LAMBDA { v.slope = multiply_q15(v.u, I16{} + 10); });
            on(4, [&](auto& v) HEXLOOM_LAMBDA { v.parabola = v.square + int16_t{INT16_MIN}; });
            on(4, [&](auto& v) HEXLOOM_LAMBDA { v.line = v.slope + depth; });
            on(3, [&](auto& v) HEXLOOM_LAMBDA { v.correction = multiply_q15(v.parabola, v.line); });
        }
        on(2, [&](auto& v) HEXLOOM_LAMBDA { v.weight = add_saturated(v.moved, v.correction); });
    };
    unrolled<ahead>([&](int i) HEXLOOM_LAMBDA { step(i - ahead); });
    from = rebased(from, ahead * vector_bytes);
#pragma GCC unroll 1
    for (; count > 0; --count, from += vectors_per_tile, to += vectors_per_tile) {
        instructions = 0;
        unrolled<vectors_per_tile>(step);
    }
    return !any_lane(bits_as<I32>(highest > int16_t{top_weight_bits + headroom}));
}

} // namespace

bool weigh_distances(Tile* tiles, uint32_t count) {
    const I16 offset = I16{} + top_weight_bits;
    return weigh_tiles<false>(tiles, count, &offset);
}

bool weigh_roughly(Tile* tiles, uint32_t count, I16 highest) {
    constexpr int16_t offset = top_weight_bits - depth;
    static_assert(offset - (least_rough_highest << distance_exponent) <= 0 &&
                  offset - (most_rough_highest << distance_exponent) >= INT16_MIN);
    alignas(vector_bytes) uint32_t pairs[lanes];
    write_aligned(pairs, offset - highest * int16_t{1 << distance_exponent});
    I16 offsets[vectors_per_tile];
    unrolled<vectors_per_tile>([&](int i)
                                   HEXLOOM_LAMBDA { offsets[i] = bits_as<I16>(U32{} + pairs[i]); });
    return weigh_tiles<true>(tiles, count, offsets);
}

} // namespace hexloom::HEXLOOM_ISA
