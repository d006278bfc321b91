// Rules for mixtures of experts. A pattern here has optional parts, so its rule proposes the
// longest form first.

#include <algorithm>

#include "host/fuse/rules.h"

namespace hexloom {
namespace {

const View& operand_of(const Op& rows) { return rows.operands[last_step(rows).operand]; }

/// The first op that reads what `writer` left in a view, and passes a test.
template <class Test>
std::optional<OpId> find_reader(const Fusing& fusing, OpId writer, const View& view,
                                const Test& test) {
    const std::vector<OpId> readers = readers_of(fusing, writer, view);
    const auto found = std::ranges::find_if(readers, [&](OpId id) { return test(fusing.op(id)); });
    return found == readers.end() ? std::nullopt : std::optional(*found);
}

/// Whether everyone reads just the first `columns` of each row of a contiguous result.
bool only_reads_columns(const Fusing& fusing, const View& result, uint64_t columns) {
    const uint64_t line = row_bytes(result.type, result.shape[0]);
    const auto within = [&](const View& view) {
        uint64_t reach = view.offset % line + info(view.type).bytes;
        for (size_t axis = 0; axis < 4; ++axis) {
            reach += (view.shape[axis] - 1) * (view.stride[axis] % line);
        }
        return view.use != Use::Read || view.value != result.value ||
               reach <= row_bytes(result.type, columns);
    };
    return fusing.graph().values[result.value].is_private && result.offset == 0 &&
           std::ranges::all_of(fusing.readers(result.value), [&](OpId reader) {
               return std::ranges::all_of(fusing.op(reader).operands, within);
           });
}

/// A sort, and the lookup of its best values: in what it sorted, or in that less a bias.
std::optional<Rewrite> sort_and_lookup(const Fusing& fusing, OpId anchor) {
    const Op& lookup = fusing.op(anchor);
    if (!is_plain_lookup(lookup)) {
        return std::nullopt;
    }
    const View& index = lookup.operands[program_of(lookup).source.index];
    const std::optional<OpId> sort = fusing.producer(anchor, index);
    if (!sort || !fusing.op(*sort).is<SortOp>()) {
        return std::nullopt;
    }
    Rewrite route{{*sort, anchor}, fusing.op(*sort)};
    Op& fused = route.fused;
    auto& params = fused.as<SortOp>();
    const View indices = fused.operands[params.indices];
    View best = indices;
    best.shape[0] = index.shape[1];
    const std::optional<View> chosen = sink_of(lookup).reshaped(best.shape);
    if (params.chosen != no_operand || best.shape[0] > params.keep || best.shape[3] != 1 ||
        !index.same_elements(best.lifted()) || !chosen) {
        return std::nullopt;
    }
    View& values = fused.operands[params.program.source.tensor];
    if (!source_of(lookup).same_elements(values.lifted())) {
        const std::optional<OpId> add = fusing.producer(*sort, values);
        if (!add || !is_one_step(fusing.op(*add), StepOp::Add) || values.type != Type::F32 ||
            !sink_of(fusing.op(*add)).same_elements(values) ||
            !source_of(lookup).same_elements(source_of(fusing.op(*add)).lifted())) {
            return std::nullopt;
        }
        values = source_of(fusing.op(*add));
        params.bias = fused.add(operand_of(fusing.op(*add)), Use::Read);
        route.members.insert(route.members.begin(), *add);
    }
    params.chosen = fused.add(*chosen, Use::Write);
    if (only_reads_columns(fusing, indices, best.shape[0])) {
        params.keep = static_cast<uint32_t>(best.shape[0]);
    }
    return route;
}

/// Finds a division of `weights` by their sum, perhaps clamped. Adds its ops to `members`.
std::optional<Step> sum_norm(const Fusing& fusing, const View& weights,
                             std::vector<OpId>& members) {
    const std::optional<OpId> reduce =
        find_reader(fusing, members.back(), weights, [&](const Op& op) {
            return op.is<ReduceOp>() && op.as<ReduceOp>().kind == ReduceKind::Sum &&
                   op.operands[op.as<ReduceOp>().program.source.tensor].same_elements(weights);
        });
    if (!reduce) {
        return std::nullopt;
    }
    members.push_back(*reduce);
    View sum = fusing.op(*reduce).operands[fusing.op(*reduce).as<ReduceOp>().output];
    Step step{.op = StepOp::SumNorm, .a = -__builtin_inff(), .b = __builtin_inff()};
    if (const auto clamp = find_reader(fusing, *reduce, sum, [&](const Op& op) {
            return is_one_step(op, StepOp::Clamp) && source_of(op).same_elements(sum);
        })) {
        members.push_back(*clamp);
        sum = sink_of(fusing.op(*clamp));
        step.a = last_step(fusing.op(*clamp)).a;
        step.b = last_step(fusing.op(*clamp)).b;
    }
    const std::optional<OpId> divide = find_reader(fusing, members.back(), sum, [&](const Op& op) {
        return is_one_step(op, StepOp::Div) && source_of(op).same_elements(weights) &&
               operand_of(op).same_elements(sum);
    });
    if (!divide) {
        return std::nullopt;
    }
    members.push_back(*divide);
    return step;
}

/// A routing op that also does the next thing to its chosen values.
std::optional<Rewrite> with_next_step(const Fusing& fusing, Rewrite route) {
    auto& params = route.fused.as<SortOp>();
    View& chosen = route.fused.operands[params.chosen];
    const std::optional<OpId> rows =
        find_reader(fusing, route.members.back(), chosen, [&](const Op& op) {
            const bool softmax =
                is_one_step(op, StepOp::Softmax) && last_step(op).operand == no_operand &&
                last_step(op).second == no_operand && source_of(op).shape[0] == chosen.shape[0];
            return (softmax || is_one_step(op, StepOp::Scale)) &&
                   handed_over(route.fused, source_of(op)) == params.chosen;
        });
    if (rows) {
        route.members.push_back(*rows);
    }
    const std::optional<Step> step =
        rows ? last_step(fusing.op(*rows)) : sum_norm(fusing, chosen, route.members);
    const std::optional<View> sink =
        step ? sink_of(fusing.op(route.members.back())).reshaped(chosen.shape) : std::nullopt;
    if (!sink || !params.epilogue.push(*step)) {
        return std::nullopt;
    }
    chosen = *sink;
    return route;
}

/// A routing op that also turns logits into probabilities.
std::optional<Rewrite> with_probabilities(const Fusing& fusing, Rewrite route) {
    RowProgram& program = route.fused.as<SortOp>().program;
    View& values = route.fused.operands[program.source.tensor];
    const std::optional<OpId> producer = fusing.producer(route.members.front(), values);
    if (!producer || !is_plain_rows(fusing.op(*producer)) || values.type != Type::F32 ||
        !sink_of(fusing.op(*producer)).same_elements(values)) {
        return std::nullopt;
    }
    const Op& rows = fusing.op(*producer);
    values = source_of(rows);
    program.rope = program_of(rows).rope;
    for (const Step& step : program_of(rows).steps) {
        program.steps.push(adopt(route.fused, rows, step));
    }
    route.members.insert(route.members.begin(), *producer);
    return route;
}

/// The matmul of experts whose result a view is part of, with the row op between them, if any.
std::optional<Rewrite> weighted_experts(const Fusing& fusing, OpId reader, const View& view) {
    const std::optional<OpId> producer = fusing.producer(reader, view);
    if (!producer) {
        return std::nullopt;
    }
    std::optional<Rewrite> found;
    if (fusing.op(*producer).is<MatMulOp>()) {
        found = {{*producer}, fusing.op(*producer)};
    }
    for (const Feed& feed : feeds<MatMulOp>(fusing, *producer)) {
        if (std::optional<Op> fused = with_epilogue(fusing.op(feed.producer), feed.consumer)) {
            found = {{feed.producer, *producer}, std::move(*fused)};
        }
    }
    const MatMulOp* params = found ? &found->fused.as<MatMulOp>() : nullptr;
    const bool fits =
        found && params->experts != no_operand && params->part_count == 1 && !params->mixes;
    return fits ? found : std::nullopt;
}

} // namespace

std::vector<Rewrite> expert_routing(const Fusing& fusing, OpId anchor) {
    std::vector<Rewrite> rewrites;
    for (auto route = sort_and_lookup(fusing, anchor); route;
         route = with_next_step(fusing, *route)) {
        rewrites.push_back(*route);
        if (std::optional<Rewrite> longer = with_probabilities(fusing, *route)) {
            rewrites.push_back(std::move(*longer));
        }
    }
    std::ranges::reverse(rewrites);
    return rewrites;
}

// The anchor adds the first two slots, and each further addition one more.
std::vector<Rewrite> expert_sum(const Fusing& fusing, OpId anchor) {
    if (!is_one_step(fusing.op(anchor), StepOp::Add)) {
        return {};
    }
    std::optional<Rewrite> mixture = weighted_experts(fusing, anchor, source_of(fusing.op(anchor)));
    if (!mixture) {
        return {};
    }
    auto& params = mixture->fused.as<MatMulOp>();
    View& output = mixture->fused.operands[params.parts[0].output];
    const OpId writer = mixture->members.back();
    View slot = output;
    slot.shape = {output.shape[0], output.shape[2], 1, 1};
    slot.stride[1] = output.stride[2];
    View sum = slot;
    for (uint64_t i = 1; i < output.shape[1]; ++i) {
        slot.offset += output.stride[1];
        const auto add = find_reader(fusing, mixture->members.back(), sum, [&](const Op& op) {
            return is_one_step(op, StepOp::Add) && source_of(op).same_elements(sum) &&
                   operand_of(op).same_elements(slot);
        });
        if (!add || sum.type != Type::F32 || fusing.producer(*add, slot) != writer) {
            return {};
        }
        mixture->members.push_back(*add);
        sum = sink_of(fusing.op(*add));
    }
    const OpId last = mixture->members.back();
    if (last == writer) {
        return {};
    }
    output = sum;
    params.mixes = true;
    std::vector<Rewrite> rewrites;
    for (const OpId reader : readers_of(fusing, last, sum)) {
        for (const Feed& feed : feeds<RowsOp>(fusing, reader)) {
            if (auto fused = feed.producer == last ? with_epilogue(mixture->fused, feed.consumer)
                                                   : std::nullopt) {
                rewrites.push_back({mixture->members, std::move(*fused)});
                rewrites.back().members.push_back(reader);
            }
        }
    }
    rewrites.push_back(std::move(*mixture));
    return rewrites;
}

// A row program's source repeats along its outer axes by itself.
std::vector<Rewrite> repeated_lookup(const Fusing& fusing, OpId anchor) {
    const Op& lookup = fusing.op(anchor);
    if (!is_plain_lookup(lookup)) {
        return {};
    }
    const std::optional<OpId> producer = fusing.producer(anchor, source_of(lookup));
    if (!producer || !fusing.op(*producer).is<MoveOp>()) {
        return {};
    }
    const Op& repeat = fusing.op(*producer);
    const auto& move = repeat.as<MoveOp>();
    if (move.kind != MoveKind::Wrap || std::ranges::count(move.shift, 0) != 4) {
        return {};
    }
    const View& from = repeat.operands[move.parts[0].from];
    const View& to = repeat.operands[move.parts[0].to];
    if (!to.same_elements(source_of(lookup)) || from.shape[0] != to.shape[0] ||
        from.shape[1] != to.shape[1]) {
        return {};
    }
    Op fused = lookup;
    fused.operands[program_of(lookup).source.tensor] = from;
    return {{{*producer, anchor}, std::move(fused)}};
}

} // namespace hexloom
