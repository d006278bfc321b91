#include "device/kernels/attention/hmx/segments.h"

#include "device/kernels/attention/hmx/cache_rows.h"
#include "device/simd/nonfinite.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {

void merge_segments(const Attention& in, uint32_t team, Span heads, uint32_t token,
                    uint32_t sequence) {
    const uint32_t segments = in.call.params<DecodeHmxKernel>().segments;
    Lanes sink(lowest_score);
    for (uint32_t head = 0; in.sinks && head < heads.count; ++head) {
        sink.at[head] = in.sink_score(heads.first + head);
    }
    Partial* live[max_decode_segments];
    uint32_t count = 0;
    F32 highest = max(sink.vector(), lowest_score);
    for (uint32_t segment = 0; segment < segments; ++segment) {
        Partial* part = partial_of(in.call, team * segments + segment);
        if (read_aligned<uint32_t>(&part->total) != 0) {
            live[count++] = part;
            highest = max(part->highest, highest);
        }
    }
    Lanes shares[max_decode_segments];
    F32 total = in.sinks ? exp2(sink.vector() - highest) : 0.0F;
    for (uint32_t i = 0; i < count; ++i) {
        shares[i] = Lanes(exp2(live[i]->highest - highest));
        total = keep_nonfinite(larger_magnitude(abs(total), live[i]->total),
                               fma(live[i]->total, shares[i].vector(), total));
    }
    const Lanes inverse(count > 0 ? F32(1.0F) / total : 0.0F);
    const size_t vectors = in.value.shape(0) / lanes;
    for (uint32_t head = 0; head < heads.count; ++head) {
        auto* to = in.output.row<float>(heads.first + head, token, sequence);
        for (size_t at = 0; at < vectors; ++at) {
            F32 sum = 0.0F;
#pragma GCC unroll 1
            for (uint32_t i = 0; i < count; ++i) {
                sum = fma(live[i]->sums()[head * vectors + at], shares[i].at[head], sum);
            }
            store(to + at * lanes, keep_nonfinite(inverse.at[head], sum * inverse.at[head]));
        }
        for (size_t at = 0; has_alternate_columns(in.value) && at < vectors;
             at += 2, to += 2 * lanes) {
            const VectorPair both = zip<4>(bits(load(to)), bits(load(to + lanes)));
            store(to, from_bits(both.first));
            store(to + lanes, from_bits(both.second));
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
