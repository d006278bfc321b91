// Gives private values the layout of batch/scaled_halves.h, where a kernel can write it, kernels
// can read it, and that is estimated to be faster.

#include <algorithm>

#include "host/plan/plan.h"

namespace hexloom {
namespace {

struct User {
    PlannedOp* planned;
    Operand operand;

    [[nodiscard]] const View& view() const { return planned->op.operands[operand]; }
};

/// Some whole vectors of each row of `written`, as such rows, if that is what a view is.
std::optional<View> as_columns_of(const View& written, const View& view) {
    const uint64_t tokens = written.rows();
    const uint64_t row = written.shape[0] * sizeof(float);
    const std::optional<View> rows = view.type == Type::F32 && view.elements() % tokens == 0
                                         ? view.reshaped({view.elements() / tokens, tokens, 1, 1})
                                         : std::nullopt;
    const uint64_t bytes = view.bytes() / tokens;
    const bool is_so = rows && rows->dense_rows() && rows->stride[1] == row &&
                       rows->offset + bytes <= row &&
                       (rows->offset | bytes) % region_alignment == 0;
    return is_so ? rows : std::nullopt;
}

/// The first user writes the value, and each of the others is another op.
void try_halves(Plan& plan, std::span<const User> users) {
    const View written = users[0].view();
    const uint64_t panels = ceil_div(written.rows(), halves_panel_tokens);
    const auto first = static_cast<ValueId>(plan.graph.values.size());
    const View columns = contiguous_view(Type::F32, {written.shape[0], panels, 1, 1}, first);
    const View tokens =
        contiguous_view(Type::F32, {panels * halves_panel_tokens, 1, 1, 1}, first + 1);
    std::vector<PlannedOp> changed;
    double gain = 0;
    for (const User& user : users) {
        const std::optional<View> rows = as_columns_of(written, user.view());
        if (!rows) {
            return;
        }
        const uint64_t left = rows->offset / sizeof(float);
        Op op = user.planned->op;
        const HalvesFactors factors{
            op.add(part_along(columns, 0, left, left + rows->shape[0]), rows->use),
            op.add(tokens, rows->use)};
        op.operands[user.operand].factors = factors;
        Result<Solution> solution = solve(op, plan.machine);
        if (!solution || !solution->scratch.fits(plan.machine)) {
            return;
        }
        gain += user.planned->solution.typical_cycles - solution->typical_cycles;
        changed.push_back({.op = std::move(op), .solution = std::move(*solution)});
    }
    if (gain <= 0) {
        return;
    }
    for (size_t i = 0; i < users.size(); ++i) {
        *users[i].planned = std::move(changed[i]);
    }
    for (const View& view : {columns, tokens}) {
        plan.graph.values.push_back(
            {.name = "factors of halves", .bytes = view.bytes(), .is_private = true});
    }
}

} // namespace

void choose_layouts(Plan& plan) {
    std::vector<std::vector<User>> users(plan.graph.values.size());
    for (PlannedOp& planned : plan.ops) {
        for (size_t i = 0; i < planned.op.operands.size(); ++i) {
            const View& view = planned.op.operands[i];
            if (view.use != Use::None && plan.graph.values[view.value].in_arena()) {
                users[view.value].push_back({&planned, static_cast<Operand>(i)});
            }
        }
    }
    const auto writes = [](const User& user) { return user.view().use == Use::Write; };
    for (const std::vector<User>& all : users) {
        if (all.size() > 1 && all[0].planned->solution.kernel->takes_halves && writes(all[0]) &&
            std::ranges::count_if(all, writes) == 1 &&
            std::ranges::adjacent_find(all, {}, &User::planned) == all.end()) {
            try_halves(plan, all);
        }
    }
}

} // namespace hexloom
