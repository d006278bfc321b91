#pragma once

#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// The entry point of one row of the table of kernels. Each is a specialisation.
template <class Row> void kernel(Call& call);

/// For a kernel whose tasks need nothing of each other.
template <class Params>
HEXLOOM_INLINE void each_task(Call& call, void (*run)(const Call&, const Params&, uint32_t)) {
    for (uint32_t task = 0; call.next(task);) {
        run(call, call.params<Params>(), task);
    }
}

/// Some neighbours along an axis.
struct Span {
    uint32_t first;
    uint32_t count;
};

/// Block number `index` of `total` things.
HEXLOOM_INLINE Span block_of(uint32_t index, uint32_t block, uint32_t total) {
    return {index * block, smaller(block, total - index * block)};
}

/// A task's number counts through several axes. Each of these takes the innermost off it.
HEXLOOM_INLINE uint32_t take_index(uint32_t& number, uint32_t count) {
    const uint32_t index = number % count;
    number /= count;
    return index;
}
HEXLOOM_INLINE Span take_block(uint32_t& number, uint32_t block, uint32_t total) {
    return block_of(take_index(number, ceil_div(total, block)), block, total);
}

WorkFunction work;

} // namespace hexloom::HEXLOOM_ISA
