#pragma once

// The host's memory in this process. The host attaches each block once, and the device maps it.

#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {

bool can_map();
/// Gives 0 on failure.
uint32_t map_block(int32_t descriptor, uint32_t bytes);
void unmap_block(uint32_t address, uint32_t bytes);

void open_window(uint32_t bytes, uint32_t spare_bytes);
/// Sets each buffer's address. Others may lose theirs, so the cache must be clean.
bool map_buffers(JobBuffer* buffers, uint32_t count);
void unmap_buffer(int32_t descriptor);

/// Writes back what we wrote, and forgets what we read, so that we and the host see the same.
void meet_host();

} // namespace hexloom::npu
