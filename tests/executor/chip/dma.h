#pragma once

// The DMA engines. Each thread has a queue, and busy queues share the bus equally.
//
// A transfer spoils its destination in VTCM as soon as it is queued. Its bytes arrive as late as
// they may: when the model has completed it, and its thread then reads its descriptor or finds the
// queue idle.

#include "chip/timing.h"

namespace hexloom::executor::dma {

void link(uint32_t tail, uint32_t next);
/// Gives 1 while the queue runs. A thread that polls in a loop sleeps until there is news.
uint32_t poll();
void notice_read(uint32_t address);

/// Moves bytes until `limit`, or until that wakes a thread, in which case it returns true.
bool advance(Ticks limit);
/// The cache has moved these bytes, so DMA could not.
void share_bus(uint32_t bytes);
/// Whether no transfer is left that nobody has waited for.
bool is_settled();
/// Whether this thread's queue has bytes to move.
bool is_running();

} // namespace hexloom::executor::dma
