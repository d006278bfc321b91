#pragma once

// What the rule table is made of. Each function is a Rule's `propose`.

#include "host/fuse/compose.h"

namespace hexloom {

using Proposal = std::vector<Rewrite>(const Fusing& fusing, OpId anchor);

/// An op, and a row op whose source it wrote.
struct Feed {
    OpId producer;
    Op consumer; ///< commuted, if that makes it so
};

/// What feeds the row op at `anchor`, among the ops that pass a test.
std::vector<Feed> feeds(const Fusing& fusing, OpId anchor, bool (Op::*is_producer)() const);

template <class Producer> std::vector<Feed> feeds(const Fusing& fusing, OpId anchor) {
    return feeds(fusing, anchor, &Op::is<Producer>);
}

/// The ops that read a private value as `writer` left it, in order.
std::vector<OpId> readers_of(const Fusing& fusing, OpId writer, const View& view);

/// A row op with no index, whose source does not repeat.
bool is_plain_rows(const Op& op);
/// A row op that only looks rows up.
bool is_plain_lookup(const Op& op);

/// A plain row op of this one step, whose operand, if it has one, is on the right.
bool is_one_step(const Op& op, StepOp step);

inline const Step& last_step(const Op& rows) { return program_of(rows).steps.back(); }
inline const View& sink_of(const Op& rows) { return rows.operands[rows.as<RowsOp>().sink.tensor]; }

Proposal row_chain, all_reduce_add, attention_rotations;
Proposal matmul_epilogue, matmul_prologue, matmul_siblings, matmul_gate_and_up;
Proposal expert_routing, expert_sum, repeated_lookup;
Proposal short_conv_activation, short_conv_concat, recurrence_state, recurrence_copy;

} // namespace hexloom
