// The ggml ops that move elements.

#include <algorithm>

#include "adapter/node.h"

namespace hexloom::ggml {
namespace {

/// Shorter rows go faster many at a time, which a row program cannot do.
constexpr uint64_t least_program_columns = 32;

void add_part(Node& node, MoveOp& params, const View& from, const View& to) {
    params.parts[params.part_count++] = {.from = node.read(from), .to = node.write(to)};
}

/// A copy is a row program where it can be, since those fuse.
void copy(Node& node) {
    View from = node.source(0);
    View to = node.result();
    if (const std::optional<View> same = from.reshaped(to.shape)) {
        from = *same;
    } else if (const std::optional<View> other = to.reshaped(from.shape)) {
        to = *other;
    } else {
        node.become_copy(from, to).kind = MoveKind::Flat;
        return;
    }
    const bool long_rows =
        from.dense_rows() && to.dense_rows() && to.shape[0] >= least_program_columns;
    if (from.type != to.type || (to.type == Type::F32 && long_rows)) {
        node.become_rows(from, to);
    } else {
        node.become_copy(from, to);
    }
}

Result<> concat(Node& node) {
    const auto axis = node.param<uint32_t>(0);
    View head = node.result();
    View tail = head;
    if (axis > 3) {
        return Error{"it has an axis that Hexloom does not know"};
    }
    if (const bool first = node.source(1).elements() == 0;
        first || node.source(0).elements() == 0) {
        node.become_copy(node.source(first ? 0 : 1), node.result());
        return Done{};
    }
    head.shape = node.source(0).shape;
    tail.shape = node.source(1).shape;
    tail.offset += head.shape[axis] / (axis == 0 ? info(head.type).block : 1) * head.stride[axis];
    add_part(node, node.become_copy(node.source(0), head), node.source(1), tail);
    return Done{};
}

/// The part of the result that SET and ACC change.
Result<View> window_of(const Node& node) {
    View window = node.result();
    window.shape = node.source(1).shape;
    for (int axis = 1; axis < 4; ++axis) {
        window.stride[axis] = node.param<uint32_t>(axis - 1);
    }
    window.offset += node.param<uint32_t>(3);
    if (node.param<uint32_t>(3) + window.extent() > node.result().extent()) {
        return Error{"it writes past the end of its result"};
    }
    return window;
}

Result<> set(Node& node) {
    const View window = HEXLOOM_TRY(window_of(node));
    if (window.elements() == 0) {
        node.become_copy(node.source(0), node.result());
    } else if (node.param(4) != 0) { // in place
        node.become_copy(node.source(1), window);
    } else {
        MoveOp& params = node.become_copy(node.source(0), node.result());
        params.ordered = true;
        add_part(node, params, node.source(1), window);
    }
    return Done{};
}

Result<> accumulate(Node& node) {
    const View window = HEXLOOM_TRY(window_of(node));
    if (node.param(4) == 0) { // not in place
        node.become_copy(node.source(0), node.result());
        if (window.elements() == 0) {
            return Done{};
        }
    }
    node.become_rows(window, window)
        .program.steps.push({.op = StepOp::Add, .operand = node.read(1)});
    return Done{};
}

Result<> reflect(Node& node) {
    const uint64_t width = node.source(0).shape[0];
    if (node.param<uint32_t>(0) >= width || node.param<uint32_t>(1) >= width) {
        return Error{"its padding is wider than its rows"};
    }
    MoveOp& params = node.become_copy(node.source(0), node.result());
    params.kind = MoveKind::Reflect;
    params.shift[0] = node.param(0);
    return Done{};
}

/// And repeat, which is a roll by nothing into a larger tensor.
void roll(Node& node) {
    MoveOp& params = node.become_copy(node.source(0), node.result());
    params.kind = MoveKind::Wrap;
    std::copy_n(node.tensor.op_params, 4, params.shift);
}

void pad(Node& node) {
    MoveOp& params = node.become_copy(node.source(0), node.result());
    params.kind = node.param(8) != 0 ? MoveKind::Wrap : MoveKind::Pad;
    for (int axis = 0; axis < 4; ++axis) {
        params.shift[axis] = node.param(2 * axis);
    }
}

Result<> fill(Node& node) {
    const View to = node.result();
    if (to.type != Type::F32 && to.type != Type::F16) {
        return error("it cannot fill {}", info(to.type).name);
    }
    node.become_zeros(to).filler[0] =
        to.type == Type::F32 ? node.param<uint32_t>(0) : ggml_fp32_to_fp16(node.param<float>(0));
    return Done{};
}

void arange(Node& node) {
    node.become<RampOp>() = {.start = node.param<float>(0),
                             .step = node.param<float>(2),
                             .output = node.write(node.result())};
}

constexpr Importer move_table[] = {
    {"ARANGE", 0, 3, arange},
    {"DUP", 1, 0, copy},
    {"CONT", 1, 0, copy},
    {"CPY", 2, 0, copy},
    {"CONCAT", 2, 1, concat, true},
    {"SET", 2, 5, set, true},
    {"ACC", 2, 5, accumulate, true},
    {"PAD_REFLECT_1D", 1, 2, reflect},
    {"REPEAT", 1, 0, roll},
    {"ROLL", 1, 4, roll},
    {"PAD", 1, 9, pad},
    {"FILL", 1, 1, fill},
};

} // namespace

std::span<const Importer> move_importers() { return move_table; }

} // namespace hexloom::ggml
