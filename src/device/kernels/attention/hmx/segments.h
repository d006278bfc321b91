#pragma once

// What each segment of the cache leaves of a token's attention on the matrix unit, and how those
// are joined. A lane is a head.

#include "batch/plans/hmx_decode.h"
#include "device/kernels/attention/attention.h"

namespace hexloom::HEXLOOM_ISA {

/// A task's row of the workspace.
struct Partial {
    F32 highest; ///< score of each head
    F32 total;   ///< weight, in units of 2^highest; zero if no key is live

    /// [head][vector], weighted like the total.
    [[nodiscard]] F32* sums() { return reinterpret_cast<F32*>(this + 1); }
};

inline Partial* partial_of(const Call& call, uint32_t task) {
    return reinterpret_cast<Partial*>(call.workspace() +
                                      size_t{task} * call.params<DecodeHmxKernel>().partial_bytes);
}

/// Joins a team's segments, always in their order, and writes the results of its heads.
void merge_segments(const Attention& in, uint32_t team, Span heads, uint32_t token,
                    uint32_t sequence);

} // namespace hexloom::HEXLOOM_ISA
