// Float weights against a few tokens, on the NPU. A whole strip comes by DMA at once, sums stay
// qfloats, and the lanes of all its rows are added up together. Counted, that is two fifths of the
// packets of the dot products in floats.cpp, and keeps up with DMA.

#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/matmul/strip.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t rows_together = 8;

/// Adds neighbouring runs of lanes: those of `a` into the even runs, and of `b` into the odd ones.
template <int Run> HEXLOOM_INLINE F32 folded(F32 a, F32 b) {
    const VectorPair runs = swap_runs<4 * Run>(bits(a), bits(b));
    return from_bits(runs.first) + from_bits(runs.second);
}

/// Clang would otherwise make one zero and copy it for all rows, which from v79 a qfloat must
/// not be.
HEXLOOM_INLINE Unrounded zero_for([[maybe_unused]] const uint8_t* row) {
    U32 zero{};
#ifdef HEXLOOM_SILICON
    __asm__("" : "+v"(zero) : "r"(row));
#endif
    return unrounded(from_bits(zero));
}

/// One vector of weights times the activations at `x`, summed by lane.
template <Type T> struct Products;

template <> struct Products<Type::F32> {
    F32 values;
    explicit Products(const float* x) : values(load(x)) {}
    HEXLOOM_INLINE Unrounded operator()(U32 weights) const {
        return product(from_bits(weights), values);
    }
};

template <> struct Products<Type::BF16> {
    F32 even, odd;
    explicit Products(const float* x) {
        const VectorPair apart = unzip<4>(bits(load(x)), bits(load(x + lanes)));
        even = from_bits(apart.first);
        odd = from_bits(apart.second);
    }
    HEXLOOM_INLINE Unrounded operator()(U32 weights) const {
        return product(from_bits(swap_runs<2>(U32{}, weights).first), even) +
               product(from_bits(weights & 0xFFFF0000U), odd);
    }
};

template <> struct Products<Type::F16> : Products<Type::BF16> {
    using Products<Type::BF16>::Products;
    HEXLOOM_INLINE Unrounded operator()(U32 weights) const {
        return finite_half(weights, false) * unrounded(even) +
               finite_half(weights, true) * unrounded(odd);
    }
};

/// Of the piece's rows from `top`. Lane i gets a part of the sum of row i % 8.
template <Type T> HEXLOOM_INLINE F32 dots_of(const Piece& piece, uint32_t top, const float* x) {
    const uint8_t* rows[rows_together];
    Unrounded sums[rows_together];
    unrolled<rows_together>([&](uint32_t i) HEXLOOM_LAMBDA {
        rows[i] = piece.row(top + i);
        sums[i] = zero_for(rows[i]);
    });
    const auto add = [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
        unrolled<N>([&](size_t at) HEXLOOM_LAMBDA {
            const Products<T> times(x + (first + at) * (vector_bytes / info(T).bytes));
            unrolled<rows_together>([&](uint32_t i) HEXLOOM_LAMBDA {
                sums[i] = sums[i] + times(read_aligned<U32>(rows[i] + at * vector_bytes));
            });
        });
        unrolled<rows_together>([&](uint32_t i) HEXLOOM_LAMBDA { rows[i] += N * vector_bytes; });
    };
    // With one vector of F32 at a time, the sums would wait for their products.
    constexpr uint32_t together = T == Type::F32 ? 4 : 1;
    const uint32_t vectors = ceil_div(piece.row_bytes, vector_bytes);
    uint32_t at = 0;
#if __HVX_ARCH__ >= 79
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
    for (; together > 1 && at + together <= vectors; at += together) {
        add(Constant<together>{}, at);
    }
#if __HVX_ARCH__ >= 79
#pragma clang loop pipeline(disable)
#endif
#pragma GCC unroll 1
    for (; at < vectors; ++at) {
        add(Constant<1>{}, at);
    }
    const auto two = [&](size_t i) HEXLOOM_LAMBDA {
        return folded<1>(rounded(sums[i]), rounded(sums[i + 1]));
    };
    return folded<4>(folded<2>(two(0), two(2)), folded<2>(two(4), two(6)));
}

template <Type T>
__attribute__((noinline)) void add_dots(const Piece& piece, const float* x, float* sums) {
    F32 parts[tile_rows / rows_together];
#pragma GCC unroll 1
    for (uint32_t top = 0; top < tile_rows; top += rows_together) {
        parts[top / rows_together] = top < piece.rows ? dots_of<T>(piece, top, x) : 0.0F;
    }
    const F32 all = folded<16>(folded<8>(parts[0], parts[1]), folded<8>(parts[2], parts[3]));
    store(sums, load(sums) + first_lanes_or(all, piece.rows, 0.0F));
}

void multiply_float_strip(const Call& call, const MatMulParams& params, const Strip& strip) {
    const uint32_t bytes = row_bytes(strip.type, strip.columns);
    const bool wide = strip.type == Type::F32;
    const auto piece_at = [&](uint32_t i) HEXLOOM_LAMBDA {
        const uint32_t left = i * float_strip_row_bytes;
        return Piece{strip.weights + left, strip.rows, smaller(float_strip_row_bytes, bytes - left),
                     strip.row_stride, call.reads_clean()};
    };
    const auto use = [&](size_t i, const Piece& piece) HEXLOOM_LAMBDA {
        const size_t column = i * float_strip_row_bytes / (wide ? 4 : 2);
        for (uint32_t token = 0; token < strip.tokens; ++token) {
            add_float_dots(strip.type, piece,
                           reinterpret_cast<const float*>(strip.record(token, 0)) + column,
                           strip.sums + token * strip.sums_stride);
        }
    };
    stream(call, params.stream, ceil_div(bytes, float_strip_row_bytes), piece_at, use);
}

} // namespace

void add_float_dots(Type type, const Piece& rows, const float* values, float* sums) {
    const auto add = type == Type::F32   ? add_dots<Type::F32>
                     : type == Type::F16 ? add_dots<Type::F16>
                                         : add_dots<Type::BF16>;
    add(rows, values, sums);
}

template <> void kernel<MatmulFloatStripsKernel>(Call& call) {
    run_strips(call, multiply_float_strip);
}

} // namespace hexloom::HEXLOOM_ISA
