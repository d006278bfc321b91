#pragma once

// A graph is given as a function that builds it, so that each backend gets one of its own, with the
// same numbers in it.

#include <span>

#include "ggml-cpp.h"
#include "support/bounds.h"

namespace hexloom::test {

/// Innermost first; up to four.
using Dims = std::vector<int64_t>;

/// Stands for the ggml_context in calls of ggml: `g.output(ggml_silu(g, g.input({64, 3})))`.
class Builder {
public:
    operator ggml_context*() const { return context_.get(); }

    /// Placed by ggml's graph allocator, which reuses its memory after its last reader.
    ggml_tensor* input(const Dims& dims, const Fill& fill = uniform(),
                       ggml_type type = GGML_TYPE_F32);
    ggml_tensor* indices(const Dims& dims, const Fill& fill) {
        return input(dims, fill, GGML_TYPE_I32);
    }
    /// In a buffer for weights, of exactly its size.
    ggml_tensor* weight(ggml_type type, const Dims& dims, const Fill& fill = uniform());
    /// In a buffer with no usage hint, as a cache is. It is a result, whether it is written or not.
    ggml_tensor* state(ggml_type type, const Dims& dims, const Fill& fill = uniform());
    /// What one of the above will hold, to be changed.
    Bytes& contents(const ggml_tensor* tensor);

    /// Puts a node, and all that it needs, next in the graph's order.
    ggml_tensor* expand(ggml_tensor* node);
    /// The same, and flags it as a graph output. It is a result.
    ggml_tensor* output(ggml_tensor* node);

    /// For choices that must be the same on each backend.
    Random random;

private:
    friend class Program;

    enum class Home : uint8_t { Graph, Weights, State };
    struct Leaf {
        ggml_tensor* tensor;
        Home home;
        Bytes bytes;
    };

    explicit Builder(uint64_t seed);
    ggml_tensor* leaf(Home home, ggml_type type, const Dims& dims, const Fill& fill);

    ggml_context_ptr context_;
    ggml_cgraph* graph_;
    std::vector<Leaf> leaves_;
    std::vector<ggml_tensor*> results_;
};

using Build = std::function<void(Builder& g)>;

/// A graph that has been built, placed and filled on a backend.
class Program {
public:
    Program(ggml_backend_t backend, const Build& build, uint64_t seed = 1);

    [[nodiscard]] ggml_cgraph* graph() const { return builder_.graph_; }
    /// The first node that the backend refuses, or null.
    [[nodiscard]] const ggml_tensor* refused() const;

    /// Sets the inputs anew, and runs the graph: in slices, if a node's position is among `cuts`.
    ggml_status
    compute(std::span<const int> cuts = {}, const std::function<void()>& after_slice = [] {});
    /// In the order in which they were declared.
    [[nodiscard]] std::vector<Values> results() const;
    /// A line for each node, with its place in memory.
    [[nodiscard]] std::string describe() const;

    /// The results on ggml's CPU backend, with their error bounds.
    static std::vector<Estimate> reference(const Build& build, uint64_t seed = 1);

private:
    void set_leaves(bool inputs);

    ggml_backend_t backend_;
    Builder builder_;
    std::vector<ggml_backend_buffer_ptr> buffers_;
    ggml_gallocr_ptr allocator_;
};

/// Describes the first result that is off by more than its bound. Empty if none is.
std::string difference(const std::vector<Values>& actual, const std::vector<Estimate>& expected);

} // namespace hexloom::test
