#pragma once

// A random graph grows by patterns. Each takes tensors that are already there, so that readers are
// shared, and passes what it makes through `then`, which now and again does to it what fusion must
// notice: an output flag, a view, another reader, a write in between.

#include "support/program.h"

namespace hexloom::test {

using Tensor = ggml_tensor*;

class Grower {
public:
    explicit Grower(Builder& builder) : g(builder), random(builder.random) {}

    operator ggml_context*() const { return g; }

    /// An F32 tensor with dense rows: mostly a recent one, sometimes a new input.
    Tensor any();
    /// The same, contiguous.
    Tensor packed() { return packed(any()); }
    Tensor packed(Tensor tensor);
    /// A new F32 input, weight or state.
    Tensor leaf(const Dims& dims, const Fill& fill = uniform());
    /// An old or a new tensor that repeats over the shape of another, or has just that shape.
    Tensor operand_for(Tensor tensor, bool same_shape = false);
    /// Of any type whose blocks fit, and scaled so that products stay near 1.
    Tensor weight(const Dims& dims) { return weight(weight_type(dims[0]), dims); }
    Tensor weight(ggml_type type, const Dims& dims);
    ggml_type weight_type(int64_t columns);
    /// A row length, from so few that shapes often meet.
    int64_t width();

    /// Puts a node next in the graph's order, and offers it to later patterns.
    Tensor keep(Tensor node);
    /// Keeps a node, perhaps disturbs it, and gives it back or a view of all of it.
    Tensor then(Tensor node);

    /// These sometimes run in place, and a binary op sometimes has its operands turned round.
    Tensor unary(ggml_unary_op op, Tensor x);
    Tensor scale(Tensor x);
    Tensor binary(ggml_op op, Tensor x, Tensor operand);

    /// Makes an output of each node that nothing reads.
    void finish();

    Builder& g;
    Random& random;

private:
    void disturb(Tensor node);
    bool in_place(Tensor target, Tensor operand = nullptr);

    std::vector<Tensor> pool_;
};

using Pattern = void (*)(Grower& g);

/// Those of layer_patterns.cpp.
void routing(Grower& g);
void mixture(Grower& g);
void repeated_lookup(Grower& g);
void short_conv(Grower& g);
void delta_net(Grower& g);

/// A rule that no pattern makes fire fails the test of random graphs.
std::span<const Pattern> pattern_table();

/// A graph of one pattern for each seed. Leaving seeds out gives smaller graphs of the same kind.
Build random_graph(std::vector<uint64_t> seeds);

} // namespace hexloom::test
