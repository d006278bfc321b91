#pragma once

#include <string>
#include <vector>

#include "isa/disassembler.h"
#include "isa/form.h"

namespace hexloom::executor {

struct Translation {
    /// Run one after another, they have the effect of the whole packet.
    std::vector<MicroOp> ops;
    bool uses_vectors;
    bool waits_for_turn;
};

/// Fails on an instruction that no form describes.
Translation translate(const PacketText& packet, uint32_t address);

} // namespace hexloom::executor
