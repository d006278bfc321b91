#pragma once

// A panel against 16 tokens at a time, on AMX. The unit makes only the exact integer sums, and the
// micro-kernel finishes them as it does its own. So the results have the vector kernels' bits.

#include "device/kernels/matmul/micro_kernel.h"
#include "device/kernels/matmul/strip.h"
#include "device/units/amx.h"

namespace hexloom::HEXLOOM_ISA {

/// Shapes the tiles for an op, for as long as it lives. The thread may be the host program's, and
/// ggml's CPU backend sets its own shapes only once, so they are put back.
class AmxShapes {
public:
    explicit AmxShapes(ActivationFormat format);
    AmxShapes(const AmxShapes&) = delete;
    AmxShapes& operator=(const AmxShapes&) = delete;
    ~AmxShapes();

private:
    AmxConfig earlier_;
};

using AmxSums = I32[amx_tokens][tile_vectors];

/// The quants of a block of 256, each times its sub-block's scale, as a low and a high byte. The
/// unit then sums a whole span before it is drained.
struct ScaledPanel {
    U32 bytes[2][span_columns / 4][tile_vectors];
};
void scale_panel(const Panel& panel, size_t sub_block, ScaledPanel& scaled);

/// Both take the tokens from `first` on. The first gives sums for each 32 columns.
void sum_blocks(const Strip& strip, uint32_t span, uint32_t first, const Panel& panel,
                AmxSums* sums);
void sum_super_block(const Strip& strip, uint32_t span, uint32_t first, const ScaledPanel& panel,
                     AmxSums& sums);

/// A panel whose dot products are already known.
template <class Q> struct Summed : Packed<Q> {
    const AmxSums* sums;
    size_t first_token;

    [[nodiscard]] HEXLOOM_INLINE I32 known_dots(size_t group, size_t token, size_t vector) const {
        return sums[group][first_token + token][vector];
    }
};

/// Returns how many of the strip's tokens it has done.
template <class Q>
__attribute__((noinline)) uint32_t multiply_on_amx(const Strip& strip, uint32_t span,
                                                   const Panel& panel) {
    constexpr int some = 4;
    const uint32_t count = strip.tokens / amx_tokens * amx_tokens;
    [[maybe_unused]] ScaledPanel scaled;
    AmxSums sums[Q::super ? 1 : span_columns / 32];
    if constexpr (Q::super) {
        scale_panel(panel, Q::sub_block, scaled);
    }
    for (uint32_t first = 0; first < count; first += some) {
        const uint32_t at = first % amx_tokens;
        if (at == 0) {
            Q::super ? sum_super_block(strip, span, first, scaled, sums[0])
                     : sum_blocks(strip, span, first, panel, sums);
        }
        const uint8_t* records[some];
        unrolled<some>([&](uint32_t t)
                           HEXLOOM_LAMBDA { records[t] = strip.record(first + t, span); });
        const MicroKernel<Q, tile_vectors, some, Summed<Q>> finish(
            {{&panel, nullptr, 0}, sums, at}, 0, records, strip.sums + first * strip.sums_stride,
            strip.sums_stride);
        if constexpr (Q::super) {
            finish.finish_super_block(
                reinterpret_cast<const I32(&)[some][tile_vectors]>(sums[0][at]));
        } else {
            finish.add_blocks(0, strip.columns_of(span) / Q::block);
        }
    }
    return count;
}

} // namespace hexloom::HEXLOOM_ISA
