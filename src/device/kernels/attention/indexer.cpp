#include "batch/plans/attention.h"

#include "device/exec/kernel.h"
#include "device/kernels/products/panel.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

void pack_keys(const Call& call, uint32_t sequence, uint32_t first, uint32_t count, float* panel) {
    const auto& params = call.params<IndexerParams>();
    const Tensor key = call.tensor(params.key);
    const uint32_t width = key.shape(0);
    const uint8_t* rows[panel_width];
    for (uint32_t i = 0; i < count; ++i) {
        rows[i] = key.row(0, first + i, sequence);
        if (!is_float(key.type())) {
            float* expanded = call.scratch(params.expanded) + size_t{i} * width;
            to_floats(key.type(), rows[i], key.stride(0), width, expanded);
            rows[i] = reinterpret_cast<const uint8_t*>(expanded);
        }
    }
    transpose_to_floats(is_float(key.type()) ? key.type() : Type::F32, rows, count, width,
                        panel_width, panel);
}

/// A lane is a key, so whatever a masked one holds stays in its lane.
void score(const Call& call, const PanelProduct& product, const float* panel, uint32_t sequence,
           uint32_t token, uint32_t first, uint32_t count) {
    const auto& params = call.params<IndexerParams>();
    const Tensor mask = call.tensor(params.mask);
    const Tensor weights = call.tensor(params.weights);
    const auto* factors = weights.row<float>(token, 0, sequence);
    float* scores = call.tensor(params.output).row<float>(token, 0, sequence) + first;
    float bias[panel_width];
    to_floats(mask.type(), mask.repeated_row(token, 0, sequence) + first * mask.stride(0),
              mask.stride(0), count, bias);
    bool any_open = false;
    for (uint32_t i = 0; i < count && !any_open; ++i) {
        any_open = bias[i] != -infinity;
    }
    if (!any_open) {
        fill(scores, count, -infinity);
        return;
    }
    float* dots = call.scratch(params.dots);
    product.multiply(panel, 0, dots);
    for_vectors(count, [&](uint32_t at, uint32_t some) HEXLOOM_LAMBDA {
        F32 sum = 0.0F;
        for (size_t head = 0; head < weights.shape(0); ++head) {
            sum = fma(max(load(dots + head * panel_width + at), 0.0F), factors[head], sum);
        }
        const F32 own = load(bias + at, some);
        const I32 masked = own < -__FLT_MAX__;
        store(scores + at, select(masked, -infinity, sum + select(masked, 0.0F, own)), some);
    });
}

} // namespace

template <> void kernel<IndexerKernel>(Call& call) {
    const auto& params = call.params<IndexerParams>();
    const Tensor query = call.tensor(params.query);
    PanelProduct product(call, params.matrix);
    for (uint32_t task = 0; call.next(task);) {
        const Span keys = take_block(task, params.key_block, call.tensor(params.key).shape(2));
        const Span tokens = take_block(task, params.token_block, query.shape(2));
        const uint32_t sequence = task;
        // Calls use(the first key, how many, their panel).
        const auto each_panel = [&](const auto& use) {
            for (uint32_t done = 0; done < keys.count; done += panel_width) {
                use(keys.first + done, smaller(panel_width, keys.count - done),
                    call.scratch(params.panels) + size_t{done} * query.shape(0));
            }
        };
        each_panel([&](uint32_t first, uint32_t count, float* panel) {
            pack_keys(call, sequence, first, count, panel);
        });
        for (uint32_t token = tokens.first; token < tokens.first + tokens.count; ++token) {
            product.set_left(query.row<float>(0, token, sequence), query.stride(1) / sizeof(float),
                             query.shape(1), query.shape(0));
            each_panel([&](uint32_t first, uint32_t count, const float* panel) {
                score(call, product, panel, sequence, token, first, count);
            });
        }
    }
}

template <> void kernel<IndexerHmxKernel>(Call& call) { kernel<IndexerKernel>(call); }

} // namespace hexloom::HEXLOOM_ISA
