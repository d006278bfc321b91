// A prompt's Hadamard transform and its write into a cache of Q8_0 or Q4_0, as one. A packet adds
// one vector of floats but four of 16-bit integers, so each run becomes those, by its largest
// magnitude. All stages but the last halve their sums. Together they round by about half of a unit,
// where a level of Q8_0 is typically 30 units.

#include "device/kernels/quant/convert.h"
#include "device/kernels/quant/hvx/four_blocks.h"
#include "device/kernels/rows/hvx/heads.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// What a run's largest magnitude becomes. As a half it is still below 2^15.
constexpr float top_integer = 32700;
constexpr uint32_t four_blocks = 4 * lanes;

/// Sums and differences: halved and rounded down, or else saturated.
template <bool Halved> HEXLOOM_INLINE VectorPair butterflies(VectorPair x) {
#ifdef __HVX__
    const HVX_Vector a = raw(x.first);
    const HVX_Vector b = raw(x.second);
    return {words_of(Halved ? Q6_Vh_vavg_VhVh(a, b) : Q6_Vh_vadd_VhVh_sat(a, b)),
            words_of(Halved ? Q6_Vh_vnavg_VhVh(a, b) : Q6_Vh_vsub_VhVh_sat(a, b))};
#else
    const auto a = bits_as<I16>(x.first);
    const auto b = bits_as<I16>(x.second);
    const auto with = [&](int sign) {
        return words_of(saturated((even_halfwords(a) + sign * even_halfwords(b)) >> int{Halved},
                                  (odd_halfwords(a) + sign * odd_halfwords(b)) >> int{Halved}));
    };
    return {with(1), with(-1)};
#endif
}

/// Transforms some fours of blocks. Of each it gives the even pairs of columns and the odd ones.
/// The two vectors differ in one bit of the column, which each swap exchanges for the next.
template <int Run, int Count>
HEXLOOM_INLINE void transform_fours(const float* values, const float* factors, VectorPair* x) {
    const auto each = [&](const auto& stage) HEXLOOM_LAMBDA {
        unrolled<Count>([&](int i) HEXLOOM_LAMBDA { x[i] = stage(x[i]); });
    };
    const auto swap = [&]<int Bytes>(Constant<Bytes>) HEXLOOM_LAMBDA {
        each([](VectorPair two) HEXLOOM_LAMBDA {
            constexpr bool is_last = Bytes == 2 && Run == 2 * lanes;
            two = butterflies<!is_last>(two);
            return swap_runs<Bytes>(two.first, two.second);
        });
    };
    unrolled<Count>([&](size_t i) HEXLOOM_LAMBDA {
        const FloatPair by{factors[4 * i], factors[4 * i + (Run == four_blocks ? 0 : 2)]};
        const auto integers = [&](const float* from) HEXLOOM_LAMBDA {
            return words_of(integers_of_halves(
                bits_as<U16>(scaled_halves({load(from), load(from + size_t{2} * lanes)}, by))));
        };
        x[i] = {integers(values + i * four_blocks), integers(values + i * four_blocks + lanes)};
    });
    swap(Constant<64>{});
    swap(Constant<32>{});
    swap(Constant<16>{});
    swap(Constant<8>{});
    swap(Constant<4>{});
    swap(Constant<2>{});
    each([](VectorPair two) HEXLOOM_LAMBDA {
        two = Run == four_blocks ? butterflies<false>(two) : two;
        return unzip<4>(two.first, two.second);
    });
}

/// Twice the magnitudes, and one more if negative.
HEXLOOM_INLINE U16 signed_sizes(U32 integers) {
    const U16 sizes = lane_smaller(magnitudes(bits_as<I16>(integers)), U16{} + INT16_MAX);
    return sizes << 1 | bits_as<U16>(integers) >> 15;
}

/// Leaves the transformed blocks in `rotated`, and gives the `signed_sizes` of their extremes.
template <int Run, bool Signed>
__attribute__((noinline)) U32 rotate_blocks(const float* values, const float* factors,
                                            uint32_t fours, VectorPair* __restrict rotated) {
    U32 of_fours[most_fours];
    in_blocks<4, 1>(fours, [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
        VectorPair x[N];
        transform_fours<Run, N>(values + first * four_blocks, factors + 4 * first, x);
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            const auto sizes = [](U32 integers) HEXLOOM_LAMBDA {
                return Signed ? signed_sizes(integers) : magnitudes(bits_as<I16>(integers));
            };
            rotated[first + i] = x[i];
            of_fours[first + i] = words_of(lane_larger(sizes(x[i].first), sizes(x[i].second)));
        });
    });
    const U32 halves = fold_fours(of_fours, fours, larger_as<U16>);
    const U32 both = larger_words(halves >> 16, halves & 0xFFFFU);
    return Signed ? both : both << 1;
}

