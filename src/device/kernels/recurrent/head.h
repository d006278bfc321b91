#pragma once

#include "batch/plans/recurrent.h"
#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// One task of a recurrence: some rows of one head's state, through all tokens of one sequence.
struct Head {
    /// A row of floats for each token.
    struct Series {
        uint8_t* data;
        size_t stride;

        [[nodiscard]] HEXLOOM_INLINE float* at(size_t token) const {
            return reinterpret_cast<float*>(data + token * stride);
        }
    };

    const RecurrenceParams& params;
    uint32_t width;
    uint32_t rows;
    uint32_t gates; ///< 1, or `width`
    Series query, key, gate, rate;
    Series value, output; ///< from the task's first row on

    /// Writes a token's `gates` decays, and returns what its update is multiplied by.
    float rate_and_decay(uint32_t token, float* decay) const;
};

/// Takes the state through the first `tokens` tokens. `to` may be `from`.
void recur_in_chunks(const Call& call, const Head& head, uint32_t tokens, const float* from,
                     float* to);

} // namespace hexloom::HEXLOOM_ISA
