#include "targets/hexagon/device/chip.h"

#include "device/units/hmx.h"
#include "targets/hexagon/device/setup.h"

namespace hexloom::npu {

void dma_link(Descriptor& tail, Descriptor& next) {
    __asm__ volatile("release(%0):at" : : "r"(&next) : "memory");
    __asm__ volatile("dmlink(%0, %1)" : : "r"(&tail), "r"(&next) : "memory");
}

void dma_poll(Descriptor& /*awaited*/) {
    uint32_t state = 0;
    __asm__ volatile("%0 = dmpoll" : "=r"(state) : : "memory");
}

void clean_lines(uint32_t address, uint32_t bytes) {
    constexpr uint32_t shortest = 32; // of the inner cache's lines
    for (uint32_t line = address / shortest * shortest; line < address + bytes; line += shortest) {
        __asm__ volatile("dccleaninva(%0)" : : "r"(line) : "memory");
    }
}

void multiply_tiles(const TileProduct& product) {
    setup.has_early_unit() ? hmx::multiply<true>(product) : hmx::multiply<false>(product);
}

void read_counters(HardwareCounts& counts) {
    // LLVM does not know upmucnt0 to 7, which are the control registers 20 to 27.
    __asm__ volatile(".irp i, 0, 1, 2, 3, 4, 5, 6, 7\n"
                     ".word 0x6A00C000 | (20 + \\i) << 16\n" // r0 = that register
                     "memw(%0 + #(4 * \\i)) = r0\n"
                     ".endr"
                     :
                     : "r"(counts.of)
                     : "r0", "memory");
}

uint64_t cycles() {
    uint64_t count = 0;
    __asm__ volatile("%0 = upcycle" : "=r"(count));
    return count;
}

uint64_t nanoseconds() {
    uint64_t ticks = 0; // at 19.2 MHz
    __asm__ volatile("%0 = utimer" : "=r"(ticks));
    return ticks * 52 + (ticks * 683 >> 13);
}

} // namespace hexloom::npu
