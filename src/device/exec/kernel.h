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

WorkFunction work;

} // namespace hexloom::HEXLOOM_ISA
