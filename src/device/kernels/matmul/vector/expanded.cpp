// The matmul of the types of quant/expanded_formats.h. Each span is expanded into a panel first,
// and types whose panels have the same shape share a micro-kernel. Only Arm's GEMV does without.

#include "device/kernels/matmul/expand.h"
#include "device/kernels/matmul/vector/gemv_expanded.h"
#include "device/kernels/matmul/vector/spans.h"
#include "device/kernels/quant/expanded_formats.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

template <class Shape> void multiply_panel(const Strip& strip, uint32_t span, const Panel& panel) {
    const auto product = [&]<int Tokens>(Constant<Tokens>, const uint8_t* const* records,
                                         size_t vector, float* sums) HEXLOOM_LAMBDA {
        MicroKernel<Shape, panel_pass_vectors, Tokens, Packed<Shape>>(
            {&panel, records[0], Tokens * record_bytes}, vector, records, sums, strip.sums_stride)
            .add_span(1);
    };
    over_panel(strip, span, product);
}

/// The micro-kernel for a float scale on each 16 weights: it adds 32 columns to the totals. Their
/// weights are quants(plane, vector) and steps(half, vector).
template <int Tokens, int Vectors>
HEXLOOM_INLINE void add_half_blocks(const auto& quants, const auto& steps, size_t group,
                                    const uint8_t* const* records, F32 (&totals)[Tokens][Vectors]) {
    using Shape = quant::NVFP4::Shape;
    using Dot = Isa::Dot<Shape::largest>;
    static_assert(Dot::chain >= 4);
    unrolled<Tokens>([&](int t) HEXLOOM_LAMBDA {
        const auto& record = *reinterpret_cast<const HalfBlockRecord*>(records[t]);
        F32 scaled[Vectors] = {};
        unrolled<2>([&](size_t half) HEXLOOM_LAMBDA {
            const size_t run = 2 * group + half;
            I32 sums[Vectors] = {};
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                const auto four = Dot::activations(record.values + run * 16 + i * 4);
                unrolled<Vectors>([&](size_t v) HEXLOOM_LAMBDA {
                    sums[v] = Dot::step(sums[v], Dot::weights(quants(half * 4 + i, v)), four);
                });
            });
            const int32_t offset = record.sums_of_16[run] * Shape::zero;
            unrolled<Vectors>([&](size_t v) HEXLOOM_LAMBDA {
                const F32 centred = to_float(Dot::widen(sums[v]) - offset);
                const F32 step = steps(half, v);
                scaled[v] = half == 0 ? centred * step : fma(centred, step, scaled[v]);
            });
        });
        unrolled<Vectors>([&](int v) HEXLOOM_LAMBDA {
            totals[t][v] = fma(scaled[v], record.scale[group], totals[t][v]);
        });
    });
}

template <>
void multiply_panel<quant::NVFP4::Shape>(const Strip& strip, uint32_t span, const Panel& panel) {
    const size_t groups = strip.columns_of(span) / 32;
    const auto product = [&]<int Tokens>(Constant<Tokens>, const uint8_t* const* records,
                                         size_t vector, float* sums) HEXLOOM_LAMBDA {
        F32 totals[Tokens][panel_pass_vectors];
        const auto each = [&](const auto& body) HEXLOOM_LAMBDA {
            unrolled_grid<Tokens, panel_pass_vectors>([&](size_t t, size_t v) HEXLOOM_LAMBDA {
                body(totals[t][v],
                     aligned_in_scratchpad(sums + t * strip.sums_stride + (vector + v) * lanes));
            });
        };
        each([](F32& total, const float* at) HEXLOOM_LAMBDA { total = load(at); });
#pragma GCC unroll 1
        for (size_t group = 0; group < groups; ++group) {
            add_half_blocks(
                [&](size_t plane, size_t v)
                    HEXLOOM_LAMBDA { return panel.quants[group * 8 + plane][vector + v]; },
                [&](size_t half, size_t v) HEXLOOM_LAMBDA {
                    return from_bits(bits_as<U32>(panel.factors[2 * group + half][vector + v]));
                },
                group, records, totals);
        }
        each([](F32 total, float* at) HEXLOOM_LAMBDA { store(at, total); });
    };
    over_panel(strip, span, product);
}

#ifdef HEXLOOM_NEON
template <class Q> void gemv_span(const Strip& strip, uint32_t span, const uint8_t* tiles) {
    Expanding<Q>::add_span(strip, span, tiles);
}

template <> void gemv_span<quant::NVFP4>(const Strip& strip, uint32_t span, const uint8_t* tiles) {
    using Q = quant::NVFP4;
    constexpr int vectors = 4;
    constexpr int groups = Q::Shape::block / 32;
    constexpr size_t bytes = Tiles<Q>::pitch * vectors / tile_vectors;
    const uint8_t* record = strip.record(0, span);
    size_t ahead = bytes_in_flight;
#pragma GCC unroll 1
    for (size_t first = 0; first < tile_vectors; first += vectors) {
        F32 totals[1][vectors];
        unrolled<vectors>([&](size_t v) HEXLOOM_LAMBDA {
            totals[0][v] = load(strip.sums + (first + v) * lanes);
        });
        for (size_t block = 0; block < strip.columns_of(span) / Q::Shape::block;
             ++block, ahead += bytes) {
            const auto rows = [&](size_t v)
                                  HEXLOOM_LAMBDA { return Tiles<Q>{tiles}.at(block, first + v); };
            unrolled<groups>([&](int group) HEXLOOM_LAMBDA {
                prefetch_share<bytes, groups>(tiles, ahead, group);
                add_half_blocks(
                    [&](int plane, size_t v)
                        HEXLOOM_LAMBDA { return Q::quants(rows(v), group * 8 + plane); },
                    [&](int half, size_t v)
                        HEXLOOM_LAMBDA { return Q::step(rows(v), group * 2 + half); },
                    block * groups + group, &record, totals);
            });
        }
        unrolled<vectors>([&](size_t v) HEXLOOM_LAMBDA {
            store(strip.sums + (first + v) * lanes, totals[0][v]);
        });
    }
}
#endif

} // namespace

void multiply_expanded(const Call& call, const MatMulParams& params, const Strip& strip) {
#ifdef HEXLOOM_NEON
    if (strip.tokens == 1) {
        void (*gemv)(const Strip&, uint32_t, const uint8_t*) = nullptr;
        quant::Expanded::with(strip.type, [&]<class Q>(Q) HEXLOOM_LAMBDA { gemv = gemv_span<Q>; });
        each_span(call, params, strip, [&](uint32_t span, const uint8_t* tiles, Panel& /*panel*/) {
            gemv(strip, span, tiles);
        });
        return;
    }
#endif
    void (*multiply)(const Strip&, uint32_t, const Panel&) = nullptr;
    quant::Expanded::with(strip.type, [&]<class Q>(Q) HEXLOOM_LAMBDA {
        multiply = multiply_panel<typename Q::Shape>;
    });
    Expand* const expand = expansion_of(strip.type);
    each_span(call, params, strip, [&](uint32_t span, const uint8_t* tiles, Panel& panel) {
        expand(tiles, strip.columns_of(span), strip.codebook, panel);
        multiply(strip, span, panel);
    });
}

} // namespace hexloom::HEXLOOM_ISA
