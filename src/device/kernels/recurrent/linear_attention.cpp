// A task takes one head's state through all tokens of one sequence. After the first token the state
// lies in the op's result.

#include "batch/plans/recurrent.h"
#include "device/exec/kernel.h"
#include "device/simd/shuffle.h"
#include "device/simd/subnormals.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// One head's rows for one token.
struct Token {
    uint32_t width;
    const float *query, *key, *value, *decay, *bonus, *removal, *replacement;
    float* output;
};

/// For RWKV-6 and gated linear attention, whose state has a row for each key.
template <bool Bonus>
void advance_by_keys(const Token& token, float scale, const float* from, float* to) {
    for_vectors(token.width, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        const F32 value = load(token.value + at, count);
        F32 sum = 0.0F;
        for (size_t i = 0, place = at; i < token.width; ++i, place += token.width) {
            const F32 update = value * token.key[i];
            const F32 before = load(from + place, count);
            const F32 after = fma(before, token.decay[i], update);
            sum = fma(Bonus ? fma(update, token.bonus[i], before) : after, token.query[i], sum);
            store(to + place, after, count);
        }
        store(token.output + at, sum * scale, count);
    });
}

/// For RWKV-7, whose state has a row for each value.
void advance_by_values(const Token& token, const float* from, float* to) {
    for (size_t i = 0; i < token.width; ++i, from += token.width, to += token.width) {
        F32 removed = 0.0F;
        for_vectors(token.width, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            removed = fma(load(from + at, count), load(token.removal + at, count), removed);
        });
        removed = lane_sum(removed);
        F32 sum = 0.0F;
        for_vectors(token.width, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            const F32 kept = fma(load(from + at, count), load(token.decay + at, count),
                                 load(token.key + at, count) * token.value[i]);
            const F32 after = fma(removed, load(token.replacement + at, count), kept);
            store(to + at, after, count);
            sum = fma(after, load(token.query + at, count), sum);
        });
        token.output[i] = first_lane(lane_sum(sum));
    }
}

} // namespace

template <> void kernel<LinearAttentionKernel>(Call& call) {
    const SubnormalsAsZero flushed;
    const auto& params = call.params<LinearAttentionKernel>();
    const Tensor output = call.tensor(params.output);
    for (uint32_t task = 0; call.next(task);) {
        const uint32_t head = task % output.shape(1);
        const uint32_t sequence = task / output.shape(1);
        const auto row = [&](Operand operand, uint32_t i1, uint32_t i2) {
            const Tensor tensor = call.tensor(operand);
            return tensor ? reinterpret_cast<float*>(tensor.repeated_row(i1, i2, sequence))
                          : nullptr;
        };
        const float* from = row(params.state, 0, head);
        float* to = row(params.next_state, 0, head);
        for (uint32_t i = 0; i < output.shape(2); ++i, from = to) {
            const Token token{output.shape(0),
                              row(params.query, head, i),
                              row(params.key, head, i),
                              row(params.value, head, i),
                              row(params.decay, head, i),
                              row(params.bonus, head, i),
                              row(params.removal, head, i),
                              row(params.replacement, head, i),
                              row(params.output, head, i)};
            if (token.removal != nullptr) {
                advance_by_values(token, from, to);
            } else if (token.bonus != nullptr) {
                advance_by_keys<true>(token, params.scale, from, to);
            } else {
                advance_by_keys<false>(token, params.scale, from, to);
            }
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
