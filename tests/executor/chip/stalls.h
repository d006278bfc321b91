#pragma once

// The stall that the public HVX manuals describe (80-N2040-61, "Instruction latency"): multiplies,
// shifts and permutes read their operands early, and so wait for a register that the packet just
// before has written. An accumulator is read late.

#include "isa/disassembler.h"

namespace hexloom::executor {

/// A bit for each vector register.
struct VectorUse {
    uint32_t written;
    uint32_t read_early;
};

VectorUse vector_use(const PacketText& packet);

} // namespace hexloom::executor
