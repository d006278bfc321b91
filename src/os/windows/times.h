#pragma once

#include <atomic>

#include "os/windows/win32.h"

namespace hexloom::os::win32 {

/// In the kernel and outside it, in units of 100 ns.
inline uint64_t processor_time_of(HANDLE process) {
    FILETIME ignored{};
    FILETIME used[2] = {};
    GetProcessTimes(process, &ignored, &ignored, &used[0], &used[1]);
    uint64_t sum = 0;
    for (const FILETIME& time : used) {
        sum += uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime;
    }
    return sum;
}

/// Of the children that have been waited for. The system keeps no such sum.
inline std::atomic<uint64_t> processor_time_of_children;

} // namespace hexloom::os::win32
