#include "device/kernels/rows/steps.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Which of a token's four positions turns the pair at this place within the sections.
uint32_t section_of(const RopeParams& rope, uint32_t place) {
    if (rope.mode == RopeMode::Interleaved) {
        return place < 3 * rope.sections[place % 3] ? place % 3 : 3;
    }
    uint32_t section = 0;
    for (; section < 3 && place >= rope.sections[section]; ++section) {
        place -= rope.sections[section];
    }
    return section;
}

/// Each pair's angle comes from the last by one multiplication. ggml rounds that way, and at large
/// positions the rounding shows.
void plain_angles(const RopeParams& rope, const Tensor& positions, uint32_t token, uint32_t tokens,
                  float* angles) {
    const auto position = [&](size_t section) {
        const size_t index = token + section * tokens;
        return static_cast<float>(read_as<int32_t>(positions.data + index * positions.stride(0)));
    };
    if (rope.mode <= RopeMode::Neox) {
        float angle = position(0);
        const float ratio = rope.angle_ratio;
        for (uint32_t pair = 0, pairs = rope.pairs; pair < pairs; ++pair, angle *= ratio) {
            angles[pair] = angle;
        }
        return;
    }
    const uint32_t* sizes = rope.sections;
    const uint32_t starts[4] = {0, sizes[0], sizes[0] + sizes[1], sizes[0] + sizes[1] + sizes[2]};
    float angle[4] = {position(0), position(1), position(2), position(3)};
    for (uint32_t pair = 0; pair < rope.pairs; ++pair) {
        const uint32_t place = pair % (starts[3] + sizes[3]);
        for (uint32_t i = 0; rope.mode == RopeMode::Vision && i < 4; ++i) {
            if (place == starts[i]) {
                angle[i] = position(i);
                break;
            }
        }
        angles[pair] = angle[section_of(rope, place)];
        for (float& next : angle) {
            next *= rope.angle_ratio;
        }
    }
}

HEXLOOM_INLINE void store_interleaved(float* to, F32 even, F32 odd, uint32_t pairs) {
    store(to, shuffle<pattern::zip<0>>(even, odd), smaller(2 * pairs, lanes));
    if (2 * pairs > lanes) {
        store(to + lanes, shuffle<pattern::zip<lanes / 2>>(even, odd), 2 * pairs - lanes);
    }
}

} // namespace

// Where neighbours pair up, the table has a cosine and a signed sine for each column, so that
// out = value * cosine + partner * sine.
const float* rope_angles(const Call& call, const Step& step, const RopeParams& rope, uint32_t token,
                         uint32_t tokens, float* angles) {
    if (rope.has_table != 0) {
        return call.tensor(step.operand).row<float>(token);
    }
    const uint32_t pairs = rope.pairs;
    float* cosines = angles;
    float* sines = angles + size_t{2} * pairs;
    plain_angles(rope, call.tensor(step.operand), token, tokens, cosines);
    if (const Tensor factors = call.tensor(step.second)) {
        for (size_t pair = 0; pair < pairs; ++pair) {
            cosines[pair] /= read_as<float>(factors.data + pair * factors.stride(0));
        }
    }
    for (uint32_t pair = 0; rope.extrapolation != 0 && pair < pairs; ++pair) {
        const float ramp = (static_cast<float>(pair) - rope.ramp_start) / rope.ramp_length;
        const float mix = (1 - smaller(1.0F, larger(0.0F, ramp))) * rope.extrapolation;
        cosines[pair] = rope.frequency_scale * cosines[pair] * (1 - mix) + cosines[pair] * mix;
    }
    for (uint32_t pair = 0; rope.extrapolation == 0 && rope.frequency_scale != 1 && pair < pairs;
         ++pair) {
        cosines[pair] *= rope.frequency_scale;
    }
    // From the end, since the table may be wider than the angles that it replaces.
    for (size_t at = align_up(pairs, lanes); at > 0;) {
        at -= lanes;
        const uint32_t count = smaller<uint32_t>(lanes, pairs - at);
        const SineCosine turn = sine_cosine(load(cosines + at, count));
        const F32 cosine = turn.cosine * rope.magnitude;
        const F32 sine = turn.sine * (rope.magnitude * rope.direction);
        if (rope.mode == RopeMode::Normal) {
            store_interleaved(cosines + 2 * at, cosine, cosine, count);
            store_interleaved(sines + 2 * at, -sine, sine, count);
        } else {
            store(cosines + at, cosine, count);
            store(sines + at, sine, count);
        }
    }
    return angles;
}

void rope_step(const RopeParams& rope, const float* angles, uint32_t count, const float* in,
               float* out) {
    const uint32_t pairs = rope.pairs;
    const uint32_t end = rope.first + 2 * pairs;
    if (in != out) {
        copy_floats(in, out, rope.first);
        copy_floats(in + end, out + end, count - end);
    }
    in += rope.first;
    out += rope.first;
    const float* sines = angles + size_t{2} * pairs;
    if (rope.mode == RopeMode::Normal) {
        for_vectors(2 * pairs, [&](uint32_t at, uint32_t some) HEXLOOM_LAMBDA {
            const F32 x = load(in + at, some);
            store(out + at,
                  fma(x, load(angles + at, some), exchange<1>(x) * load(sines + at, some)), some);
        });
        return;
    }
    for_vectors(pairs, [&](uint32_t at, uint32_t some) HEXLOOM_LAMBDA {
        const F32 x = load(in + at, some);
        const F32 y = load(in + pairs + at, some);
        const F32 cosine = load(angles + at, some);
        const F32 sine = load(sines + at, some);
        store(out + at, fma(x, cosine, -(y * sine)), some);
        store(out + pairs + at, fma(y, cosine, x * sine), some);
    });
}

} // namespace hexloom::HEXLOOM_ISA
