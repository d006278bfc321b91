#pragma once

// Once a float sum is much larger than its terms, equal terms all round the same way, and the sum
// drifts. So no vector adds up more than a few terms. Such short sums then meet in a scalar one
// that keeps what it rounds off; scalar arithmetic is IEEE's on every target.

#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {

/// Terms that one lane adds up.
inline constexpr uint32_t short_sum_terms = 32;

class LongSum {
public:
    /// Knuth's two-sum.
    HEXLOOM_INLINE void add(float term) {
        const float sum = sum_ + term;
        const float from_term = sum - sum_;
        lost_ += (sum_ - (sum - from_term)) + (term - from_term);
        sum_ = sum;
    }

    /// An infinite sum has lost a NaN, and stays infinite.
    [[nodiscard]] HEXLOOM_INLINE float value() const {
        return __builtin_isnan(lost_) ? sum_ : sum_ + lost_;
    }

private:
    float sum_ = 0;
    float lost_ = 0;
};

/// The sum of short_sum(first, count), a float, over runs of up to `run` elements.
template <class ShortSum>
HEXLOOM_INLINE float long_sum(uint32_t elements, uint32_t run, const ShortSum& short_sum) {
    LongSum sum;
#pragma GCC unroll 1
    for (uint32_t first = 0; first < elements; first += run) {
        const float part = short_sum(first, smaller(run, elements - first));
        if (elements <= run) {
            return part;
        }
        sum.add(part);
    }
    return sum.value();
}

} // namespace hexloom::HEXLOOM_ISA
