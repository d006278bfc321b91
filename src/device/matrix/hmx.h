#pragma once

// The tile operations as HMX instructions, all of which version 68 has. The open assembler knows
// none of them, so they are words with fixed registers. docs/hexagon-kernels.md gives the sources
// of the encodings and operands, and what those leave open.

#include "device/matrix/tiles.h"

namespace hexloom::hmx {

struct Unit {
    explicit Unit(const uint32_t* conversion) {
        synchronise();
        register const uint32_t* address __asm__("r0") = conversion;
        // bias = mxmem2(r0)
        __asm__ volatile(".word 0x9200C3FE" : : "r"(address) : "memory");
    }

    static void clear() {
        // mxclracc.hf
        __asm__ volatile(".word 0xA6E0C013" : : : "memory");
    }

    static void accumulate(const HalfTile* left, const HalfTile* right, uint32_t depth) {
        register const HalfTile* activations __asm__("r0") = left;
        register uint32_t last_byte __asm__("r1") = depth * matrix_tile_bytes - 1;
        register const HalfTile* weights __asm__("r2") = right;
        // { activation.hf = mxmem(r0, r1):deep; weight.hf = mxmem(r2, r1) }
        __asm__ volatile(".word 0x920041E2\n.word 0x9202E1EF"
                         :
                         : "r"(activations), "r"(last_byte), "r"(weights)
                         : "memory");
    }

    static void store(HalfTile& to) {
        register HalfTile* address __asm__("r0") = &to;
        register uint32_t zero __asm__("r1") = 0;
        // mxmem(r0, r1):after.hf = acc
        __asm__ volatile(".word 0xA6E0E104" : : "r"(address), "r"(zero) : "memory");
    }

    /// Waits for this thread's loads and stores.
    static void synchronise() { __asm__ volatile("syncht" : : : "memory"); }
};

/// The unit must be powered, and locked by the calling thread.
inline void multiply(const TileProduct& product) {
    Unit unit(product.constants->conversion);
    multiply_on(unit, product);
}

} // namespace hexloom::hmx
