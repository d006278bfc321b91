#pragma once

// For tests that take a kernel through every form of its loops.

#include "support/harness.h"

namespace hexloom::test {

/// The compiler unrolls a loop over the NPU's vectors of 32 floats up to eight times, and overlaps
/// its rounds. These widths have each remainder and several rounds, with a ragged end and without.
inline constexpr int64_t swept_widths[] = {5,   32,  45,  71,  96,  127, 159,
                                           161, 200, 233, 256, 483, 625, 1061};

/// The same for loops that take one element at a time.
inline constexpr int64_t swept_counts[] = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 19, 35};

inline constexpr ggml_type float_types[] = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16};

/// Numbers from -1 to 1 that a type of floats holds exactly.
inline Fill exact_in(ggml_type type) {
    return [=](int64_t, Random& random) {
        const float value = random.real(-1, 1);
        if (type == GGML_TYPE_BF16) {
            return ggml_bf16_to_fp32(ggml_fp32_to_bf16(value));
        }
        return type == GGML_TYPE_F16 ? ggml_fp16_to_fp32(ggml_fp32_to_fp16(value)) : value;
    };
}

/// Where one operand has short floats, ggml rounds the others to them, and the vector kernels do
/// not. So this expects of `build(g, type)` ggml's results for F32, with their narrow bounds. What
/// has that type must be filled by `exact_in(type)`.
inline Plan check_as_f32(const Backend& backend, ggml_type type,
                         const std::function<void(Builder& g, ggml_type stored)>& build) {
    EXPECT_EQ(difference(run(backend, [&](Builder& g) { build(g, type); }),
                         Program::reference([&](Builder& g) { build(g, GGML_TYPE_F32); })),
              "")
        << ggml_type_name(type) << '\n'
        << describe(backend.plan());
    return backend.plan();
}

} // namespace hexloom::test
