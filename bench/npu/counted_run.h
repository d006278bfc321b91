#pragma once

// What the counted programs share. A count stands only if the NPU gave the right answer, which is
// that of the `cpu` target.

#include <span>

#include "../one_op.h"

/// Null in a run that is only planned.
inline const char* counts_file() { return std::getenv("STAND_IN_COUNTS"); }

/// Drops what the self-test has added to the counts.
inline void start_counting() { std::remove(counts_file()); }

/// The modes that round far more coarsely than ggml does. The kernels' tests bound them closely.
inline bool asks_for_int8() {
    const char* level = std::getenv("HEXLOOM_MM_SELECT");
    return level != nullptr && std::atoi(level) == 4;
}

inline constexpr double within_a_tenth = 0.01;

/// `bound` is for the squared error, over the squares of the right values.
inline void require_agreement(std::span<const float> npu, std::span<const float> host,
                              double bound) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < host.size(); ++i) {
        error += (double{npu[i]} - host[i]) * (double{npu[i]} - host[i]);
        size += double{host[i]} * host[i];
    }
    std::fprintf(stderr, "relative squared error: %g\n", error / size);
    require(size > 0 && error <= bound * size, "the NPU's result is wrong, so it is not counted");
}
