#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace hexloom::executor {

struct PacketText {
    uint32_t words;
    /// As LLVM prints them, without the extenders of constants. Each half of a duplex or a
    /// compound is one, and so is the end of a hardware loop.
    std::vector<std::string> instructions;
};

/// The packet with which `code` begins, as a chip of the executor's version reads it.
PacketText disassemble(std::span<const uint32_t> code, uint32_t address);

} // namespace hexloom::executor
