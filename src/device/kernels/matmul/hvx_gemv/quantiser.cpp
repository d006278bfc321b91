// The GEMV's quantiser. A block of 32 values is one vector, so the maxima of 32 blocks are gathered
// into one, and a single vector division gives all their factors.

#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/products/hmx/pack.h"
#include "device/simd/nonfinite.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

static_assert(gemv_quantiser_columns == 32 * lanes && lanes == 32);
/// Four blocks are a vector of bytes.
constexpr uint32_t quads = 8;
/// A block whose largest value is below this becomes zeros: 127 over it could overflow.
constexpr float least_largest = 0x1p-120F;

/// Each reduces neighbouring lanes: those of `a` give the first half, and those of `b` the second.
HEXLOOM_INLINE U32 pair_maxima(U32 a, U32 b) {
    const VectorPair apart = unzip<4>(a, b);
    // As integers, magnitudes order the same way as floats, and a NaN wins: it reaches the scale.
    return larger_as<I32>(apart.first, apart.second);
}
HEXLOOM_INLINE U32 pair_sums(U32 a, U32 b) {
    const VectorPair apart = unzip<4>(a, b);
    return apart.first + apart.second;
}

/// Rounds values from -127 to 127 to the nearest, and leaves that plus 128 in the low byte. From
/// 256 to 512 a float has 15 bits after the point, so qfloat's error in the last one moves only
/// ties.
HEXLOOM_INLINE U32 offset_byte(F32 values, F32 factor) {
    return bits(fma(values, factor, 384.5F)) >> 15;
}

void quantise_group(const GemvPlan& plan, const float* values, uint32_t blocks, uint8_t* row,
                    uint32_t column) {
    const uint32_t used = ceil_div(blocks, 4);
    // The last block stands in for those that are missing.
    const auto block = [&](size_t number) HEXLOOM_LAMBDA {
        return load(values + smaller<size_t>(number, blocks - 1) * lanes);
    };
    U32 partial[quads];
#pragma GCC unroll 1
    for (size_t quad = used; quad < quads; ++quad) {
        partial[quad] = U32{};
        __asm__(""); // or this becomes a call of the scalar memset
    }
    for (size_t quad = 0; quad < used; ++quad) {
        const auto size = [&](size_t i) HEXLOOM_LAMBDA { return bits(abs(block(4 * quad + i))); };
        partial[quad] = pair_maxima(pair_maxima(size(0), size(1)), pair_maxima(size(2), size(3)));
    }
    const auto of_four = [&](size_t first, auto reduce) HEXLOOM_LAMBDA {
        return reduce(reduce(partial[first], partial[first + 1]),
                      reduce(partial[first + 2], partial[first + 3]));
    };
    F32 largest = from_bits(pair_maxima(of_four(0, pair_maxima), of_four(4, pair_maxima)));
    if (plan.super_blocks != 0) {
        const auto widen = [&](F32 other) HEXLOOM_LAMBDA {
            largest = from_bits(larger_as<I32>(bits(largest), bits(other)));
        };
        widen(exchange<1>(largest));
        widen(exchange<2>(largest));
        widen(exchange<4>(largest));
    }
    alignas(vector_bytes) float factors[lanes];
    store(factors, select(least_largest < largest, F32(127.0F) / largest, 0.0F));
    write_aligned(row + plan.scales_at() + column / 8,
                  keep_nonfinite(largest, largest * (1.0F / 127)).v);

    for (size_t quad = 0; quad < used; ++quad) {
        const auto two = [&](size_t first) HEXLOOM_LAMBDA {
            return unzip<2>(offset_byte(block(first), factors[first]),
                            offset_byte(block(first + 1), factors[first + 1]))
                .first;
        };
        const U32 bytes = unzip<1>(two(4 * quad), two(4 * quad + 2)).first;
        write_aligned(row + column + quad * vector_bytes, bytes ^ 0x80808080U);
        partial[quad] = bits_as<U32>(dot_bytes(bytes, 0x01010101U));
    }
    const U32 early = of_four(0, pair_sums) - 16 * 128;
    const U32 late = of_four(4, pair_sums) - 16 * 128;
    write_aligned(row + plan.sums_at() + column / 8, pair_sums(early, late));
    write_aligned(row + plan.half_sums_at() + column / 8, unzip<2>(early, late).first);
}

} // namespace

void quantise_for_gemv(const GemvPlan& plan, const float* values, uint32_t column, uint32_t count,
                       uint8_t* row) {
    for (uint32_t done = 0; done < count; done += gemv_quantiser_columns) {
        const uint32_t blocks = smaller(gemv_quantiser_columns, count - done) / 32;
        quantise_group(plan, values + done, blocks, row, column + done);
    }
}

void copy_for_gemv(const GemvPlan& plan, const float* values, uint32_t column, uint32_t count,
                   uint8_t* row) {
    F32* to = reinterpret_cast<F32*>(row) + column / lanes;
    for (uint32_t done = 0; done < count; done += gemv_quantiser_columns) {
        F32 mean = 0.0F;
        F32 largest = 0.0F;
        in_blocks<4, 1>(smaller(gemv_quantiser_columns, count - done) / lanes,
                        [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
                            store_group<N>(
                                to + done / lanes + first, 1, [&](size_t i) HEXLOOM_LAMBDA {
                                    const F32 some = load(values + done + (first + i) * lanes);
                                    largest = larger_magnitude(largest, some);
                                    mean = fma(abs(some), 1.0F / gemv_quantiser_columns, mean);
                                    return some;
                                });
                        });
        const F32 power = keep_nonfinite(largest, PowerScale<0>(abs(lane_sum(mean))).up);
        write_aligned(row + plan.scales_at() + (column + done) / 8,
                      across_words(bits(power), larger_as<I32>));
    }
}

} // namespace hexloom::HEXLOOM_ISA