/// Of four blocks, each over a quarter of the vector.
constexpr int factor_of_byte(int byte) { return byte / 32 * 4 + byte % 2; }

template <Type T>
HEXLOOM_INLINE void put_levels(const VectorPair* rotated, uint32_t fours, U32 factors,
                               BlockWriter<T> writer) {
    in_blocks<4, 1>(fours, [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
        U32 quants[N];
        unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
            const auto by = bits_as<I16>(spread_bytes<factor_of_byte>(factors));
            factors = bytes_from(factors, factors, 16);
            const auto levels = [&](U32 integers) HEXLOOM_LAMBDA {
                const I16 scaled = multiply_q15(bits_as<I16>(integers), by);
                return words_of(
                    T == Type::Q8_0 ? scaled : lane_smaller<I16>((scaled + 136) >> 4, I16{} + 15));
            };
            const VectorPair apart =
                swap_runs<2>(levels(rotated[first + i].first), levels(rotated[first + i].second));
            const U32 bytes = swap_runs<1>(apart.first, apart.second).first;
            const VectorPair nibbles = swap_runs<16>(bytes, bytes);
            quants[i] = T == Type::Q8_0 ? bytes : nibbles.first | nibbles.second << 4;
        });
        writer.template put<N>(quants);
    });
}

/// False, with nothing written, if a run is too large or too small, or a sum has saturated.
template <Type T>
bool write_fours(const Step& step, const float* values, uint32_t fours, uint8_t* to) {
    constexpr bool has_nibbles = T == Type::Q4_0;
    const bool is_long = step.a == four_blocks;
    U32 largest = largest_of_blocks(values, fours);
    largest = larger_words(largest, bits(exchange<1>(from_bits(largest))));
    largest = is_long ? larger_words(largest, bits(exchange<2>(from_bits(largest)))) : largest;
    alignas(vector_bytes) float factors[lanes];
    store(factors, rough_inverse(from_bits(largest)) * top_integer);
    VectorPair rotated[most_fours];
    const U32 extremes =
        (is_long ? rotate_blocks<four_blocks, has_nibbles>
                 : rotate_blocks<2 * lanes, has_nibbles>)(values, factors, fours, rotated);

    // A block's factor brings its extreme to at most 127, or to -8 in sixteenths. It is a whole
    // number of 2^-15, and the scale follows from that number.
    constexpr float top_level = has_nibbles ? 128 : 127;
    constexpr float units = has_nibbles ? 16 : 1;
    const F32 extreme = to_float(bits_as<I32>(larger_words(extremes >> 1, U32{} + 129)));
    const I32 factor = bits_as<I32>(
        bits(fma(rough_inverse(extreme), top_level * 0x1p15F, 0x1p16F)) >> 7 & 0xFFFFU);
    const F32 unit = from_bits(largest) * (step.a * step.b * (units * 0x1p14F / top_integer));
    const I32 signed_factor = has_nibbles ? ((extremes & 1) != 0 ? factor : -factor) : factor;
    const F32 inverse = rough_inverse(to_float(factor));
    const U32 halves =
        scaled_halves({unit, unit}, {inverse, 0.0F}) ^ (words_of(signed_factor) >> 16 & 0x8000U);
    if (any_lane(~is_moderate<13>(from_bits(largest)) | (extremes >= 2U * INT16_MAX))) {
        return false;
    }
    put_levels<T>(rotated, fours, words_of(signed_factor), {to, halves});
    return true;
}

} // namespace

void write_rotated(const Step& step, Type type, float* values, uint32_t count, uint8_t* to) {
    while (count > 0) {
        const uint32_t fours = smaller(count / four_blocks, most_fours);
        const uint32_t some = fours > 0 ? fours * four_blocks : count;
        if (fours == 0 ||
            !(type == Type::Q8_0 ? write_fours<Type::Q8_0> : write_fours<Type::Q4_0>)(step, values,
                                                                                      fours, to)) {
            hadamard_step(step, some, values, values);
            from_floats(type, values, some, to, info(type).bytes);
        }
        values += some;
        to += size_t{some / lanes} * info(type).bytes;
        count -= some;
    }
}

} // namespace hexloom::HEXLOOM_ISA
