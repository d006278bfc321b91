// The steps that reduce a row before they scale it.

#include "device/kernels/rows/steps.h"
#include "device/simd/math.h"
#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The sum of term(x) over a row. Four running sums hide the latency of an addition, and keep the
/// rounding error down.
template <class Term>
HEXLOOM_INLINE float row_sum(const float* in, uint32_t elements, const Term& term) {
    F32 sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    uint32_t done = 0;
    for (; done + 4 * lanes <= elements; done += 4 * lanes) {
        unrolled<4>([&](size_t i)
                        HEXLOOM_LAMBDA { sums[i] = sums[i] + term(load(in + done + i * lanes)); });
    }
    for_vectors(elements - done, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        sums[0] = sums[0] + first_lanes_or(term(load(in + done + at, count)), count, 0.0F);
    });
    return first_lane(lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3])));
}

} // namespace

float sum_of(const float* values, uint32_t count) {
    if (count < short_row_columns) { // in the order in which many such rows are summed at once
        F32 sum = values[0];
        for (uint32_t i = 1; i < count; ++i) {
            sum = sum + values[i];
        }
        return first_lane(sum);
    }
    return row_sum(values, count, [](F32 x) HEXLOOM_LAMBDA { return x; });
}

void norm_step(const Step& step, uint32_t count, const float* in, float* out) {
    if (step.op == StepOp::SumNorm) {
        const F32 sum = larger(smaller(sum_of(in, count), step.b), step.a);
        transform(in, out, count, [&](F32 x) HEXLOOM_LAMBDA { return x / sum; });
        return;
    }
    const auto size = static_cast<float>(count);
    if (step.op == StepOp::Norm) {
        const F32 mean = sum_of(in, count) / size;
        transform(in, out, count, [&](F32 x) HEXLOOM_LAMBDA { return x - mean; });
        in = out;
    }
    const float squares = row_sum(in, count, [](F32 x) HEXLOOM_LAMBDA { return x * x; });
    const F32 factor = 1 / (step.op == StepOp::L2Norm ? larger(__builtin_sqrtf(squares), step.a)
                                                      : __builtin_sqrtf(squares / size + step.a));
    transform(in, out, count, [&](F32 x) HEXLOOM_LAMBDA { return x * factor; });
}

float alibi_slope(float max_bias, uint32_t head, uint32_t heads) {
    if (max_bias <= 0) {
        return 1;
    }
    const uint32_t whole = 1U << (31 - __builtin_clz(heads));
    const uint32_t halves = head < whole ? 2 * (head + 1) : 2 * (head - whole) + 1;
    return first_lane(exp2(-max_bias * static_cast<float>(halves) / static_cast<float>(2 * whole)));
}

void softmax_step(const Call& call, const Step& step, const Position& at, uint32_t heads,
                  const float* in, float* out, float* buffer) {
    const Tensor mask = call.tensor(step.operand);
    const Tensor sinks = call.tensor(step.second);
    const float* bias = mask ? operand_values(mask, at, buffer) : nullptr;
    const F32 slope = alibi_slope(step.b, at.index[2], heads);
    const F32 scale = step.a;
    const float sink =
        sinks ? read_as<float>(sinks.data + at.index[2] * sinks.stride(0)) : masked_score;

    F32 highest = larger(sink, masked_score);
    for_vectors(at.count, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
        F32 score = max(masked_score, load(in + i, count)) * scale;
        if (bias != nullptr) {
            score = fma(max(masked_score, load(bias + i, count)), slope, score);
        }
        store(out + i, score, count);
        highest = max(highest, first_lanes_or(score, count, masked_score));
    });
    highest = lane_max(highest);

    F32 sum = 0.0F;
    for_vectors(at.count, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
        const F32 weight = exp2((load(out + i, count) - highest) * log2_e);
        const F32 kept = first_lanes_or(weight, count, 0.0F);
        store(out + i, kept, count);
        sum = sum + kept;
    });
    sum = lane_sum(sum);
    if (sinks) {
        sum = sum + exp2((larger(sink, masked_score) - highest) * log2_e);
    }
    const F32 factor = 1 / first_lane(sum);
    transform(out, out, at.count, [&](F32 x) HEXLOOM_LAMBDA { return x * factor; });
}

} // namespace hexloom::HEXLOOM_ISA
