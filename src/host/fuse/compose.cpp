#include "host/fuse/compose.h"

#include <algorithm>
#include <utility>

namespace hexloom {
namespace {

Shape shape_of(const RowProgram& program) {
    return {program.shape[0], program.shape[1], program.shape[2], program.shape[3]};
}

bool any_step(const RowProgram& program, bool (*test)(StepOp)) {
    return std::ranges::any_of(program.steps, test, &Step::op);
}

template <class List> bool append_steps(List& steps, Op& into, const Op& from) {
    return std::ranges::all_of(program_of(from).steps, [&](const Step& step) {
        return steps.push(adopt(into, from, step));
    });
}

/// An operand that repeats over the shape `from`, as one that repeats over `to`.
std::optional<View> follow_reshape(const View& view, const Shape& from, const Shape& to) {
    if (view.elements() == 1) {
        return view;
    }
    if (view.shape == from) {
        return view.reshaped(to);
    }
    // Otherwise only if each row was cut into several, which moves the other axes up by one.
    const bool cut = from[3] == 1 && to[0] * to[1] == from[0] && to[2] == from[1];
    if (!cut || (view.shape[0] != 1 && view.shape[0] != from[0])) {
        return std::nullopt;
    }
    const bool wide = view.shape[0] != 1;
    return view.reshaped({wide ? to[0] : 1, wide ? to[1] : 1, view.shape[1], view.shape[2]});
}

/// The same row op over another shape of the same elements.
std::optional<Op> over_shape(const Op& rows, const Shape& to) {
    const Shape from = shape_of(program_of(rows));
    if (from == to) {
        return rows;
    }
    const auto follows = [&](const Step& step) {
        return step.op == StepOp::Hadamard ? to[0] % static_cast<uint64_t>(step.a) == 0
                                           : !needs_position(step.op);
    };
    if (!std::ranges::all_of(program_of(rows).steps, follows) ||
        program_of(rows).source.index != no_operand) {
        return std::nullopt;
    }
    Op result = rows;
    auto& params = result.as<RowsOp>();
    std::ranges::copy(to, params.program.shape);
    if (params.sink.index != no_operand) {
        if (from[3] != 1 || to[0] * to[1] != from[0] || to[2] != from[1] ||
            params.sink.dimension != 1) {
            return std::nullopt;
        }
        params.sink.dimension = 2;
    }
    for (size_t i = 0; i < result.operands.size(); ++i) {
        View& view = result.operands[i];
        // A scatter's operands go row by row, even where their shape happens to be the op's.
        const bool scatters =
            params.sink.index != no_operand && (i == params.sink.tensor || i == params.sink.index);
        const std::optional<View> moved =
            scatters
                ? view.reshaped({i == params.sink.tensor ? to[0] : 1,
                                 i == params.sink.tensor ? to[1] : 1, view.shape[1], view.shape[2]})
                : follow_reshape(view, from, to);
        if (view.use != Use::None && !moved) {
            return std::nullopt;
        }
        view = moved.value_or(view);
    }
    return result;
}

/// A consumer over the shape in which the producer writes its source, and that operand.
std::optional<std::pair<Op, Operand>> meet(const Op& producer, const Op& consumer) {
    const RowProgram& program = program_of(consumer);
    const std::optional<Operand> result = handed_over(producer, source_of(consumer));
    if (!result || program.source.index != no_operand ||
        source_of(consumer).shape != shape_of(program)) {
        return std::nullopt;
    }
    std::optional<Op> matched = over_shape(consumer, producer.operands[*result].shape);
    if (!matched) {
        return std::nullopt;
    }
    return std::pair{std::move(*matched), *result};
}

} // namespace

Operand adopt(Op& into, const Op& from, Operand operand) {
    return operand >= partner_operand
               ? operand
               : into.add(from.operands[operand], from.operands[operand].use);
}

Step adopt(Op& into, const Op& from, Step step) {
    step.operand = adopt(into, from, step.operand);
    step.second = adopt(into, from, step.second);
    return step;
}

std::optional<Op> commuted(const Op& rows) {
    const RowProgram& program = program_of(rows);
    const Step& first = program.steps.at[0];
    if (program.steps.count == 0 || !is_binary(first.op) || program.source.index != no_operand ||
        rows.operands[first.operand].shape != shape_of(program)) {
        return std::nullopt;
    }
    Op result = rows;
    RowProgram& turned = result.as<RowsOp>().program;
    std::swap(turned.source.tensor, turned.steps.at[0].operand);
    turned.steps.at[0].swapped =
        !first.swapped && first.op != StepOp::Add && first.op != StepOp::Mul;
    return result;
}

std::optional<Operand> handed_over(const Op& producer, const View& consumed) {
    for (size_t i = 0; i < producer.operands.size(); ++i) {
        const View& view = producer.operands[i];
        if (view.use == Use::Write && view.value == consumed.value && view.type == Type::F32) {
            const std::optional<View> as_written = consumed.reshaped(view.shape);
            if (as_written && as_written->same_elements(view)) {
                return static_cast<Operand>(i);
            }
        }
    }
    return std::nullopt;
}

std::optional<Op> chain(const Op& producer, const Op& consumer) {
    const auto is_rope = [](StepOp op) { return op == StepOp::Rope; };
    const bool has_rope = any_step(program_of(consumer), is_rope);
    const auto met = meet(producer, consumer);
    // A Hadamard transform's rows are its runs, and may be shorter than its consumer's.
    if (const Shape wider = shape_of(program_of(consumer));
        !met && wider[0] > program_of(producer).shape[0] &&
        any_step(program_of(producer), [](StepOp op) { return op == StepOp::Hadamard; }) &&
        handed_over(producer, source_of(consumer))) {
        const std::optional<Op> widened = over_shape(producer, wider);
        return widened ? chain(*widened, consumer) : std::nullopt;
    }
    if (!met || producer.as<RowsOp>().sink.index != no_operand ||
        (has_rope && any_step(program_of(producer), is_rope))) {
        return std::nullopt;
    }
    const Op& tail = met->first;
    Op result = producer;
    auto& params = result.as<RowsOp>();
    result.operands[met->second].use = Use::None;
    params.sink = tail.as<RowsOp>().sink;
    params.sink.tensor = adopt(result, tail, params.sink.tensor);
    params.sink.index = adopt(result, tail, params.sink.index);
    if (has_rope) {
        params.program.rope = program_of(tail).rope;
    }
    return append_steps(params.program.steps, result, tail) ? std::optional(result) : std::nullopt;
}

std::optional<Op> with_epilogue(const Op& matmul, const Op& rows) {
    const auto met = meet(matmul, rows);
    if (!met || any_step(program_of(rows), needs_whole_row) ||
        rows.as<RowsOp>().sink.index != no_operand) {
        return std::nullopt;
    }
    const Op& tail = met->first;
    Op result = matmul;
    MatMulPart& part =
        *std::ranges::find(result.as<MatMulOp>().parts, met->second, &MatMulPart::output);
    result.operands[part.output].use = Use::None;
    part.output = adopt(result, tail, tail.as<RowsOp>().sink.tensor);
    auto& params = result.as<MatMulOp>();
    const bool fits = params.mixes ? append_steps(params.after_mixing, result, tail)
                                   : append_steps(part.epilogue, result, tail);
    return fits ? std::optional(result) : std::nullopt;
}

std::optional<Op> with_prologue(const Op& rows, const Op& matmul) {
    const RowProgram& old = matmul.as<MatMulOp>().activations;
    const View& activations = matmul.operands[old.source.tensor];
    if (!handed_over(rows, activations) || old.steps.count > 0 || old.source.index != no_operand ||
        rows.as<RowsOp>().sink.index != no_operand) {
        return std::nullopt;
    }
    const std::optional<Op> head = over_shape(rows, shape_of(old));
    if (!head) {
        return std::nullopt;
    }
    Op result = matmul;
    result.operands[old.source.tensor].use = Use::None;
    RowProgram& program = result.as<MatMulOp>().activations = program_of(*head);
    program.source.tensor = adopt(result, *head, program.source.tensor);
    program.source.index = adopt(result, *head, program.source.index);
    program.steps.count = 0;
    append_steps(program.steps, result, *head);
    return result;
}

std::optional<Op> side_by_side(const Op& first, const Op& second) {
    const auto& ours = first.as<MatMulOp>();
    const auto& theirs = second.as<MatMulOp>();
    const auto same = [&](Operand a, Operand b) {
        return a == no_operand || b == no_operand
                   ? a == b
                   : first.operands[a].same_elements(second.operands[b]);
    };
    const auto plain = [](const MatMulOp& params) {
        return !params.paired && params.activations.steps.count == 0 &&
               params.activations.source.index == no_operand;
    };
    if (!plain(ours) || !plain(theirs) ||
        ours.part_count + theirs.part_count > int{max_matmul_parts} ||
        ours.float_activations != theirs.float_activations ||
        ours.exact_sums != theirs.exact_sums || !same(ours.experts, theirs.experts) ||
        !same(ours.activations.source.tensor, theirs.activations.source.tensor)) {
        return std::nullopt;
    }
    Op result = first;
    auto& params = result.as<MatMulOp>();
    for (const MatMulPart& part : std::span(theirs.parts, theirs.part_count)) {
        MatMulPart& added = params.parts[params.part_count++];
        added.weight = adopt(result, second, part.weight);
        added.output = adopt(result, second, part.output);
        for (const Step& step : part.epilogue) {
            added.epilogue.push(adopt(result, second, step));
        }
    }
    return result;
}

std::optional<Op> paired(const Op& matmul) {
    Op result = matmul;
    auto& params = result.as<MatMulOp>();
    for (int turn = 0; turn < 2 && params.part_count == 2 && !params.paired; ++turn) {
        MatMulPart& gate = params.parts[0];
        View& partner = result.operands[params.parts[1].output];
        for (Step& step : std::span(gate.epilogue.at, gate.epilogue.count)) {
            if (is_binary(step.op) && result.operands[step.operand].same_elements(partner) &&
                partner.type == Type::F32 && partner.shape == result.operands[gate.output].shape) {
                result.operands[std::exchange(step.operand, partner_operand)].use = Use::None;
                params.paired = true;
            }
        }
        if (params.paired) {
            partner.use = Use::None;
            params.parts[1].output = no_operand;
            return result;
        }
        std::swap(params.parts[0], params.parts[1]);
    }
    return std::nullopt;
}

} // namespace hexloom
