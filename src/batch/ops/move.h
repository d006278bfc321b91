#pragma once

// Ops that move elements without looking at them: copies, concatenation, repetition, padding and
// rolling. A move has one or two parts, each from one tensor to another. Quantised blocks move
// whole.

#include "batch/format.h"

namespace hexloom {

enum class MoveKind : uint8_t {
    Copy,    ///< between tensors of one shape
    Wrap,    ///< from a source that is shifted, and repeats without end
    Pad,     ///< from a source that is shifted, with the filler around it; or from none
    Reflect, ///< from a source that is shifted along its rows, and mirrored at their ends
    Flat,    ///< in order, between any two shapes; the one kind that converts types
};

struct MovePart {
    Operand from = no_operand;
    Operand to = no_operand;
};

struct MoveOp {
    uint32_t filler[2]{}; ///< the bytes of one element
    MoveKind kind{};
    uint8_t part_count = 1;
    bool ordered = false; ///< the second part overwrites some of the first, in a phase of its own
    uint8_t padding = 0;
    int32_t shift[4]{}; ///< where the source's first element lands
    MovePart parts[2];
};

} // namespace hexloom
