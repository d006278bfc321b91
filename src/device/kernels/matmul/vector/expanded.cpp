// The matmul of the types of quant/expanded_formats.h. One token or many, each span is expanded
// into a panel first, and types whose panels have the same shape share a micro-kernel.

#include "device/kernels/matmul/expand.h"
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

/// The micro-kernel for a float scale on each 16 weights: it adds 32 columns to the totals.
template <int Tokens, int Vectors>
HEXLOOM_INLINE void add_half_blocks(const Panel& panel, size_t group, size_t vector,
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
                    sums[v] = Dot::step(sums[v],
                                        Dot::weights(panel.quants[run * 4 + i][vector + v]), four);
                });
            });
            const int32_t offset = record.sums_of_16[run] * Shape::zero;
            unrolled<Vectors>([&](size_t v) HEXLOOM_LAMBDA {
                const F32 centred = to_float(Dot::widen(sums[v]) - offset);
                const F32 step = from_bits(bits_as<U32>(panel.factors[run][vector + v]));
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
            add_half_blocks(panel, group, vector, records, totals);
        }
        each([](F32 total, float* at) HEXLOOM_LAMBDA { store(at, total); });
    };
    over_panel(strip, span, product);
}

} // namespace

void multiply_expanded(const Call& call, const MatMulParams& params, const Strip& strip) {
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
