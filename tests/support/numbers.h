#pragma once

// Making the contents of tensors, and reading them back.

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "ggml.h"

namespace hexloom::test {

using Bytes = std::vector<uint8_t>;
/// A tensor's elements in their logical order, whatever its type and strides.
using Values = std::vector<float>;

inline constexpr ggml_type weight_types[] = {
    GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16,  GGML_TYPE_Q8_0,   GGML_TYPE_Q4_0,
    GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1,  GGML_TYPE_IQ4_NL, GGML_TYPE_MXFP4,
    GGML_TYPE_Q1_0, GGML_TYPE_Q2_0, GGML_TYPE_Q2_K,  GGML_TYPE_Q3_K,   GGML_TYPE_Q4_K,
    GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_IQ4_XS};

/// SplitMix64: the same numbers from every standard library.
class Random {
public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint64_t bits();
    /// From `least` to `most`, both included.
    int64_t between(int64_t least, int64_t most);
    float real(float least, float most);
    bool one_in(int64_t count) { return between(1, count) == 1; }
    template <class T> T one_of(std::initializer_list<T> choices) { return pick(choices); }
    template <class List> auto pick(const List& list) {
        return std::begin(list)[between(0, std::ssize(list) - 1)];
    }

private:
    uint64_t state_;
};

/// Gives the element with an index.
using Fill = std::function<float(int64_t index, Random& random)>;

Fill uniform(float least = -1, float most = 1);
Fill constant(float value);
/// Whole numbers from 0 to count - 1.
Fill indices_below(int64_t count);
/// These values, over and over.
Fill cycle(Values values);
/// Activations that 8 bits hold exactly, so that a quantised matmul has a narrow tolerance: 128ths,
/// with 127 of them at the start of every 32.
Fill byte_grid();

/// The bytes of a contiguous tensor. Quantising is slow, so quantised rows repeat after 1,021.
Bytes make_bytes(const ggml_tensor& tensor, const Fill& fill, Random& random);
Bytes bytes_of(const ggml_tensor& tensor);
Values values_of(const ggml_tensor& tensor);

/// The largest finite magnitude.
float largest(const Values& values);

} // namespace hexloom::test
