#pragma once

// A fusion rule only proposes: it finds ops, and builds the one op that would replace them. One
// shared check decides whether that is legal, and the solver whether it is worth it.

#include <span>
#include <string_view>

#include "diagnostics/result.h"
#include "host/graph/graph.h"
#include "host/machine/machine.h"

namespace hexloom {

/// A graph while it is being fused. Ops keep their numbers; those that were replaced are `removed`.
class Fusing {
public:
    Fusing(Graph& graph, const Machine& machine);

    [[nodiscard]] const Machine& machine() const { return machine_; }
    [[nodiscard]] const Graph& graph() const { return graph_; }
    [[nodiscard]] const Op& op(OpId id) const { return graph_.ops[id]; }
    /// The ops that read a value, with an entry for each operand. Only private values list readers.
    [[nodiscard]] const std::vector<OpId>& readers(ValueId value) const { return readers_[value]; }

    /// The last op before `reader` to write the value behind a view.
    [[nodiscard]] std::optional<OpId> producer(OpId reader, const View& view) const;

    void replace(std::span<const OpId> members, OpId place, Op fused);

    /// The name of the rule that is sweeping the graph. A function that serves several rules
    /// proposes only this one's cases, so that each obeys its own bit.
    std::string_view rule;

private:
    void link(OpId id);
    void unlink(OpId id);

    Graph& graph_;
    const Machine& machine_;
    std::vector<std::vector<OpId>> readers_;
    std::vector<std::vector<OpId>> writers_;
};

struct Rewrite {
    std::vector<OpId> members; ///< in ascending order
    Op fused;                  ///< its name and node count are filled in for it
};

struct Rule {
    const char* name;
    uint32_t bit; ///< in OPFUSION
    /// Proposes rewrites around one op, the best first.
    std::vector<Rewrite> (*propose)(const Fusing& fusing, OpId anchor);
};

/// In the order in which they sweep the graph.
std::span<const Rule> rule_table();

/// Where the fused op may go: in the place of the first member, else of the last. Or why neither.
Result<OpId> check_legality(const Fusing& fusing, const Rewrite& rewrite);

/// A rule that matched, and either fired or was turned down.
struct Attempt {
    const char* rule;
    std::string ops;
    std::string reason; ///< empty if it fired
};

/// Applies the rules that `mask` selects: 0 for none, 1 for all, else a sum of bits.
std::vector<Attempt> fuse(Graph& graph, const Machine& machine, uint32_t mask);

} // namespace hexloom
