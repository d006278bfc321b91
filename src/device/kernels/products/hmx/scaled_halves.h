#pragma once

// Reads the layout of batch/scaled_halves.h.

#include "batch/scaled_halves.h"
#include "device/exec/kernel.h"
#include "device/exec/stream.h"
#include "device/kernels/products/hmx/pack.h"

namespace hexloom::HEXLOOM_ISA {

/// Whether a number is from 2^-Bits to below 2^Bits, which NaN is not.
template <uint32_t Bits> HEXLOOM_INLINE bool is_moderate(float a) {
    return bits_as<uint32_t>(a) - ((127 - Bits) << 23) < (2 * Bits << 23);
}
template <uint32_t Bits> HEXLOOM_INLINE I32 is_moderate(F32 a) {
    return bits(a) - ((127 - Bits) << 23) < (2 * Bits << 23);
}

/// Of a token. False if its operand has no such layout, or its panel has stayed in floats.
HEXLOOM_INLINE bool is_in_halves(const Call& call, HalvesFactors factors, uint32_t token) {
    return factors &&
           call.tensor(factors.tokens).row<uint32_t>(0)[token - token % halves_panel_tokens] !=
               bits_as<uint32_t>(panel_in_floats);
}

/// Starts to copy some of `all` tokens, which are of one panel, into neighbouring rows. They start
/// at an even one, if they have factors; a pair of halves then takes the row of its even token.
HEXLOOM_INLINE CopyTicket fetch_tokens(const Call& call, HalvesFactors factors, const Piece& all,
                                       Span tokens, uint8_t* to) {
    const auto copy = [&](uint32_t row, uint32_t rows, uint8_t* first, size_t pitch)
                          HEXLOOM_LAMBDA {
                              return call.start_copy({all.data + row * all.stride, rows,
                                                      all.row_bytes, all.stride, all.clean},
                                                     first, pitch);
                          };
    const size_t bytes = all.row_bytes;
    if (!factors) {
        return copy(tokens.first, tokens.count, to, bytes);
    }
    if (tokens.count > 1 && !is_in_halves(call, factors, tokens.first)) {
        copy(row_among_halves(tokens.first + 1, all.rows), tokens.count / 2, to + bytes, 2 * bytes);
    }
    return copy(tokens.first / 2, ceil_div(tokens.count, 2U), to, 2 * bytes);
}

/// The factors of some columns of one panel in halves.
class HalvesPanel {
public:
    HalvesPanel() = default;
    HalvesPanel(const Call& call, HalvesFactors factors, uint32_t panel, Span columns)
        : columns_(call.tensor(factors.columns).row<F32>(panel) + columns.first / lanes),
          tokens_(call.tensor(factors.tokens).row<float>(0) + size_t{panel} * halves_panel_tokens),
          vectors_(columns.count / lanes) {
        prefetch_rows({reinterpret_cast<const uint8_t*>(columns_), 1, vectors_ * vector_bytes});
    }

    /// Tokens count from the panel's first.
    [[nodiscard]] float factor_of(uint32_t token) const { return tokens_[token]; }

    /// A value is its half times its column's `relative` factor, its token's factor, and `unit`.
    struct Related {
        float unit;  ///< NaN if a column is not finite
        float least; ///< of the relative factors, whose largest is from a half to one
    };
    /// Writes each column's relative factor as a half, twice. The columns are whole pairs of
    /// vectors.
    Related relate(U32* to) const;

    /// Two tokens as rows of floats. `even` may be `pair`.
    void expand(const U32* pair, uint32_t even_token, uint32_t odd_token, F32* even,
                F32* odd) const;

private:
    const F32* columns_ = nullptr;
    const float* tokens_ = nullptr;
    uint32_t vectors_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
