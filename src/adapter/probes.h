#pragma once

// A probe is one small node of an op, with known inputs. Hexloom and the program's own CPU backend
// both compute it, to show that the op still means what its importer takes it to mean.
//
// Probes are data, and not calls of ggml's constructors, whose signatures change between versions.

#include <bit>
#include <span>

#include "adapter/version.h"

namespace hexloom::ggml {

struct ProbeTensor {
    std::array<int64_t, 4>
        shape{}; ///< axes that are left out have one element; with none, it is absent
    /// Its values are `steps + 1` evenly spaced ones, shuffled. Integers stay below `high`.
    float low = -4;
    float high = 4;
    ggml_type type = GGML_TYPE_F32;
    uint32_t steps = 256;
};

/// One of a node's parameters.
struct ProbeWord {
    constexpr ProbeWord(int32_t number = 0) : bits(number) {}
    constexpr ProbeWord(float number) : bits(std::bit_cast<int32_t>(number)) {}

    int32_t bits;
};

/// Which nodes a probe speaks for.
struct ProbeScope {
    /// Null for all of its op. A form that not every ggml has needs a probe of its own.
    bool (*applies)(const ggml_tensor& node) = nullptr;
    /// The probe takes this parameter from the node, and counts once for each of its values.
    int mode = -1;
    /// The same for the type of the first source.
    bool each_type = false;
};

struct Probe {
    std::string_view op; ///< as op_of gives it
    ProbeTensor result;
    ProbeTensor sources[7];
    ProbeWord params[16];
    ProbeScope scope;
    /// Times one more than the size of the CPU backend's result. The default is for F32.
    float tolerance = 0x1p-14F;
};

/// An op's probes are neighbours.
std::span<const Probe> probes();

} // namespace hexloom::ggml
