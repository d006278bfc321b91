#include "device/kernels/matmul/strip.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Rounds `Count` values to bytes that use the range -127 to 127, and returns their scale.
template <uint32_t Count> HEXLOOM_INLINE float quantise_group(const float* values, int8_t* to) {
    // As integers, magnitudes order the same way, and a NaN wins: it reaches the scale.
    U32 highest{};
    for (uint32_t at = 0; at < Count; at += lanes) {
        highest = lane_larger(bits(abs(load(values + at))), highest);
    }
    const float largest = first_lane(from_bits(across_words(highest, lane_larger<U32>)));
    const F32 factor = largest > 0x1p-120F ? 127 / largest : 0.0F;
    for (uint32_t at = 0; at < Count; at += lanes) {
        Isa::store_i8(to + at, round(load(values + at) * factor));
    }
    return largest * (1.0F / 127);
}

void write_record(const float* values, uint32_t count, BlockRecord& record) {
    for (size_t i = 0; i < count / 32; ++i) {
        record.scale[i] = quantise_group<32>(values + i * 32, record.values + i * 32);
    }
    for (size_t i = 0; i < count / 32; ++i) {
        const int8_t* group = record.values + i * 32;
        const int32_t sum = Isa::sum_16_bytes(group) + Isa::sum_16_bytes(group + 16);
        record.scaled_sum[i] = record.scale[i] * static_cast<float>(sum);
    }
}

void write_record(const float* values, uint32_t count, HalfBlockRecord& record) {
    for (size_t i = 0; i < count / 32; ++i) {
        record.scale[i] = quantise_group<32>(values + i * 32, record.values + i * 32);
    }
    for (size_t i = 0; i < count / 16; ++i) {
        record.sums_of_16[i] = static_cast<int16_t>(Isa::sum_16_bytes(record.values + i * 16));
    }
}

void write_record(const float* values, SuperBlockRecord& record) {
    record.scale = quantise_group<span_columns>(values, record.values);
    for (size_t i = 0; i < 8; ++i) {
        const int32_t first = Isa::sum_16_bytes(record.values + i * 32);
        const int32_t second = Isa::sum_16_bytes(record.values + i * 32 + 16);
        record.sums_of_16[2 * i] = static_cast<int16_t>(first);
        record.sums_of_16[2 * i + 1] = static_cast<int16_t>(second);
        record.sums_of_32[i] = static_cast<int16_t>(first + second);
    }
}

} // namespace

void store_activations(const MatMulParams& params, const float* values, uint32_t column,
                       uint32_t count, uint8_t* token) {
    if (params.format == ActivationFormat::Floats) {
        float* to = reinterpret_cast<float*>(token) + column;
        const bool padded = params.whole_vectors != 0;
        for_vectors(count, [&](uint32_t i, uint32_t some) HEXLOOM_LAMBDA {
            store(to + i, load(values + i, some), padded ? lanes : some);
        });
        return;
    }
    for (uint32_t done = 0; done < count; done += span_columns) {
        uint8_t* record = token + size_t{(column + done) / span_columns} * params.span_stride;
        const uint32_t some = smaller(span_columns, count - done);
        // The sums read the bytes back, which must not wait for a line that another core has.
        alignas(cache_line) uint8_t near[record_bytes];
        uint8_t* to = has_dma ? record : near;
        if (params.format == ActivationFormat::Blocks) {
            write_record(values + done, some, *reinterpret_cast<BlockRecord*>(to));
        } else if (params.format == ActivationFormat::HalfBlocks) {
            write_record(values + done, some, *reinterpret_cast<HalfBlockRecord*>(to));
        } else {
            write_record(values + done, *reinterpret_cast<SuperBlockRecord*>(to));
        }
        if constexpr (!has_dma) {
            __builtin_memcpy(record, near, record_bytes);
        }
    }
}

bool is_nonfinite_token(const MatMulParams& params, const uint8_t* token) {
    const uint32_t columns = params.activations.shape[0];
    if (params.format == ActivationFormat::Floats) {
        return has_nonfinite(reinterpret_cast<const float*>(token), columns);
    }
    static_assert(offsetof(BlockRecord, scale) == offsetof(HalfBlockRecord, scale));
    const bool super = params.format == ActivationFormat::SuperBlocks;
    token += super ? offsetof(SuperBlockRecord, scale) : offsetof(BlockRecord, scale);
    I32 found{};
    for (uint32_t done = 0; done < columns; done += span_columns, token += params.span_stride) {
        const uint32_t count = super ? 1 : smaller(span_columns, columns - done) / 32;
        found |= is_nonfinite(load(reinterpret_cast<const float*>(token), count));
    }
    return any_lane(found);
}

} // namespace hexloom::HEXLOOM_ISA
