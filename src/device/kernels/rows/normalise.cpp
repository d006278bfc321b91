// The steps that reduce a row before they scale it.

#include "device/exec/target.h"
#include "device/kernels/rows/steps.h"
#include "device/simd/long_sum.h"
#include "device/simd/math.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The most elements that `row_sum` is given.
constexpr uint32_t summed_run = 4 * lanes * short_sum_terms;

/// The sum of term(x) over a run, in every lane. Four running sums hide the latency of an addition,
/// and keep the rounding error down.
template <class Term>
HEXLOOM_INLINE F32 row_sum(const float* in, uint32_t elements, const Term& term) {
    F32 sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    uint32_t done = 0;
    for (; done + 4 * lanes <= elements; done += 4 * lanes) {
        unrolled<4>([&](size_t i)
                        HEXLOOM_LAMBDA { sums[i] = sums[i] + term(load(in + done + i * lanes)); });
    }
    for_vectors(elements - done, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        sums[0] = sums[0] + first_lanes_or(term(load(in + done + at, count)), count, 0.0F);
    });
    return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

HEXLOOM_INLINE F32 squares_of(const float* values, uint32_t count) {
    return row_sum(values, count, [](F32 x) HEXLOOM_LAMBDA { return x * x; });
}

float sum_of_squares(const float* values, uint32_t count) {
    return long_sum(count, summed_run, [&](uint32_t first, uint32_t some) HEXLOOM_LAMBDA {
        return first_lane(squares_of(values + first, some));
    });
}

/// Hexagon's scalar unit takes a root in software, in over 100 packets. So its vector unit does
/// that, within the range in which Newton's steps are safe.
bool takes_vector_root(const Step& step, float squares) {
    return has_hexagon_loops && step.op == StepOp::RmsNorm && step.a > 0x1p-100F &&
           step.a < 0x1p100F && squares < 0x1p100F;
}

// Softmax takes scores up to the largest float. Qfloat has no infinity, so there they are counted
// in a unit that leaves room for their differences, and for a finite score below them all.
constexpr float largest_float = __FLT_MAX__;
constexpr float least_score = Isa::qfloat ? -largest_float / 4 : -largest_float;
constexpr float no_score = Isa::qfloat ? -largest_float / 2 : -infinity;

/// A power of two, at least eight times the scale of the scores and of the mask.
HEXLOOM_INLINE float score_unit(float scale) {
    const float size = smaller(larger(__builtin_fabsf(scale), 1.0F), 0x1p100F);
    return Isa::qfloat ? 16 * bits_as<float>(bits_as<uint32_t>(size) & 0x7F800000U) : 1;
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
    return long_sum(count, summed_run, [&](uint32_t first, uint32_t some) HEXLOOM_LAMBDA {
        return first_lane(row_sum(values + first, some, [](F32 x) HEXLOOM_LAMBDA { return x; }));
    });
}

