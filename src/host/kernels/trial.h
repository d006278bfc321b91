#pragma once

// A kernel's known answer: a few small ops with their inputs, and their right results, which plain
// loops work out in double precision. host/runtime/self_test.h runs it.

#include <functional>
#include <random>
#include <span>

#include "host/graph/graph.h"

namespace hexloom {

using Numbers = std::vector<double>;
/// Gives an element from its indices.
using Formula = std::function<double(const Shape& at)>;

Numbers tabulate(const Shape& shape, const Formula& formula);

/// An operand of the op at hand, and the numbers that it holds.
struct Known {
    Operand operand;
    Shape shape;
    Numbers values;

    operator Operand() const { return operand; } // NOLINT(google-explicit-constructor)
    [[nodiscard]] const double* row(uint64_t i1, uint64_t i2 = 0) const {
        return &values[(i2 * shape[1] + i1) * shape[0]];
    }
    double operator()(uint64_t i0, uint64_t i1 = 0, uint64_t i2 = 0) const {
        return row(i1, i2)[i0];
    }
};

class Trial {
public:
    struct Expected {
        size_t op;
        View view;
        Numbers right;
        double tolerance;
    };

    /// Starts an op, which is named for a message such as "a norm gave ...".
    template <class Kind> Kind& begin(const std::string& name) {
        return graph.ops.emplace_back(Op{.meaning = Kind{}, .name = name}).template as<Kind>();
    }
    View& view(Operand operand) { return graph.ops.back().operands[operand]; }

    /// Whole multiples of `step`, from -range to range.
    double draw(int range = 8, double step = 0.125);

    /// F32, F16, I32 or Q8_0, which must hold each value exactly.
    Known input(Type type, const Shape& shape, const Formula& formula);
    /// From -1 to 1.
    Known random(const Shape& shape, Type type = Type::F32);
    /// Small weights of a float type or, in tiles, of Q4_0, Q8_0, Q4_K or Q6_K.
    Known weights(Type type, const Shape& shape);

    /// F32 or I32, none of whose elements may be further than `tolerance` from the right one.
    Operand result(const Shape& shape, Numbers right, double tolerance = 1e-4,
                   Type type = Type::F32);
    Operand result(const Shape& shape, const Formula& right, double tolerance = 1e-4,
                   Type type = Type::F32) {
        return result(shape, tabulate(shape, right), tolerance, type);
    }

    /// Gives an F32 input or the latest result the layout of scaled halves.
    void keep_in_halves(Operand operand, uint64_t tokens);
    /// An element of a result, from a copy of `bytes` on which the ops have run.
    [[nodiscard]] double element(const Expected& result, size_t i, const uint8_t* copy) const;

    /// An operand of zeros, and its bytes, which stay where they are until the next is placed.
    Operand place(Type type, const Shape& shape, Use use);
    uint8_t* data(Operand operand) { return &bytes[graph.values[view(operand).value].offset]; }

    Graph graph;
    std::vector<uint8_t> bytes; ///< of all values, in one buffer. Tiles are still in ggml's layout
    std::vector<Expected> expected;

private:
    std::minstd_rand random_{1}; // NOLINT(cert-msc51-cpp)
};

} // namespace hexloom
