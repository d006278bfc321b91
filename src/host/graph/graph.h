#pragma once

// Hexloom's own graph: ops in an order that is right to run, over views of values.
//
// ggml has placed its tensors for the unfused order, and reuses memory at once. So two values that
// escape the graph may share bytes, and are compared by address. A private value will get a place
// of its own in the arena, and is compared by identity.

#include <functional>
#include <variant>
#include <vector>

#include "batch/ops/table.h"
#include "host/graph/view.h"

namespace hexloom {

using OpId = uint32_t;

/// The bytes behind a tensor and all views of it.
struct Value {
    std::string name;
    uint64_t bytes = 0;
    bool is_private = false; ///< computed here and needed nowhere else, so fusion may drop it
    bool has_home = false;   ///< no other value shares its bytes, so it keeps them even if private
    uint32_t buffer = 0;     ///< unless in the arena: a position in Graph::buffer_bytes
    uint64_t offset = 0;     ///< and in that buffer
    bool persists = false;   ///< from graph to graph, as a weight or a cache does
    bool may_be_tiled = false; ///< it is a constant, as far as the host program has said

    [[nodiscard]] bool in_arena() const { return is_private && !has_home; }
};

template <class... Kinds> std::variant<Kinds...> meanings_of(Table<Kinds...>);

/// What an op computes: a struct of the table in batch/ops/table.h. It refers to operands by
/// position.
using Meaning = decltype(meanings_of(OpTable{}));

struct Op {
    Meaning meaning;
    std::string name; ///< ggml's names of the nodes that it stands for, joined by '+'
    std::vector<View> operands;
    uint32_t nodes = 1;
    bool removed = false;
    std::vector<OpId> origins; ///< only for VERIFY: the imported ops that it stands for

    template <class Kind> [[nodiscard]] bool is() const {
        return std::holds_alternative<Kind>(meaning);
    }
    /// Throws if the op is of another kind.
    template <class Kind> [[nodiscard]] Kind& as() { return std::get<Kind>(meaning); }
    template <class Kind> [[nodiscard]] const Kind& as() const { return std::get<Kind>(meaning); }

    /// Whether it may write an output exactly on top of one of its inputs.
    [[nodiscard]] bool may_run_in_place(Operand output, Operand input) const;
    /// Whether an operand is worth tiling.
    [[nodiscard]] bool is_weight(Operand operand) const;
    [[nodiscard]] bool reads_tiles(Operand operand) const;

    Operand add(View view, Use use) {
        view.use = use;
        operands.push_back(view);
        return static_cast<Operand>(operands.size() - 1);
    }
};

struct Graph {
    std::vector<uint64_t> buffer_bytes;
    std::vector<Value> values;
    std::vector<Op> ops;

    /// Whether two views may have a byte in common.
    [[nodiscard]] bool overlap(const View& a, const View& b) const;
    /// Whether each element of one is, in memory, the same element of the other.
    [[nodiscard]] bool coincide(const View& a, const View& b) const;
    /// Whether the order of two ops matters.
    [[nodiscard]] bool conflict(const Op& a, const Op& b) const;
};

/// How far any pass looks from one op for another. It keeps planning linear.
inline constexpr uint32_t lookahead = 64;

/// Moves each matmul up to an earlier one that has the same activations, where nothing between
/// them is in the way. Then they can fuse, or at least share a stage.
void reorder(Graph& graph);

/// Adds the history of a cache, given as rows of cells, to the graph's values. Gives nothing for a
/// value that does not outlive the graph.
using FindHistory = std::function<std::optional<View>(const View& cache)>;

/// Has each attention with a mask sum its keys by their slots, and adds the ops that work those
/// out; see batch/ops/key_ranks.h. The graph must not have been fused.
void rank_keys(Graph& graph, const FindHistory& find_history);

} // namespace hexloom
