// The GEMV's inner loop for the types with a codebook. Their quants stay in the order in which
// codebook_step.h finds them, and the activations are put in the same.

#include "device/kernels/matmul/hvx_gemv/gemv.h"
#include "device/kernels/matmul/hvx_gemv/planes.h"
#include "device/kernels/quant/codebook_pipeline.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// So many spans of activations are put in order at a time. They lie on the stack, since a scalar
/// load from the scratchpad is slow.
constexpr size_t most_spans = 16;
/// Of a span's scales, or of either kind of its sums.
constexpr size_t span_sum_bytes = span_columns / 8;

/// Places go by half, then by column, then by quad.
template <int SubBlock> constexpr int column_at(int place) {
    const int half = place / 16 % 2;
    const int byte = place % 4;
    const int quad = SubBlock == 32 ? 2 * byte + half : 4 * half + byte % 2 * 2 + byte / 2;
    return place / quant::step_columns * quant::step_columns + 4 * quad + place / 4 % 4;
}

template <int SubBlock, int... Place>
HEXLOOM_INLINE U8 in_order(U8 a, UpTo<0, Place...> /*places*/) {
    return __builtin_shufflevector(a, a, column_at<SubBlock>(Place)...);
}

/// The pipeline's user: it multiplies a tile by a span of activations, in integers.
template <class Q> class Products {
public:
    static constexpr bool keeps_phases = true;

    /// Of the sums, those for the type's sub-blocks.
    HEXLOOM_INLINE void start(const U8* values, const uint8_t* sums) {
        values_ = reinterpret_cast<const uint64_t*>(values);
        sums_ = sums;
    }

    HEXLOOM_INLINE Made fetch(size_t step, size_t half, size_t part) {
        if (part < 2) {
            eights_[part] = values_[step * 4 + half * 2 + part];
        } else if (half < subs) { // a sum of 32 fits the low half of its word
            sum_ = read_aligned<uint16_t>(sums_ + step * 4 + half * 2);
        }
        return {};
    }
    HEXLOOM_INLINE Made open(int half) {
        return half < subs ? words_of(dots_[half] = Isa::dot_pairs(minus_zero_, sum_)) : Made{};
    }
    HEXLOOM_INLINE Made take(int /*step*/, int half, int column, U32 quants) {
        const auto four = static_cast<uint32_t>(eights_[column / 2] >> column % 2 * 32);
        I32& own = dots_[half % subs];
        return words_of(own = Isa::Dot<255>::step(own, quants, four));
    }
    HEXLOOM_INLINE Made read_scales(const quant::Words& b, int step) {
        scales_[0] = b.word(Q::scale_field(2 * step).word);
        scales_[subs - 1] = scales_[0];
        if (step == 0) {
            return {scales_[0], words_of(whole_ = I32{})};
        }
        return {scales_[0], step == quant::tile_steps - 1 ? half_ = coded_half<Q>(b) : scales_[0]};
    }
    /// Q::scale, an instruction at a time.
    HEXLOOM_INLINE Made scale(int step, int sub, int part) {
        if (sub == subs) {
            return {};
        }
        const quant::BitField at = Q::scale_field(2 * step + sub);
        U32& own = scales_[sub];
        switch (part) {
        case 0: return own = quant::moved(own, at.first, 1);
        case 1: return at.first + at.bits == 32 ? own : own &= scale_bits_;
        default: return own |= one_;
        }
    }
    HEXLOOM_INLINE Made close() {
        whole_ = add_times_low_half(whole_, dots_[0], scales_[0]);
        if constexpr (subs == 2) {
            whole_ = add_times_low_half(whole_, dots_[1], scales_[1]);
        }
        return words_of(whole_);
    }

    /// After the tile.
    [[nodiscard]] HEXLOOM_INLINE F32 added_to(F32 total, float scale) const {
        return rounded(fma(product(to_float(whole_), scale), coded_d<Q>(half_), total));
    }

private:
    static constexpr int subs = quant::step_columns / Q::Shape::sub_block;

    U32 minus_zero_ = kept_constant(0x10000U - Q::Shape::zero);
    U32 scale_bits_ = kept_constant((2U << Q::scale_field(0).bits) - 1);
    U32 one_ = kept_constant(1);
    const uint64_t* values_ = nullptr;
    const uint8_t* sums_ = nullptr;
    uint64_t eights_[2] = {};
    uint32_t sum_ = 0;
    I32 dots_[subs] = {};
    U32 scales_[subs] = {};
    I32 whole_{};
    U32 half_{};
};

/// For some spans of all the strips.
template <class Q>
HEXLOOM_INLINE void multiply_spans(const GemvOperands& in, const U32* tables, size_t first,
                                   size_t spans, const U8* ordered) {
    constexpr bool by_sixteens = Q::Shape::sub_block == 16;
    constexpr size_t pitch = Tiles<Q>::pitch;
    const auto* sums = by_sixteens ? reinterpret_cast<const uint8_t*>(in.half_sums)
                                   : reinterpret_cast<const uint8_t*>(in.sums);
    const uint8_t* tile = in.tiles + first * pitch;
    quant::CodebookPipeline<Q, by_sixteens> pipeline(tables, tile);
    Products<Q> products;
#ifdef __HVX__
    __asm__("" : "+r"(ordered)); // knowing its alignment, clang makes each address by itself
#endif
#pragma GCC unroll 1
    for (size_t strip = 0; strip < in.strips; ++strip) {
        const uint8_t* below = strip + 1 < in.strips ? tile + in.blocks * pitch : tile;
        const uint8_t* next = spans > 1 ? tile + pitch : below;
        float* results = in.results + strip * tile_rows;
        size_t span = 0;
#ifdef __HVX__
#pragma clang loop unroll(disable) pipeline(disable) // it is a pipeline already
#endif
        do {
            products.start(ordered + 2 * span, sums + (first + span) * span_sum_bytes);
            pipeline.run_tile(next, products);
            const float scale = in.scales[(first + span) * quant::tile_steps];
            write_aligned(results, products.added_to(read_aligned<Floats>(results), scale).v);
            next = span + 2 < spans ? next + pitch : below;
        } while (__builtin_expect(++span < spans, 1));
        tile = below;
    }
}

template <class Q> void codebook_strips(const GemvOperands& operands) {
    const GemvOperands in = operands;
    if (in.strips == 0) { // the pipeline would start on a tile that is not there
        return;
    }
    const U32* tables = quant::stage_tables(Q::type, in.codebook, in.panel);
    U8 ordered[most_spans * span_columns / vector_bytes];
#pragma GCC unroll 1
    for (size_t first = 0; first < in.blocks; first += most_spans) {
        const size_t spans = smaller<size_t>(most_spans, in.blocks - first);
        const auto* values = reinterpret_cast<const U8*>(in.values + first * span_columns);
#pragma GCC unroll 1
        for (size_t at = 0; at < 2 * spans; at += 2) {
            store_group<2>(ordered + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                return in_order<Q::Shape::sub_block>(values[at + i], UpTo<vector_bytes>{});
            });
        }
        multiply_spans<Q>(in, tables, first, spans, ordered);
    }
}

} // namespace

GemvMicroKernel* codebook_micro_kernel_for(Type weights) {
    GemvMicroKernel* found = nullptr;
    quant::Expanded::with(weights, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        if constexpr (Q::words > 0) {
            found = codebook_strips<Q>;
        }
    });
    return found;
}

} // namespace hexloom::HEXLOOM_ISA
