// Writes the types that a KV cache may have. Each makes ggml's own choices of scale and rounding,
// so that a cache written here is the one that any other backend would have written.

#include "device/exec/target.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/quant/formats.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t block = 32;

struct Range {
    float lowest;
    float highest;

    /// The value of the largest magnitude; of two, the one that comes first.
    [[nodiscard]] float extreme(const float* values) const {
        if (highest != -lowest) {
            return highest > -lowest ? highest : lowest;
        }
        uint32_t first = 0;
        while (first + 1 < block && values[first] != highest && values[first] != lowest) {
            ++first;
        }
        return values[first];
    }
};

Range range_of(const float* values) {
    F32 low = load(values);
    F32 high = low;
    for (uint32_t at = lanes; at < block; at += lanes) {
        low = min(low, load(values + at));
        high = max(high, load(values + at));
    }
    return {-first_lane(lane_max(-low)), first_lane(lane_max(high))};
}

float inverse(float value) { return value != 0 ? 1 / value : 0; }

/// choose((value - base) * factor + offset) for a vector of values, where `choose` gives a level.
/// Values with few digits, as halves have, often lie exactly between two levels, and the last bit
/// of IEEE's rounding decides. Qfloat has another, so such a vector is redone by the scalar unit.
template <class Choose>
HEXLOOM_INLINE I32 levels_of(const float* values, float base, float factor, float offset,
                             const Choose& choose) {
    F32 scaled = (base != 0 ? load(values) - base : load(values)) * factor;
    scaled = offset != 0 ? scaled + offset : scaled;
    if constexpr (Isa::qfloat) {
        const F32 error = (128 + __builtin_fabsf(base * factor)) * 0x1p-21F;
        const I32 below = choose(scaled - error);
        if (!any_lane(below != choose(scaled + error))) {
            return below;
        }
        alignas(vector_bytes) float rounded[lanes];
        store(rounded, load(values)); // a scalar load from the scratchpad would stall
#pragma GCC unroll 1
        for (uint32_t i = 0; i < lanes; ++i) {
            rounded[i] = (rounded[i] - base) * factor + offset;
        }
        return choose(load(rounded));
    }
    return choose(scaled);
}

template <class Q> HEXLOOM_INLINE void write_half(uint8_t* to, int half, float value) {
    LaneU16 halves;
    Isa::store_half(&halves, F32(value).v);
    write_as<uint16_t>(to + quant::half_offset(Q::type, half), halves[0]);
}

template <class Q> void write_nibbles(uint8_t* to, const int8_t* quants) {
    to += quant::word_offset(Q::type, Q::quants_word);
    for (int i = 0; i < 16; ++i) {
        to[i] = static_cast<uint8_t>((quants[i] & 15) | (quants[i + 16] & 15) << 4);
    }
}

void quantise_block(quant::Q8_0 /*format*/, const float* values, uint8_t* to) {
    using Q = quant::Q8_0;
    const Range range = range_of(values);
    const float largest = larger(range.highest, -range.lowest);
    write_half<Q>(to, Q::d_half, largest / 127);
    const float factor = largest > 0x1p-120F ? 127 / largest : 0.0F;
    for (uint32_t at = 0; at < block; at += lanes) {
        Isa::store_i8(
            to + quant::word_offset(Q::type, Q::quants_word) + at,
            levels_of(values + at, 0, factor, 0, [](F32 x) HEXLOOM_LAMBDA { return round(x); }));
    }
}

/// Q4_0, Q4_1, Q5_0 and Q5_1.
template <class Q> void quantise_block(Q /*format*/, const float* values, uint8_t* to) {
    const Range range = range_of(values);
    const float base = Q::has_minimum ? range.lowest : 0;
    const float d = Q::has_minimum ? (range.highest - base) / Q::largest
                                   : range.extreme(values) / static_cast<float>(-Q::zero);
    write_half<Q>(to, Q::d_half, d);
    if constexpr (Q::has_minimum) {
        write_half<Q>(to, Q::m_half, base);
    }
    int8_t quants[block];
    const auto round_down = [](F32 level) HEXLOOM_LAMBDA {
        const F32 bounded = max(min(level, float{Q::largest}), 0.0F);
        const I32 nearest = round(bounded);
        return nearest + (bounded < to_float(nearest));
    };
    for (uint32_t at = 0; at < block; at += lanes) {
        Isa::store_i8(quants + at,
                      levels_of(values + at, base, inverse(d), Q::zero + 0.5F, round_down));
    }
    if constexpr (Q::has_fifth_bits) {
        uint32_t fifth_bits = 0;
        for (uint32_t i = 0; i < block; ++i) {
            fifth_bits |= static_cast<uint32_t>(quants[i] >> 4) << i;
        }
        write_as(to + quant::word_offset(Q::type, Q::fifth_bits_word), fifth_bits);
    }
    write_nibbles<Q>(to, quants);
}

/// Picks the nearest levels for a first scale, then the scale that fits those levels best, with
/// each value weighted by its square.
void quantise_block(quant::IQ4_NL /*format*/, const float* values, uint8_t* to) {
    using Q = quant::IQ4_NL;
    const auto level = [](int i) { return static_cast<float>(quant::iq4_levels[i] - 128); };
    const float extreme = range_of(values).extreme(values);
    const float factor = larger(extreme, -extreme) < 1e-15F ? 0 : 1 / (extreme / level(0));
    const auto nearest_index = [&](F32 scaled) HEXLOOM_LAMBDA {
        I32 index = I32{} + 15;
        for (int i = 0; i < 15; ++i) {
            index += scaled < (level(i) + level(i + 1)) / 2;
        }
        return index;
    };
    int8_t quants[block];
    F32 correlation = 0.0F;
    F32 energy = 0.0F;
    for (uint32_t at = 0; at < block; at += lanes) {
        const F32 x = load(values + at);
        const I32 index = levels_of(values + at, 0, factor, 0, nearest_index);
        const U32 entry = Isa::lookup(quant::iq4_levels, bits_as<U32>(index)) & 0xFFU;
        const F32 nearest = to_float(bits_as<I32>(entry) - 128);
        Isa::store_i8(quants + at, index);
        correlation = fma(x * x * nearest, x, correlation);
        energy = fma(x * x * nearest, nearest, energy);
    }
    const float total = first_lane(lane_sum(energy));
    write_half<Q>(to, Q::d_half,
                  factor != 0 ? first_lane(lane_sum(correlation)) * inverse(total) : 0);
    write_nibbles<Q>(to, quants);
}

} // namespace

void quantise(Type type, const float* from, uint32_t count, uint8_t* to, size_t stride) {
    if constexpr (models_npu) {
        while (type == Type::Q8_0 && stride == info(type).bytes && count >= 4 * block) {
            const uint32_t blocks = smaller(count / (4 * block) * 4, lanes);
            for (uint32_t rest = quantise_fours(from, blocks / 4, to); rest != 0;
                 rest &= rest - 1) {
                const size_t doubtful = __builtin_ctz(rest);
                quantise(type, from + doubtful * block, block, to + doubtful * stride, stride);
            }
            from += size_t{blocks} * block;
            to += blocks * stride;
            count -= blocks * block;
        }
    }
    for (uint32_t at = 0; at < count; at += block, to += stride) {
        quant::CacheFormats::with(
            type, [&](auto format) HEXLOOM_LAMBDA { quantise_block(format, from + at, to); });
    }
}

} // namespace hexloom::HEXLOOM_ISA
