#pragma once

// The registers of the thread that is running. Translated code holds their addresses, so a change
// of thread copies them out and in.

#include <cstdint>

namespace hexloom::executor {

inline constexpr uint32_t vector_bytes = 128;

/// A vector predicate is held in one too, with all bits of a byte set or clear.
struct alignas(32) VectorRegister {
    uint8_t bytes[vector_bytes];
    /// From v79, four more bits for each word. Only a qfloat instruction writes them; any other
    /// leaves the default.
    uint8_t extra[vector_bytes / 4];
    bool has_extra;
};

struct ScalarRegisters {
    uint32_t r[32];
    uint32_t p[4];
    uint32_t loop_start[2];
    uint32_t loop_count[2];
};

struct VectorRegisters {
    VectorRegister v[32];
    VectorRegister q[4];
};

inline constexpr uint32_t stack_pointer = 29;
inline constexpr uint32_t link_register = 31;

inline ScalarRegisters scalars;
inline VectorRegisters vectors;

/// Of the packet that is running.
inline struct Branch {
    bool taken;
    uint32_t target;

    /// The first of a packet wins.
    void to(uint32_t address) {
        target = taken ? target : address;
        taken = true;
    }
} branch;

} // namespace hexloom::executor
