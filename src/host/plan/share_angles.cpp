// A model turns the queries and keys of every layer by the same angles. On the NPU, where their
// scalar products and their sines take as long as turning 16 heads, they are worked out once.

#include <algorithm>
#include <bit>

#include "host/plan/plan.h"

namespace hexloom {
namespace {

/// With fewer tokens, an op's angles take less than the barrier after their table.
constexpr uint32_t least_table_tokens = 32;
/// A model has one kind of rope or two.
constexpr size_t most_open_tables = 4;

/// The ropes that turn by the same angles.
struct AngleUsers {
    Op table; ///< as yet with no output
    uint32_t tokens;
    std::vector<std::pair<size_t, Operand>> users; ///< each op, and its positions

    [[nodiscard]] bool serves(const AngleUsers& other) const {
        const auto same_view = [](const View& a, const View& b) { return a.same_elements(b); };
        const auto bytes_of = [](const Op& op) {
            return std::bit_cast<std::array<char, sizeof(RopeParams)>>(op.as<AnglesOp>().rope);
        };
        return tokens == other.tokens && bytes_of(table) == bytes_of(other.table) &&
               std::ranges::equal(table.operands, other.table.operands, same_view);
    }
};

std::optional<AngleUsers> rope_of(const Op& op, size_t position) {
    const auto* rows = std::get_if<RowsOp>(&op.meaning);
    if (rows == nullptr || rows->program.shape[2] < least_table_tokens) {
        return std::nullopt;
    }
    const RowProgram& program = rows->program;
    const Step* step = std::ranges::find(program.steps, StepOp::Rope, &Step::op);
    if (step == program.steps.end()) {
        return std::nullopt;
    }
    Op table{.name = "ROPE_ANGLES", .nodes = 0};
    table.meaning = AnglesOp{.rope = program.rope,
                             .positions = table.add(op.operands[step->operand], Use::Read),
                             .factors = step->second == no_operand
                                            ? no_operand
                                            : table.add(op.operands[step->second], Use::Read)};
    return AngleUsers{std::move(table), program.shape[2], {{position, step->operand}}};
}

std::vector<AngleUsers> group_ropes(const Graph& graph) {
    std::vector<AngleUsers> groups;
    std::vector<size_t> open;
    for (size_t at = 0; at < graph.ops.size(); ++at) {
        if (std::optional<AngleUsers> own = rope_of(graph.ops[at], at)) {
            const auto same =
                std::ranges::find_if(open, [&](size_t i) { return groups[i].serves(*own); });
            if (same != open.end()) {
                groups[*same].users.push_back(own->users[0]);
            } else {
                open.erase(open.begin(), open.begin() + (open.size() == most_open_tables ? 1 : 0));
                open.push_back(groups.size());
                groups.push_back(std::move(*own));
            }
        }
        std::erase_if(open,
                      [&](size_t i) { return graph.conflict(groups[i].table, graph.ops[at]); });
    }
    return groups;
}

} // namespace

void share_angles(Graph& graph, const Machine& machine) {
    std::vector<std::optional<Op>> tables(graph.ops.size()); // by the op that each comes before
    for (auto& [table, tokens, users] : group_ropes(graph)) {
        const uint64_t columns = uint64_t{angles_of_a_pair} * table.as<AnglesOp>().rope.pairs;
        View angles = contiguous_view(Type::F32, {columns, tokens, 1, 1}, graph.values.size());
        table.as<AnglesOp>().output = table.add(angles, Use::Write);
        if (users.size() < 2 || !solve(table, machine)) {
            continue;
        }
        graph.values.push_back({.name = "angles", .bytes = angles.bytes(), .is_private = true});
        angles.use = Use::Read;
        for (const auto& [position, operand] : users) {
            graph.ops[position].operands[operand] = angles;
            graph.ops[position].as<RowsOp>().program.rope.has_table = 1;
        }
        tables[users[0].first] = std::move(table);
    }
    std::vector<Op> ops;
    for (size_t at = 0; at < graph.ops.size(); ++at) {
        if (tables[at]) {
            ops.push_back(std::move(*tables[at]));
        }
        ops.push_back(std::move(graph.ops[at]));
    }
    graph.ops = std::move(ops);
}

} // namespace hexloom
