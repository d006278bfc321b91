#pragma once

// Instructions as trees. Those with several results or hidden operands become several simple
// statements, which read in parallel like the instructions of a packet:
//
//   r1 = memw(r0++#4)     r1 = memw(r0,#0)  and  r0 = add(r0,#4)
//   call 0x400            r31 = #next       and  jump(#0x400)

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hexloom::executor {

struct Term {
    enum class Kind : uint8_t { Register, Constant, Call };

    Kind kind;
    std::string name;   ///< a register's file, such as "r" or "lc", or a function
    std::string suffix; ///< such as ".uh" or ":rnd:sat"
    uint32_t number;    ///< a constant, or a register; of a pair, the low one
    std::optional<uint32_t> high;
    bool is_new; ///< it is the value that this packet gives the register
    std::vector<Term> operands;
};

struct Statement {
    std::optional<Term> condition;
    std::optional<Term> target;
    std::string assignment; ///< such as "=" or "+="
    Term value;
};

/// Fails on what it cannot read. `next` is the address of the packet that follows.
std::vector<Statement> parse(const std::string& instruction, uint32_t packet, uint32_t next);

} // namespace hexloom::executor
