#pragma once

// The DMA, HMX, cache and timer instructions, which qemu lacks. chip.cpp has them, and
// emulator/chip.cpp their model.

#include "batch/profile.h"
#include "targets/hexagon/device/descriptor.h"

namespace hexloom {
struct TileProduct;
}

namespace hexloom::npu {

/// Appends to this thread's chain, and starts the engine if it had come to the end.
void dma_link(Descriptor& tail, Descriptor& next);
void dma_poll(Descriptor& awaited);

/// Writes back and drops the cached lines of a range.
void clean_lines(uint32_t address, uint32_t bytes);

/// The calling thread has locked the matrix unit.
void multiply_tiles(const TileProduct& product);

uint64_t nanoseconds();
/// Of the core's clock.
uint64_t cycles();
/// From v79.
void read_counters(HardwareCounts& counts);

} // namespace hexloom::npu
