#pragma once

// The parts of the kernel that takes all heads of a token at a time; see batch/plans/rows.h.

#include "device/kernels/products/hmx/scaled_halves.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {

inline constexpr uint32_t most_quick_heads = 4 * lanes;

/// Halves the vectors of partial sums, and so doubles the sums that each has in turn.
template <int Count, int Bytes> HEXLOOM_INLINE F32 fold_sums(F32* sums) {
    if constexpr (Count == 1) {
        return lane_sum<Bytes / 4>(sums[0]);
    } else {
        unrolled<Count / 2>([&](size_t i) HEXLOOM_LAMBDA {
            const VectorPair both = swap_runs<Bytes>(bits(sums[2 * i]), bits(sums[2 * i + 1]));
            sums[i] = from_bits(both.first) + from_bits(both.second);
        });
        return fold_sums<Count / 2, 2 * Bytes>(sums);
    }
}

/// Takes values through a Hadamard step into neighbouring blocks, and may overwrite them.
void write_rotated(const Step& step, Type type, float* values, uint32_t count, uint8_t* to);

/// Takes tokens in scaled halves two at a time through a program's rope, and through an RMS norm
/// and its weights before that. The products are of halves, and their sums F32.
class HalvesHeads {
public:
    HalvesHeads(const Call& call, const HeadsParams& params);

    /// Takes the factors of a token's panel. False if that is in floats.
    bool start_panel(uint32_t token);
    /// Turns a row of pairs into two rows of floats, in place. Returns the steps that it has done.
    uint32_t take_pair(uint32_t even_token, uint32_t odd_token, F32* rows) const;

private:
    bool take_weights(const Step& step);

    const Call& call_;
    const HeadsParams& params_;
    const Step* norm_ = nullptr;
    const Step* rope_ = nullptr; ///< null if the program starts otherwise
    float weight_unit_ = 1;
    uint32_t panel_number_ = UINT32_MAX;
    HalvesPanel panel_;
    float unit_ = 0; ///< of the panel; 0 if halves cannot hold its columns' factors
    F32 weights_[2 * max_head_pairs / lanes]; ///< in their unit
};

} // namespace hexloom::HEXLOOM_ISA