void norm_step(const Step& step, uint32_t count, const float* in, float* out) {
    if (step.op == StepOp::SumNorm) {
        const F32 sum = larger(smaller(sum_of(in, count), step.b), step.a);
        transform(in, out, count, [&](F32 x) HEXLOOM_LAMBDA { return x / sum; });
        return;
    }
    const auto size = static_cast<float>(count);
    const auto subtract = [&](F32 level) HEXLOOM_LAMBDA {
        transform(in, out, count, [&](F32 x) HEXLOOM_LAMBDA { return x - level; });
        in = out;
    };
    float mean = 0;
    float squares = 0;
    bool undefined = false;
    const auto centre = [&]() HEXLOOM_LAMBDA {
        if (step.op == StepOp::Norm) {
            mean = sum_of(in, count) / size;
            if (Isa::qfloat && !(__builtin_fabsf(mean) < 0x1p90F)) {
                undefined = undefined || has_nonfinite(in, count);
            }
            subtract(mean);
        }
        squares = sum_of_squares(in, count);
    };
    const auto spread_is_below = [&](float square_of_share) {
        return mean != 0 && !(squares > mean * square_of_share * mean * size);
    };
    centre();
    if (spread_is_below(0x1p-20F)) { // a constant row must come out as zeros
        subtract(in[0]);
        centre();
    }
    if (spread_is_below(0x1p-4F)) { // the rounding of the mean shows. ggml sums in doubles
        centre();
    }
    if (undefined || (Isa::qfloat && !(squares < 0x1p120F) && has_nonfinite(in, count))) {
        fill(out, count, not_a_number);
        return;
    }
    if (takes_vector_root(step, squares)) {
        // No load could move up past a store, so several come first.
        constexpr int group = 8;
        const F32 factor = rms_factor(squares, count, step.a);
#pragma GCC unroll 1
        for (; count >= group * lanes; count -= group * lanes) {
            F32 some[group];
            unrolled<group>([&](size_t i)
                                HEXLOOM_LAMBDA { some[i] = load(in + i * lanes) * factor; });
            unrolled<group>([&](size_t i) HEXLOOM_LAMBDA { store(out + i * lanes, some[i]); });
            in += size_t{group} * lanes;
            out += size_t{group} * lanes;
        }
        scale_floats(in, out, count, factor);
        return;
    }
    float epsilon = step.a;
    if (!(squares < 0x1p120F)) { // the sum may have overflowed, and no norm depends on the scale
        scale_floats(in, out, count, 0x1p-80F);
        in = out;
        squares = sum_of_squares(in, count);
        epsilon = epsilon * 0x1p-80F * (step.op == StepOp::L2Norm ? 1 : 0x1p-80F);
    }
    const F32 factor = 1 / (step.op == StepOp::L2Norm ? larger(__builtin_sqrtf(squares), epsilon)
                                                      : __builtin_sqrtf(squares / size + epsilon));
    scale_floats(in, out, count, factor);
}

bool find_rms_factor(const Step& step, uint32_t count, F32 squares, F32& factor) {
    factor = rms_factor(squares, count, step.a);
    return takes_vector_root(step, first_lane(squares));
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
    const float unit = score_unit(step.a);
    const float per_unit = bits_as<float>((254U << 23) - bits_as<uint32_t>(unit));
    const F32 slope = alibi_slope(step.b, at.index[2], heads) * per_unit;
    const F32 scale = step.a * per_unit;
    const float sink =
        sinks ? read_as<float>(sinks.data + at.index[2] * sinks.stride(0)) * per_unit : no_score;

    F32 highest = larger(sink, least_score);
    I32 undefined{};
    for_vectors(at.count, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
        F32 lesser = load(in + i, count);
        F32 score = lesser * scale;
        if constexpr (Isa::qfloat) {
            undefined |= is_nonfinite(lesser) & (bits(lesser) != bits(-infinity));
        }
        if (bias != nullptr) {
            score = fma(load(bias + i, count), slope, score);
            lesser = min(lesser, load(bias + i, count));
        }
        score = Isa::qfloat ? select(lesser < -largest_float, no_score, score) : score;
        store(out + i, score, count);
        highest = max(highest, first_lanes_or(score, count, no_score));
    });
    if (Isa::qfloat && any_lane(undefined)) {
        fill(out, at.count, not_a_number);
        return;
    }
    highest = lane_max(highest);

    const F32 to_exponent = log2_e * unit;
    const F32 vanishing = -127 / log2_e * per_unit;
    const auto weight = [&](F32 score) HEXLOOM_LAMBDA {
        return exp2_in_range(max(vanishing, score - highest) * to_exponent);
    };
    const float sum = long_sum(
        at.count, lanes * short_sum_terms, [&](uint32_t first, uint32_t some) HEXLOOM_LAMBDA {
            float* scores = out + first;
            F32 part = 0.0F;
            for_vectors(some, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
                const F32 kept = first_lanes_or(weight(load(scores + i, count)), count, 0.0F);
                store(scores + i, kept, count);
                part = part + kept;
            });
            return first_lane(lane_sum(part));
        });
    const float total = sinks ? sum + first_lane(weight(larger(sink, no_score))) : sum;
    const F32 factor = total == 0 ? 0 : 1 / total; // a row that is all masked gives zeros
    scale_floats(out, out, at.count, factor);
}

} // namespace hexloom::HEXLOOM_ISA
