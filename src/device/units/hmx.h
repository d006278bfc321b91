#pragma once

// The tile operations as HMX instructions. The open assembler knows none of them, so they are
// words with fixed registers.
// docs/matrix-unit.md gives the sources of the encodings and operands, and what those leave open.

#include "device/units/multiply.h"
#include "device/units/tiles.h"

namespace hexloom::hmx {

/// `Early` is for the units before v73.
template <bool Early> struct Unit {
    static constexpr uint32_t deepest_byte_step = Early ? 8 : deepest_step;

    static void convert_by(const Conversion& conversion) {
        register const Conversion* address __asm__("r0") = &conversion;
        // bias = mxmem2(r0)
        __asm__ volatile(".word 0x9200C3FE" : : "r"(address) : "memory");
    }

    static void clear() {
        // mxclracc.hf
        __asm__ volatile(".word 0xA6E0C013" : : : "memory");
    }

    static void accumulate(const Tile* left, const Tile* right, uint32_t depth) {
        register const Tile* activations __asm__("r0") = left;
        register uint32_t last_byte __asm__("r1") = depth * matrix_tile_bytes - 1;
        register const Tile* weights __asm__("r2") = right;
        // { activation.hf = mxmem(r0, r1):deep; weight.hf = mxmem(r2, r1) }
        __asm__ volatile(".word 0x920041E2\n.word 0x9202E1EF"
                         :
                         : "r"(activations), "r"(last_byte), "r"(weights)
                         : "memory");
    }

    /// It and the store have registers of their own, so that a loop of all three moves none.
    static void accumulate_one(const Tile& left, const Tile& right) {
        register const Tile* activations __asm__("r4") = &left;
        register uint32_t last_byte __asm__("r5") = matrix_tile_bytes - 1;
        register const Tile* weights __asm__("r6") = &right;
        // { activation.hf = mxmem(r4, r5):deep; weight.hf = mxmem(r6, r5) }
        __asm__ volatile(".word 0x920445E2\n.word 0x9206E5EF"
                         :
                         : "r"(activations), "r"(last_byte), "r"(weights)
                         : "memory");
    }

    static void store(Tile& to) {
        register Tile* address __asm__("r8") = &to;
        register uint32_t zero __asm__("r9") = 0;
        // mxmem(r8, r9):after.hf = acc
        __asm__ volatile(".word 0xA6E8E904" : : "r"(address), "r"(zero) : "memory");
    }

    static void store_and_keep(Tile& to) {
        register Tile* address __asm__("r0") = &to;
        register uint32_t zero __asm__("r1") = 0;
        // mxmem(r0, r1):after:retain.hf = acc
        __asm__ volatile(".word 0xA6E0E10C" : : "r"(address), "r"(zero) : "memory");
    }

    static void clear_integers() {
        // mxclracc
        __asm__ volatile(".word 0xA6E0C011" : : : "memory");
    }

    static void accumulate_bytes(const Tile* left, const uint8_t* right, uint32_t depth) {
        register const Tile* activations __asm__("r0") = left;
        register uint32_t last_left __asm__("r1") = depth * matrix_tile_bytes - 1;
        register const uint8_t* weights __asm__("r2") = right;
        register uint32_t last_right __asm__("r3") = depth * matrix_tile_bytes / 2 - 1;
        // { activation.ub = mxmem(r0, r1):deep; weight.b = mxmem(r2, r3) }
        __asm__ volatile(".word 0x920041E0\n.word 0x9202E3E0"
                         :
                         : "r"(activations), "r"(last_left), "r"(weights), "r"(last_right)
                         : "memory");
    }

    static void store_bytes(Tile& to, bool keep_sums)
        requires Early
    {
        register Tile* address __asm__("r0") = &to;
        register uint32_t zero __asm__("r1") = 0;
        if (keep_sums) { // mxmem(r0, r1):after:retain.ub = acc
            __asm__ volatile(".word 0xA6E0C10E" : : "r"(address), "r"(zero) : "memory");
        } else { // mxmem(r0, r1):after.ub = acc
            __asm__ volatile(".word 0xA6E0C106" : : "r"(address), "r"(zero) : "memory");
        }
    }

    static void store_bytes(Tile& to, bool keep_sums)
        requires(!Early)
    {
        constexpr uint32_t wrap = 0x8002; // rather than saturate
        register Tile* address __asm__("r0") = &to;
        register uint32_t all_rows __asm__("r1") = 0xF00;
        register uint32_t control __asm__("r2") = wrap | (keep_sums ? 1 : 0);
        // cvt.ub = acc(r2), and then mxmem(r0, r1) = cvt
        __asm__ volatile(".word 0xA6E2D710\n.word 0xA6E0C118"
                         :
                         : "r"(address), "r"(all_rows), "r"(control)
                         : "memory");
    }

    /// Each second tile of bytes goes to the other accumulator. A store that does not keep its sums
    /// turns to that one.
    static void accumulate_wide(const Tile* left, const Tile* right, uint32_t last) {
        register const Tile* activations __asm__("r0") = left;
        register uint32_t last_byte __asm__("r1") = last;
        register const Tile* weights __asm__("r2") = right;
        // { activation.ub = mxmem(r0, r1):deep; weight.b = mxmem(r2, r1):deep }
        __asm__ volatile(".word 0x920041E0\n.word 0x9202E1E8"
                         :
                         : "r"(activations), "r"(last_byte), "r"(weights)
                         : "memory");
    }

    /// Waits for this thread's loads and stores.
    static void synchronise() { __asm__ volatile("syncht" : : : "memory"); }
};

/// The unit must be powered, and locked by the calling thread.
template <bool Early> void multiply(const TileProduct& product) {
    Unit<Early> unit;
    multiply_on(unit, product);
}

} // namespace hexloom::hmx
