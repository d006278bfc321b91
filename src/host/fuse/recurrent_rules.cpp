// Rules for recurrent layers. Most of them spare a copy of the state.

#include <algorithm>

#include "host/fuse/rules.h"

namespace hexloom {
namespace {

/// The target, in the shape of `from`, of an op that does nothing but copy those F32 elements.
std::optional<View> copy_of(const Op& op, const View& from) {
    std::pair ends{no_operand, no_operand};
    if (op.is<MoveOp>()) {
        const auto& params = op.as<MoveOp>();
        if (params.kind == MoveKind::Copy && params.part_count == 1) {
            ends = {params.parts[0].from, params.parts[0].to};
        }
    } else if (is_plain_rows(op) && program_of(op).steps.count == 0) {
        ends = {program_of(op).source.tensor, op.as<RowsOp>().sink.tensor};
    }
    if (ends.first == no_operand || op.operands[ends.second].type != Type::F32) {
        return std::nullopt;
    }
    const std::optional<View> read = op.operands[ends.first].reshaped(from.shape);
    return read && read->same_elements(from) ? op.operands[ends.second].reshaped(from.shape)
                                             : std::nullopt;
}

} // namespace

std::vector<Rewrite> short_conv_activation(const Fusing& fusing, OpId anchor) {
    const Op& rows = fusing.op(anchor);
    for (const Feed& feed : feeds<ShortConvOp>(fusing, anchor)) {
        Op fused = fusing.op(feed.producer);
        auto& params = fused.as<ShortConvOp>();
        if (!is_one_step(rows, StepOp::Silu) ||
            handed_over(fused, source_of(rows)) != params.output) {
            continue;
        }
        View& output = fused.operands[params.output];
        const std::optional<View> sink = sink_of(rows).reshaped(output.shape);
        if (sink && params.epilogue.push(last_step(rows))) {
            output = *sink;
            return {{{feed.producer, anchor}, std::move(fused)}};
        }
    }
    return {};
}

// The end of the concatenation is the next state, so a copy usually reads it too.
std::vector<Rewrite> short_conv_concat(const Fusing& fusing, OpId anchor) {
    const Op& conv = fusing.op(anchor);
    if (!conv.is<ShortConvOp>() || conv.as<ShortConvOp>().history != no_operand) {
        return {};
    }
    const View& input = conv.operands[conv.as<ShortConvOp>().input];
    const std::optional<OpId> producer = fusing.producer(anchor, input);
    if (!producer || !fusing.op(*producer).is<MoveOp>()) {
        return {};
    }
    const Op& concat = fusing.op(*producer);
    const auto& move = concat.as<MoveOp>();
    const uint64_t times = input.shape[0];
    const uint64_t past = concat.operands[move.parts[0].to].shape[0];
    if (move.part_count != 2 || past >= times ||
        !concat.operands[move.parts[0].to].same_elements(part_along(input, 0, 0, past)) ||
        !concat.operands[move.parts[1].to].same_elements(part_along(input, 0, past, times))) {
        return {};
    }
    Rewrite rewrite{{*producer, anchor}, conv};
    Op& fused = rewrite.fused;
    auto& params = fused.as<ShortConvOp>();
    fused.operands[params.input] = concat.operands[move.parts[1].from];
    params.history = adopt(fused, concat, move.parts[0].from);

    const uint64_t kept = conv.operands[params.weights].shape[0] - 1;
    for (const OpId reader : readers_of(fusing, *producer, input)) {
        if (const auto tail =
                copy_of(fusing.op(reader), part_along(input, 0, times - kept, times))) {
            params.tail = fused.add(*tail, Use::Write);
            rewrite.members.push_back(reader);
            std::ranges::sort(rewrite.members);
            break;
        }
    }
    return {std::move(rewrite)};
}

std::vector<Rewrite> recurrence_state(const Fusing& fusing, OpId anchor) {
    const Op& recurrence = fusing.op(anchor);
    if (!recurrence.is<RecurrenceOp>()) {
        return {};
    }
    const auto& old = recurrence.as<RecurrenceOp>();
    const View& state = recurrence.operands[old.state];
    const std::optional<OpId> producer = fusing.producer(anchor, state);
    if (old.state_index != no_operand || !producer || !is_plain_lookup(fusing.op(*producer))) {
        return {};
    }
    const Op& lookup = fusing.op(*producer);
    const auto& [width, rows, heads, sequences] = state.shape;
    const std::optional<View> cache =
        source_of(lookup).reshaped({width, rows, heads, source_of(lookup).shape[1]});
    if (!cache || !handed_over(lookup, state) ||
        sink_of(lookup).shape != Shape{width * rows * heads, sequences, 1, 1}) {
        return {};
    }
    Op fused = recurrence;
    fused.operands[old.state] = *cache;
    fused.as<RecurrenceOp>().state_index = adopt(fused, lookup, program_of(lookup).source.index);
    return {{{*producer, anchor}, std::move(fused)}};
}

std::vector<Rewrite> recurrence_copy(const Fusing& fusing, OpId anchor) {
    const Op& copy = fusing.op(anchor);
    for (const View& read : copy.operands) {
        const auto producer = read.use == Use::Read ? fusing.producer(anchor, read) : std::nullopt;
        if (!producer || !fusing.op(*producer).is<RecurrenceOp>()) {
            continue;
        }
        Op fused = fusing.op(*producer);
        View& snapshots = fused.operands[fused.as<RecurrenceOp>().snapshots];
        if (const std::optional<View> cache = copy_of(copy, snapshots)) {
            snapshots = *cache;
            return {{{*producer, anchor}, std::move(fused)}};
        }
    }
    return {};
}

} // namespace hexloom
