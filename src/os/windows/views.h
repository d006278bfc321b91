#pragma once

// Memory of which parts can be replaced by files, as mmap does with MAP_FIXED. That takes the
// placeholders of Windows 10, version 1803: addresses that stay ours between the two uses.

#include <span>

#include "os/windows/win32.h"

namespace hexloom::os::win32 {

/// Zeroed. Null if the system has no more.
void* allocate_replaceable(size_t bytes);

/// Puts a copy-on-write view of the start of a file in place of whole pages, and holds a shared
/// lock on the file for as long as the view lasts. After a failure, the pages are private memory of
/// undefined contents.
bool replace_by_view(std::span<uint8_t> pages, HANDLE file);

/// With the views in it.
void free_replaceable(void* start, size_t bytes);

} // namespace hexloom::os::win32
